"""The errors and warnings that the HTTP API reports."""

import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi.responses import JSONResponse

from mogic.errors import MogicError, MogicWarning

_ERROR_CODES = {
    HTTPStatus.UNAUTHORIZED: "unauthorized",
    HTTPStatus.FORBIDDEN: "forbidden",
    HTTPStatus.NOT_FOUND: "not_found",
    HTTPStatus.CONTENT_TOO_LARGE: "too_large",
    HTTPStatus.TOO_MANY_REQUESTS: "too_many_jobs",
    HTTPStatus.INTERNAL_SERVER_ERROR: "internal_error",
}
_STORAGE_DIRECTORY = re.compile(r"(?:[A-Za-z]:)?(?<![\w/])[/\\][^:;,\n]*[/\\][0-9a-f]{16}[/\\]")
_FLAG_ADVICE = re.compile(r" \(see --[\w-]+\)| \(--root bone\)|; [^;(]* --[a-z][^;]*")
_captured_warnings: ContextVar[list[str] | None] = ContextVar("captured_warnings", default=None)


class ApiError(MogicError):
    """An error with an HTTP status other than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class InputRequiredError(MogicError):
    """The request must be repeated with the key `field`, whose value is one of `choices` if there are any."""

    def __init__(self, message: str, field: str, choices: Sequence[str | int] | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.choices = choices


def format_message(message: str) -> str:
    """Remove storage directories and advice about command-line flags from `message`."""
    return _FLAG_ADVICE.sub("", _STORAGE_DIRECTORY.sub("", message))


def get_status_code(error: Exception) -> int:
    """Return the HTTP status of `error`."""
    if isinstance(error, ApiError):
        return error.status
    return HTTPStatus.BAD_REQUEST if isinstance(error, MogicError) else HTTPStatus.INTERNAL_SERVER_ERROR


def serialize_error(error: Exception) -> dict[str, Any]:
    """Return the JSON form of `error`. An unexpected exception is also logged with its traceback."""
    if not isinstance(error, MogicError | OSError):
        logging.getLogger(__name__).error("unexpected error in the studio", exc_info=error)
    message = format_message(str(error) or type(error).__name__)
    if isinstance(error, InputRequiredError):
        return {"code": "input_required", "message": message, "field": error.field, "choices": error.choices}
    return {"code": _ERROR_CODES.get(HTTPStatus(get_status_code(error)), "invalid_input"), "message": message}


def create_error_response(error: Exception) -> JSONResponse:
    """Return the HTTP response for `error`."""
    return JSONResponse({"error": serialize_error(error)}, get_status_code(error))


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Collect the `MogicWarning` messages of the current thread. `warnings.catch_warnings` is not thread-safe."""
    if getattr(warnings.showwarning, "func", None) is not _dispatch_warning:
        warnings.showwarning = partial(_dispatch_warning, warnings.showwarning)
    warnings.simplefilter("always", MogicWarning)
    messages: list[str] = []
    with _captured_warnings.set(messages):
        yield messages


def _dispatch_warning(show_warning: Any, message: Warning | str, *arguments: Any, **keywords: Any) -> None:
    messages = _captured_warnings.get()
    if messages is None or not isinstance(message, MogicWarning):
        show_warning(message, *arguments, **keywords)
    elif (text := format_message(str(message))) not in messages:
        messages.append(text)
