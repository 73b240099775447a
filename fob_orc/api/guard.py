"""What every route passes through first: the key, then the role, and only then a body of limited size."""

import functools
import inspect
import json
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders

from fob_orc import limits
from fob_orc.access import Gate, require
from fob_orc.api.answers import Error, answer
from fob_orc.errors import Refused, invalid
from fob_orc.rules import Orchestrator
from fob_orc.shapes import Identity, Role
from lib_worker import jsonio

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Strict(BaseModel):
    """A body in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


async def _orchestrator(request: Request) -> Any:
    return request.app.state.orchestrator


async def _caller(request: Request) -> Any:
    return request.state.caller


async def _paging(
    page: Annotated[int, Query(ge=1, le=10**9)] = 1, limit: Annotated[int, Query(ge=1, le=limits.PAGE)] = 100
) -> dict[str, int]:
    return {"page": page, "limit": limit}


Rules = Annotated[Orchestrator, Depends(_orchestrator)]
Caller = Annotated[Identity, Depends(_caller)]
Paging = Annotated[dict[str, Any], Depends(_paging)]


class Routes:
    """A router on which a route cannot be added without saying who may use it."""

    def __init__(self) -> None:
        self.router = APIRouter(route_class=_Guarded, responses={"4XX": {"model": Error}})

    def route(
        self, method: str, path: str, roles: Sequence[Role], *, status: int = 200, body_bytes: int = limits.BODY_BYTES
    ) -> Callable[[Endpoint], Endpoint]:
        def respond(value: Any) -> Response:
            # Encoded by us, since pydantic cannot write a file name that is not UTF-8.
            return value if isinstance(value, Response) else answer(value, status)

        def add(endpoint: Endpoint) -> Endpoint:
            @functools.wraps(endpoint)
            async def call(**arguments: Any) -> Response:
                if inspect.iscoroutinefunction(endpoint):
                    return respond(await endpoint(**arguments))
                return await run_in_threadpool(lambda: respond(endpoint(**arguments)))

            security: list[dict[str, list[str]]] = [{"api-key": [], "api-secret": []}]
            extra = {"x-roles": list(roles), "x-body-bytes": body_bytes, "security": security}
            self.router.add_api_route(path, call, methods=[method], status_code=status, openapi_extra=extra)
            return endpoint

        return add


class _Read(Request):
    """A request whose body has been read and parsed."""

    raw = b""
    parsed: Any = None

    async def body(self) -> bytes:
        return self.raw

    async def json(self) -> Any:
        return self.parsed


def admit(request: Request) -> Identity:
    gate: Gate = request.app.state.gate
    address = request.client.host if request.client else ""
    return gate.admit(request.headers.get("api-key"), request.headers.get("api-secret"), address)


class _Guarded(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, terms = super().get_route_handler(), self.openapi_extra or {}

        async def guarded(request: Request) -> Response:
            request.state.caller = await run_in_threadpool(admit, request)
            require(request.state.caller, terms["x-roles"])
            raw = await _body(request, terms["x-body-bytes"])
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"  # whatever `curl -d` claims
            read = _Read(request.scope, request.receive)
            if raw:
                read.raw, read.parsed = raw, await run_in_threadpool(_parse, raw) if len(raw) > 65536 else _parse(raw)
            return await handle(read)

        return guarded


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refused(413, "TOO_LARGE", f"The body is over the limit of {limit >> 20} MB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _parse(raw: bytes) -> Any:
    too_deep = invalid(f"The body is nested more than {limits.NESTING} deep.")
    try:
        parsed = json.loads(raw, parse_float=jsonio.finite, parse_constant=jsonio.finite)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise invalid(f"The body is not valid JSON: {error}.") from None
    if limits.deeper_than(parsed, limits.NESTING):
        raise too_deep
    return parsed
