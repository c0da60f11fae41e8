"""The web application."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

import tamis
from tamis.server import admin_api, agent_api
from tamis.server.access import HEALTH, Gate, refuse
from tamis.server.dashboard import routes as dashboard
from tamis.server.hub import Hub
from tamis.server.metrics import Figures, Timer
from tamis.server.recorder import Recorder
from tamis.server.routing import as_json, router_for, schemas
from tamis.wire.messages import Refusal

log = logging.getLogger("tamis.server")
_MERGE_SECONDS = 5  # half the time for which Prometheus waits by default


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"].setdefault("schemas", {}).update(schemas)
        return document


def build_app(hub: Hub) -> FastAPI:
    """Return the application that serves a hub."""

    @asynccontextmanager
    async def recording(app: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(Recorder(hub).run())
        yield
        task.cancel()

    # FastAPI's own pages load their scripts from other sites.
    app = _App(
        title="tamis",
        version=tamis.__version__,
        openapi_url=None,
        lifespan=recording,
        redirect_slashes=False,
        exception_handlers={
            Refusal: _refused,
            RequestValidationError: _invalid,
            sqlite3.Error: _failed,
        },
    )
    app.state.hub, figures, watching = hub, Figures(hub), router_for("admin")

    @app.get(HEALTH)
    async def health() -> Response:
        """Answer, without a token, if the server is running."""
        return as_json({"status": "ok"})

    @watching.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Get the server's figures for Prometheus."""
        await hub.fleets.refresh(_MERGE_SECONDS)
        return Response(generate_latest(figures.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @watching.get("/openapi.json", include_in_schema=False)
    async def document() -> Response:
        return as_json(app.openapi())

    for router in (agent_api.router, agent_api.enrolling, admin_api.router, watching):
        app.include_router(router)
    app.include_router(dashboard.router)
    app.include_router(dashboard.entrance)
    app.add_middleware(Gate, hub=hub)
    app.add_middleware(Timer, figures=figures)
    return app


async def _refused(request: Request, refusal: Refusal) -> Response:
    return refuse(refusal)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return refuse(Refusal(422, f"{' '.join(map(str, fault['loc']))}: {fault['msg']}"))


async def _failed(request: Request, error: sqlite3.Error) -> Response:
    log.error("the store failed: %s", error)
    return refuse(Refusal(507, f"the server cannot use its store: {error}"))
