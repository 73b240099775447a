"""The HTTP API: a thin layer over the rules."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request

from fob_orc.access import ANY_KEY, Gate
from fob_orc.api import answers, definitions, records, workers
from fob_orc.api.guard import Routes
from fob_orc.rules import Orchestrator

_HEADERS = ("api-key", "api-secret")


def create_app(orchestrator: Orchestrator) -> FastAPI:
    """`app.state` has `orchestrator` and `gate`. Schedules fire only inside `scheduler.scheduling`."""
    app = FastAPI(
        title="fob orchestrator",
        version=version("fob-lines"),
        openapi_url=None,  # served below, to those with a key
        redirect_slashes=False,
    )
    app.state.orchestrator = orchestrator
    app.state.gate = Gate(orchestrator.keys.identify, orchestrator.clock)
    app.state.closing = False
    answers.translate_errors(app)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        """200 when the database answers, and otherwise 503."""
        with orchestrator.database.read():
            return {"status": "ok"}

    for name in "stations", "processes":
        app.include_router(definitions.stations.router, prefix=f"/api/v1/{name}", tags=[name])
    for routes in definitions.routes, records.routes:
        app.include_router(routes.router, prefix="/api/v1")
    app.include_router(workers.routes.router, prefix="/api/worker", tags=["worker"])
    app.include_router(_described.router)
    return app


_described = Routes()


@_described.route("GET", "/openapi.json", ANY_KEY)
def openapi(request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    schemes = {name: {"type": "apiKey", "in": "header", "name": name} for name in _HEADERS}
    return document | {"components": document["components"] | {"securitySchemes": schemes}}
