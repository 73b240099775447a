"""The same pages at `fob-orc serve`, and at a worker whose orchestrator is elsewhere."""

import re

import pytest

from tests.dashboard.office import address_of, hand_in, link_of, make_keys, payables
from tests.orchestrator.rig import Server
from tests.support import until


@pytest.fixture
def server(tmp_path):
    keys = make_keys(tmp_path / "server.db", boss="admin", clerk="operator", auditor="viewer", machine="worker")
    server = Server(tmp_path / "server.db", tmp_path / "server.log")
    server.keys = keys
    yield server
    server.kill()


def test_one_key_opens_the_server_and_the_floor_which_outlasts_the_server(site, server, visitor):
    def using(name):
        variables = "ORCHESTRATOR_URL", "ORCHESTRATOR_API_KEY", "ORCHESTRATOR_API_SECRET"
        return dict(zip(variables, [server.url, *server.keys[name].values()], strict=True))

    auditor = visitor(server.url, server.keys["auditor"])
    assert "No stations yet" in auditor.get("/").text
    assert auditor.get("/api/v1/stations").status_code == 401  # a cookie is not a key
    payables(site)
    site.station("M0", {"slug": "idle"}, line="M", schedule_cron="0 6 29 2 *")
    site.steps("@define_step(slug='idle')\ndef idle(): return {'looked': 'everywhere'}", "idle")
    site.orc("push", env=using("boss"))
    daemon = site.start(env=using("machine"))
    assert re.search(r"-02-29 06:00:00 UTC", auditor.get("/stations").text)
    assert "Active" in auditor.get("/workers").text
    assert auditor.submit("/stations/M0/run").status_code == 403

    clerk = visitor(address_of(daemon), server.keys["clerk"])
    run = clerk.find("/stations", "/stations/M0/run")
    record = clerk.submit(run).url.path
    assert clerk.submit(run).url.path == record
    until(lambda: "everywhere" in auditor.get(record).text)
    assert "by clerk" in clerk.get(record).text
    assert record in auditor.get("/records?station=M0&status=completed").text
    assert record not in auditor.get("/records?line=L").text
    assert (
        visitor(address_of(daemon)).post("/login", data=server.keys["clerk"] | {"api_secret": "x"}).status_code == 401
    )

    owner = visitor(link_of(daemon))
    assert "Log in with another key" in owner.get("/records").text  # the worker's key may not read records
    scraper, key = visitor(address_of(daemon)), tuple(server.keys["auditor"].values())
    scraper.get("/metrics", auth=key).raise_for_status()
    server.kill()
    hand_in(site, "bad", "L1/failed", error="no")
    assert clerk.get("/records").status_code == 503
    assert "Dismissed bad." in clerk.submit(clerk.find("/failures", "/failures/dismiss")).text
    assert re.search(r"\nfob_outbox_backlog [1-9]", scraper.get("/metrics", auth=key).text)
