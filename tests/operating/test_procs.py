import os
import signal

import pytest

from tests.operating.commands import asked
from tests.support import Site, intake, until


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / ("100% 'odd' ; #" + "long" * 30))
    yield site
    site.fob("procs", "stop")


def test_a_killed_worker_is_started_again(site):
    site.station("L0", intake(), watch_enabled=True)
    assert "worker ready" in site.fob("procs", "start", "--port", "0", "--log-json").stdout
    assert "already" in site.fob("procs", "start").stdout
    (first,) = asked(site, "procs", "list")
    os.kill(first["pid"], signal.SIGKILL)
    site.drop("one", "1")
    until(lambda: site.bin("L0/output"))
    assert asked(site, "procs", "list")[0]["restarts"] == 1
    assert '"event": "worker_ready"' in site.fob("procs", "restart").stdout
    (last,) = asked(site, "procs", "list")
    site.fob("procs", "stop")
    with pytest.raises(ProcessLookupError):
        os.kill(last["pid"], 0)
    assert "worker stopped" in site.fob("procs", "logs", "-n", "1").stdout


def test_a_worker_that_cannot_start_says_why_and_leaves_nothing_running(site):
    site.station("L0", intake(), watch_enable=True)
    assert "Did you mean 'watch_enabled'?" in site.fob("procs", "start", "--port", "0", code=1).stderr
    assert asked(site, "procs", "list")[0]["state"] == "stopped"
