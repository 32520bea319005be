"""The uvicorn server of the studio."""

import ipaddress
import re
import secrets
import socket
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath
from mogic.inference import MoGIC
from mogic.studio.app import create_app
from mogic.studio.exports import Exporter
from mogic.studio.jobs import JobManager
from mogic.studio.projects import ProjectStore
from mogic.studio.services import Services

if TYPE_CHECKING:
    from mogic.data import Dataset

DEFAULT_PROJECTS_DIRECTORY = Path("~/mogic-projects")
_TOKEN_PATTERN = r"[A-Za-z0-9_.~-]{16,}"
_SHUTDOWN_TIMEOUT_SECONDS = 2


class Studio:
    """Serves the page and the HTTP API from a background thread until `stop` is called.

    Args:
        model: the model that all requests share.
        dataset: a data set to browse and review.
        host: the listening address.
        port: the listening port; 0 selects a free one.
        projects_directory: where projects are saved. None is `mogic-projects` in the home directory.
        token: what every request must present. None is no token on a loopback address, and a random one on others.

    Attributes:
        url: the base URL, without a trailing slash.
        login_url: the URL to open in a browser, which has the token if there is one.

    Raises:
        MogicError: the address is unavailable, `token` is invalid, or `projects_directory` is not a directory.
    """

    def __init__(
        self,
        model: MoGIC,
        dataset: Dataset | None = None,
        host: str = "127.0.0.1",
        port: int = 8080,
        *,
        projects_directory: StrPath | None = None,
        token: str | None = None,
    ) -> None:
        if token is not None and not re.fullmatch(_TOKEN_PATTERN, token):
            raise MogicError("the token must have at least 16 characters, from A-Z, a-z, 0-9 and _.~-")
        store = ProjectStore(Path(projects_directory or DEFAULT_PROJECTS_DIRECTORY))
        self.projects_directory = store.directory
        if store.directory.exists() and not store.directory.is_dir():
            raise MogicError(f"cannot save projects in {store.directory}, which is not a directory")
        with wrap_errors(f"cannot listen on {host}:{port}; try another --port", OSError, OverflowError):
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # Accepted sockets inherit this. asyncio omits it for `create_server` sockets, which delays responses by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, self.port = listener.getsockname()[:2]
        self.token = token or (None if ipaddress.ip_address(address).is_loopback else secrets.token_urlsafe(24))
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.login_url = f"{self.url}/?token={self.token}" if self.token else self.url

        self._services = Services(model, store, Exporter(model), JobManager())
        config = uvicorn.Config(
            create_app(self._services, dataset, host, self.token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                listener.close()
                raise MogicError(f"the server at {self.url} failed to start")
            time.sleep(0.005)

    def stop(self) -> None:
        """Cancel running jobs and close the port. Projects are already saved."""
        self._server.should_exit = True
        self._services.jobs.close()
        self._thread.join()
        self._services.exporter.close()
