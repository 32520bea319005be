"""The checks that every request passes: host name, origin, token and body size."""

import ipaddress
import secrets
import socket
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mogic.studio.errors import ApiError, create_error_response

MAX_UPLOAD_BYTES = 200 * 10**6
MAX_JSON_BYTES = 10 * 10**6
_RESPONSE_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Refuses other sites, other host names and oversized bodies. If `token` is set, every request must have it."""

    def __init__(self, app: ASGIApp, host: str, token: str | None) -> None:
        self._app = app
        self._host_names = {"localhost", host.lower(), socket.gethostname().lower()}
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        byte_limit = MAX_UPLOAD_BYTES if scope["path"].endswith("/assets") else MAX_JSON_BYTES
        size_message = f"the request body exceeds the limit of {byte_limit // 10**6} MB"
        byte_count = 0

        async def receive_within_limit() -> Message:
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > byte_limit:
                raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, size_message)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        try:
            self._check_origin(request)
            handler = self._authenticate(request) or self._app
            if int(request.headers.get("Content-Length", 0)) > byte_limit:
                raise ApiError(HTTPStatus.CONTENT_TOO_LARGE, size_message)
        except ApiError as error:
            handler = create_error_response(error)
        await handler(scope, receive_within_limit, send_with_headers)

    def _check_origin(self, request: Request) -> None:
        headers = request.headers
        host = headers.get("Host", "")
        if not self._is_allowed_host(host):
            raise ApiError(HTTPStatus.FORBIDDEN, f"the host name {host!r:.60} is refused; use the server's IP address")
        # Browsers omit Origin when another site embeds a URL, but they do send Sec-Fetch-Site.
        is_navigation = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        is_embedded = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_navigation
        if is_embedded or headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
            raise ApiError(HTTPStatus.FORBIDDEN, "requests from other origins are refused")

    def _is_allowed_host(self, host: str) -> bool:
        """Accept only IP addresses and this machine's names, to prevent DNS rebinding."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _authenticate(self, request: Request) -> Response | None:
        """Raise `ApiError` without the token. For `/?token=`, return the redirect that stores it in a cookie."""
        if self._token is None:
            return None
        cookie_name = f"mogic_token_{request.scope['server'][1]}"  # Cookies are shared between ports.
        if request.scope["path"] == "/" and self._is_valid_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            response.set_cookie(cookie_name, self._token, httponly=True, samesite="lax")
            return response
        bearer_token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._is_valid_token(bearer_token) or self._is_valid_token(request.cookies.get(cookie_name, "")):
            return None
        raise ApiError(
            HTTPStatus.UNAUTHORIZED,
            "the token is missing or wrong; open the URL that `mogic studio` printed, "
            "or send the header 'Authorization: Bearer TOKEN'",
        )

    def _is_valid_token(self, candidate: str) -> bool:
        return self._token is not None and secrets.compare_digest(candidate.encode(), self._token.encode())
