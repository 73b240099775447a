"""The worker's site: the orchestrator's pages, the floor's, and /metrics."""

import asyncio
import socket
import time
from functools import partial

import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response

from fob_orc.access import Gate
from fob_orc.errors import Refused, Unavailable
from fob_orc.pages import listening, views
from fob_orc.pages.logins import Keyring, LocalKeys, Login, RemoteKeys
from fob_orc.pages.site import Site, Tab, Visit
from fob_orc.rules.runs import local_user
from fob_worker.link.remote import RemoteLink
from fob_worker.monitoring.monitor import Monitor
from fob_worker.pages import approvals, failures, floor, workpieces
from fob_worker.worker import Worker


def create(
    worker: Worker, monitor: Monitor, host: str, port: int, token: str, environment: dict[str, str]
) -> Starlette:
    link, keyring = worker.link, _keyring(worker)
    site = Site(keyring, host, port, environment, worker.project.root.name)
    # Whoever can read the worker's output owns its folders. A remote orchestrator sees only the worker's key.
    own = link.client if isinstance(link, RemoteLink) else link.orchestrator
    assert own
    site.link = token, lambda: Login(local_user(), own)
    site.loaders.append(jinja2.PackageLoader("fob_worker.pages"))
    site.templates.globals["has_floor"] = True
    views.add_to(site)
    site.tabs = lambda visit: [
        Tab("/", "Floor"),
        Tab("/approvals", "Approvals", approvals.count(monitor)),
        Tab("/failures", "Failures", failures.count(monitor)),
        *views.TABS,
    ]
    for pages in floor, workpieces, failures, approvals:
        pages.add_to(site, monitor)
    site.route("GET", "/metrics", partial(_metrics, worker, monitor), None)
    return site.application()


def _keyring(worker: Worker) -> Keyring:
    if isinstance(worker.link, RemoteLink):
        return RemoteKeys(worker.link.client.remote.url)
    orchestrator = worker.link.orchestrator
    assert orchestrator
    return LocalKeys(orchestrator, Gate(orchestrator.keys.identify, time.time))


def _metrics(worker: Worker, monitor: Monitor, visit: Visit) -> Response:
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

    from fob_worker.monitoring.metrics import Metrics

    try:
        visit.site.check_reader(visit)
    except (Refused, Unavailable) as error:
        return Response(
            str(error), getattr(error, "status", 503), {"WWW-Authenticate": 'Basic realm="fob"'}, "text/plain"
        )
    return Response(generate_latest(Metrics(monitor, worker.link)), media_type=CONTENT_TYPE_LATEST)


def run(application: Starlette, listener: socket.socket, closed: int) -> None:
    """Until the descriptor `closed` can be read."""

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            # uvicorn's own wakes ten times a second, which an idle worker cannot afford.
            loop, ended = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(closed, ended.set)
            await ended.wait()
            loop.remove_reader(closed)

    Server(uvicorn.Config(application, lifespan="off", timeout_graceful_shutdown=5, **listening.OPTIONS)).run(
        [listener]
    )
