"""Many simulated workers on two replicas, of which one is killed under their load."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from fob_orc.errors import Unavailable
from fob_orc.rules import Orchestrator
from fob_orc.shapes import every
from tests.orchestrator import rig
from tests.support import until


class Location:
    """Speaks the worker protocol, and takes a request that failed to the other replica, as a load balancer would."""

    def __init__(self, name, clients):
        self.name, self._clients = name, clients
        self.reported, self.ran, self.asked = [], [], []
        self.failovers = 0

    def _call(self, request):
        try:
            return request(self._clients[0])
        except Unavailable:
            self.failovers += 1
            self._clients = self._clients[::-1]
            return request(self._clients[0])

    def work(self, rounds, batch):
        self._call(lambda orc: orc.worker(self.name).open_session(rig.hello(self.name, self.name)))
        for round in range(rounds):
            self._round([f"{self.name}-{round}-{number}" for number in range(batch)])

    def _round(self, watched):
        """One run by hand, whatever else is handed out, and a batch of runs that the worker began by itself."""
        name = self.name
        self.asked.append(self._call(lambda orc: orc.runs.trigger(name, idempotency_key=watched[0])))
        ordered = [order["id"] for order in self._call(lambda orc: orc.worker(name).poll(rig.heartbeat(name)))["run"]]
        self.ran += ordered
        reports = [rig.report(id, station=name) for id in ordered + watched]
        assert self._call(lambda orc: orc.worker(name).report(name, name, reports)) == {}
        self.reported += ordered + watched


def load(database, doomed, survivor, count, rounds, batch):
    """Check that no record was lost or doubled. Returns how many there are, and the seconds that they took."""
    names = [f"at{number}" for number in range(count)]
    last_summer = datetime(datetime.now(UTC).year - 1, 6, 1, tzinfo=UTC).timestamp()
    with Orchestrator(database, lambda: last_summer) as rules:
        key = rules.keys.create("root", "admin")
        # Each station owes one tick at once, and both replicas hear of it together.
        lines = [{"code": name, "location": name} for name in names]
        rules.definitions.push(lines, [rig.station(name, name, schedule_cron="@yearly") for name in names])
        until(lambda: rules.records.list(limit=1)["page_context"]["total"] >= count)

        with rig.client(doomed.url, key) as one, rig.client(survivor.url, key) as other:
            locations = [Location(name, [other, one] if n % 2 else [one, other]) for n, name in enumerate(names)]
            began = time.perf_counter()
            with ThreadPoolExecutor(count) as pool:
                working = [pool.submit(location.work, rounds, batch) for location in locations]
                until(lambda: sum(len(each.reported) for each in locations) >= count * rounds * batch / 4, 200)
                doomed.kill()
            seconds = time.perf_counter() - began
        for future in working:
            future.result()
        assert any(location.failovers for location in locations)

        records = every(rules.records.list)
        assert Counter(record["id"] for record in records) == Counter(id for at in locations for id in at.reported)
        assert len(records) == count * (rounds * (batch + 1) + 1) == rules.records.list()["page_context"]["total"]
        assert {(record["status"], record["done_count"]) for record in records} == {("completed", 1)}
        ticks = {record["location"]: record["id"] for record in records if record["trigger"] == "schedule"}
        assert all(sorted(at.ran) == sorted([ticks[at.name], *at.asked]) for at in locations)
        assert sum(session["tasks_completed"] for session in every(rules.sessions.list)) == len(records)
    return len(records), seconds
