"""The FastAPI application: the page, three.js, the API routes and their error responses."""

import mimetypes
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from mogic.errors import MogicError
from mogic.extras import require_extra
from mogic.studio import job_routes, model_routes, project_routes
from mogic.studio.errors import ApiError, create_error_response
from mogic.studio.security import SecurityMiddleware
from mogic.studio.services import Services

if TYPE_CHECKING:
    from mogic.data import Dataset

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MAX_REPORTED_FIELDS = 3


def find_three_module() -> Path:
    """Return NiceGUI's ES module of three.js and its addons. NiceGUI is not imported, which would take seconds."""
    with require_extra("studio", "the studio"):
        if (spec := find_spec("nicegui")) is None or spec.origin is None:
            raise ModuleNotFoundError(name="nicegui")
    if not (path := Path(spec.origin).parent / "elements/scene/dist/index.js").is_file():
        raise MogicError(f'this version of nicegui has no {path}; reinstall with pip install "mogic[studio]"')
    return path


def create_app(services: Services, dataset: Dataset | None, host: str, token: str | None) -> FastAPI:
    """Build the application.

    Args:
        services: what the routes share.
        dataset: a data set to review under `/api/review`.
        host: the listening address, which is also accepted as a host name.
        token: what every request must present, or None for no authentication.
    """
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say text/plain, which modules cannot be.
    three_module = find_three_module()
    app = FastAPI(openapi_url=None)
    app.state.services = services
    app.state.has_dataset = dataset is not None
    app.add_middleware(SecurityMiddleware, host=host, token=token)
    for error_type in (MogicError, OSError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_type, _handle_error)
    for router in (model_routes.router, project_routes.router, job_routes.router):
        app.include_router(router)
    if dataset is not None:
        from mogic.studio.review import create_review_router

        app.include_router(create_review_router(dataset), prefix="/api/review")

    @app.get("/")
    def get_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/vendor/three.js")
    def get_three_module() -> FileResponse:
        return FileResponse(three_module)

    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, error.detail)
    elif isinstance(error, RequestValidationError):
        causes = (
            f"{'.'.join(map(str, field['loc'][1:])) or 'the JSON body'}: {field['msg'].removeprefix('Value error, ')}"
            for field in error.errors()[:_MAX_REPORTED_FIELDS]
        )
        error = MogicError("; ".join(causes))
    return create_error_response(error)
