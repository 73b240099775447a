"""Alerts, as a real webhook gets them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fob_worker.monitoring.alerts import Burst
from lib_worker.definitions import Alerts
from tests.dashboard.office import hand_in, payables
from tests.support import until


@pytest.fixture
def webhook(site):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = server.refusals.pop() if server.refusals else 200
            server.alerts += [alert] * (status == 200)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts, server.refusals = [], []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        site.write(".env", f"HOOK=http://127.0.0.1:{server.server_port}/hidden-path\n")
        yield server
        server.shutdown()


def alerting(site, **settings):
    payables(site)
    site.write(".orchestrator/worker.json", {"alerts": {"webhook": "{{env.HOOK}}", **settings}})


def test_a_burst_makes_one_alert_even_if_the_worker_stops_in_it(site, webhook):
    alerting(site, burst_seconds=600)
    site.steps("@define_step(slug='broken')\ndef broken(): raise OSError('no route')", "broken")
    site.station("M0", "broken", line="M")
    daemon = site.start()
    for number in range(5):
        hand_in(site, f"bad-{number}", "L1/failed", error="private matter")
    site.fob("stations", "run", "M0", code=1)
    daemon.stop()
    (alert,) = webhook.alerts
    assert alert["troubles"] == [
        {"kind": "run_failed", "station": "M0", "count": 1},
        {"kind": "workpieces_failed", "station": "L1", "count": 5},
    ]
    assert alert["text"].endswith("M0: 1 run failed. L1: 5 workpieces failed.")
    assert "private" not in json.dumps(alert)


def test_a_long_wait_is_told_once_and_a_refused_alert_is_sent_again(site, webhook):
    alerting(site, oldest_seconds=0.5, burst_seconds=0.1, quiet_seconds=0.1)
    webhook.refusals.append(503)
    site.write("temp/stations/L1/.state/paused", "")
    site.write("temp/stations/L1/input/old/pointer.json", {})
    daemon = site.start()
    until(lambda: webhook.alerts)
    daemon.stop()
    (alert,) = webhook.alerts
    assert [(each["kind"], each["station"]) for each in alert["troubles"]] == [("waiting_too_long", "L1")]
    assert "the webhook answered 503" in daemon.output and "hidden-path" not in daemon.output


def test_a_station_that_is_held_up_without_a_failed_run_is_told(site, webhook):
    site.write(
        ".orchestrator/worker.json",
        {"alerts": {"webhook": "{{env.HOOK}}", "burst_seconds": 0.01, "quiet_seconds": 0.01}},
    )
    site.steps("@define_step(slug='work')\ndef work(workpiece): pass")
    site.line("work", watch=True)
    daemon = site.start()
    (site.root / "inbox").rmdir()
    site.steps("def broken(")

    def told():
        return sorted((each["kind"], each["station"]) for alert in webhook.alerts for each in alert["troubles"])

    until(lambda: len(told()) >= 2)
    daemon.stop()
    assert told() == [("cannot_run", "L1"), ("intake_problem", "L0")]


def test_trouble_that_never_lets_up_is_told_once_in_each_quiet_time():
    settings, burst, sent = Alerts(webhook="{{env.HOOK}}"), Burst(), {}
    for now in range(700):
        burst.add(("run_failed", "L1"), 1, now)
        if burst.is_due(settings, now):
            sent[now] = burst.counts.total()
            burst.told(burst.counts.copy(), settings, now)
    assert sent == {60: 61, 360: 300, 660: 300}


def test_a_webhook_that_is_no_address_is_refused_at_the_start(site):
    site.write(".orchestrator/worker.json", {"alerts": {"webhook": "hooks/floor"}})
    assert "alerts.webhook: write an address" in site.fob("start", "--port", "0", code=2).stderr
