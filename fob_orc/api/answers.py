"""JSON answers, and the one envelope for every error."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from fob_orc.errors import Refused, Unavailable
from lib_worker import jsonio

log = logging.getLogger("fob.orchestrator")
SAFE = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_CODES = {404: "NOT_FOUND", 405: "METHOD_NOT_ALLOWED"}


class Problem(TypedDict):
    code: str
    message: str


class Error(TypedDict):
    error: Problem


def answer(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(jsonio.encode(value), status, SAFE | dict(headers or {}), "application/json")


def _error(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return answer(Error(error={"code": code, "message": message[:2000]}), status, headers)


def explain(findings: Any) -> str:
    """pydantic's findings, without the values, which may be secrets."""
    return "; ".join(
        f"{'.'.join(map(str, finding['loc']))}: {finding['msg'].removeprefix('Value error, ')}"
        for finding in findings[:3]
    )


def translate_errors(app: FastAPI) -> None:
    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Response:
        return _error(error.status, error.code, str(error), {"Retry-After": "60"} if error.status == 429 else None)

    @app.exception_handler(Unavailable)
    async def unavailable(request: Request, error: Unavailable) -> Response:
        # The cause names the database's host and user, so it goes only to the log.
        log.warning("%s", error, extra={"event": "database_unavailable"})
        return _error(503, "UNAVAILABLE", "The orchestrator cannot use its database now. Its log says why.")

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return _error(400, "INVALID", explain(error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return _error(400, "INVALID", "The body was cut short.")

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        return _error(error.status_code, _CODES.get(error.status_code, "HTTP_ERROR"), error.detail, error.headers)

    @app.exception_handler(Exception)
    async def broken(request: Request, error: Exception) -> Response:
        return _error(500, "INTERNAL", "The orchestrator met a fault of its own. Its log has the details.")
