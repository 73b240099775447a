"""Calling a script's `main`, inside a job process."""

import functools
import inspect
import os
import sys
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from lib_worker import jsonio
from lib_worker.errors import FobError
from lib_worker.flow.network import Guard
from lib_worker.parameters import asked_by
from lib_worker.steps import finish

if TYPE_CHECKING:
    import ssl

PARAMETERS = ("input", "emit", "log", "http", "workpiece", "ctx")
HTTP_TIMEOUT_SECONDS = 30


@functools.cache
def certificates() -> "ssl.SSLContext":
    """Slow to load, so the flow asks once, before it forks."""
    import httpx

    return httpx.create_ssl_context()


@functools.cache
def _main(path: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    # Under a name of its own: a script called email.py or select.py must not stand in for Python's.
    module = types.ModuleType(f"flow_script_{os.path.basename(path).removesuffix('.py')}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    if os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    exec(code, vars(module))
    return module.main, asked_by("main", module.main, PARAMETERS)


def as_json(value: Any, verb: str) -> Any:
    try:
        return jsonio.plain(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise FobError(f"the script {verb} something that is not JSON: {error}") from None


def call(path: str, guard: Guard, offered: Mapping[str, Callable[[], Any]]) -> Any:
    """Run the script with those of the offered values that it names, and return its output as JSON."""
    main, wanted = _main(path)
    arguments = {name: offered[name]() for name in wanted if name != "http"}
    result = _with_http(main, arguments, guard) if "http" in wanted else finish(main(**arguments))
    return as_json(result, "returned")


def _with_http(main: Callable[..., Any], arguments: dict[str, Any], guard: Guard) -> Any:
    import httpx

    options: dict[str, Any] = {"timeout": HTTP_TIMEOUT_SECONDS, "follow_redirects": True, "verify": certificates()}

    # Through a proxy, sockets see only the proxy.
    def check(request: httpx.Request) -> None:
        guard.check(request.url.raw_host, request.url.port or (443 if request.url.scheme == "https" else 80))

    async def check_async(request: httpx.Request) -> None:
        check(request)

    async def run_async() -> Any:
        async with httpx.AsyncClient(event_hooks={"request": [check_async]}, **options) as http:
            return await main(http=http, **arguments)

    if inspect.iscoroutinefunction(main):
        return finish(run_async())
    with httpx.Client(event_hooks={"request": [check]}, **options) as http:
        return finish(main(http=http, **arguments))
