import socket
import threading
import time

import httpx
import pytest
import uvicorn

from fob_orc.access import Gate
from fob_orc.api import create_app
from fob_orc.rules import Orchestrator
from tests.orchestrator import rig


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


@pytest.fixture(scope="session")
def new_postgres_database():
    with rig.postgres("fsync=off") as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "server.db")
    return request.getfixturevalue("new_postgres_database")()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def rules(database, clock):
    with Orchestrator(database, clock) as orchestrator:
        yield orchestrator


@pytest.fixture(scope="session")
def _listening(tmp_path_factory):
    """One app on a loopback port for all the tests, since building it is most of a test's cost."""
    with Orchestrator(tmp_path_factory.mktemp("unused") / "db") as unused:
        app = create_app(unused)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield app, f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def url(_listening, rules):
    app, url = _listening
    app.state.orchestrator, app.state.gate, app.state.closing = rules, Gate(rules.keys.identify, rules.clock), False
    yield url
    app.state.closing = True
    rules.database.bell.wake()


@pytest.fixture
def admin_key(rules):
    return rules.keys.create("root", "admin")


@pytest.fixture
def orc(url, admin_key):
    with rig.client(url, admin_key) as client:
        yield client


@pytest.fixture
def http(url, admin_key):
    headers = {"api-key": admin_key["api_key"], "api-secret": admin_key["api_secret"]}
    with httpx.Client(base_url=url, headers=headers, timeout=60, verify=False) as client:
        yield client


@pytest.fixture
def serve(database, tmp_path):
    """Starts a `fob-orc serve` process on the test's database."""
    servers = []

    def start():
        servers.append(rig.Server(database, tmp_path / f"server-{len(servers)}.log"))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
