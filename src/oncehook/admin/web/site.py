"""The admin port's app: its routes, and what becomes of errors."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from oncehook.admin.find.records import NotFound
from oncehook.admin.recover.running import Runs
from oncehook.admin.status import metrics
from oncehook.admin.web import acting, api, pages, signing_in
from oncehook.admin.web.guard import Guard, for_scripts, refusal, root_of
from oncehook.admin.web.rendering import View
from oncehook.gateway import Gateway
from oncehook.model import Problem, storable
from oncehook.store import StoreUnavailable


def build(gateway: Gateway, token: str, runs: Runs) -> ASGIApp:
    root = root_of(gateway.config.settings.server)
    app = FastAPI(
        title="oncehook admin API",
        version=version("oncehook"),
        servers=[{"url": root}] if root else None,
        openapi_url="/api/openapi.json",
        docs_url=None,  # both load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,  # it would build a URL from the Host header
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.gateway, app.state.token, app.state.runs = gateway, token, runs
    app.include_router(api.router)
    for each in (pages, acting, signing_in):
        app.include_router(each.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (Problem, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _tell)

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(await metrics.render(gateway), media_type=metrics.CONTENT_TYPE)

    return Guard(app, gateway, token)


async def _tell(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page." if error.status_code == 404 else error.detail
    elif isinstance(error, RequestValidationError | ValidationError):
        faults = (f"{'.'.join(map(str, each['loc'][-2:]))}: {each['msg']}" for each in error.errors()[:5])
        status, message = 400, "; ".join(faults)
    else:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreUnavailable) else 400
        message = str(error)
    message = storable(request.app.state.gateway.config.scrubber.text(message[:2000]))
    if for_scripts(request.scope["path"]):
        return refusal(status, message)
    return await View(request).render("error", status, message=message)
