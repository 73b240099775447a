"""The first page of work records out of a million, over HTTP, under every mix of filters, on both databases."""

import statistics
import time
from pathlib import Path

from fob_orc.client import Client
from fob_orc.rules import Orchestrator
from tests.orchestrator import history, rig

ROUNDS = 3


def _milliseconds(client: Client, filters: dict[str, str]) -> float:
    began = time.perf_counter()
    page = client.records.list(**filters)
    spent = 1000 * (time.perf_counter() - began)
    if len(page["data"]) != min(page["page_context"]["total"], 100):
        raise RuntimeError(f"The page for {filters} disagrees with its total")
    return spent


def _measure_on(name: str, database: str, scratch: Path, count: int) -> dict[str, float]:
    with Orchestrator(database) as rules:
        history.fill(rules, count, tagged=count // 500)
        key = rules.keys.create("reader", "viewer")
    began = time.perf_counter()
    server = rig.Server(database, scratch / f"{name}.log")
    results = {f"{name}: server ready with {count:,} records (s)": time.perf_counter() - began}
    try:
        with rig.client(server.url, key) as client:
            for filters in history.FILTERS:
                label = f"{name}: slowest page by {' + '.join(filters) or 'nothing'} (ms)"
                median = statistics.median(_milliseconds(client, filters) for _ in range(ROUNDS))
                for each in label, f"{name}: slowest page of all (ms)":
                    results[each] = max(results.get(each, 0), median)
    finally:
        server.kill()
    return results


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    count = 5000 if quick else 1_000_000
    results = _measure_on("SQLite", str(scratch / "records.db"), scratch, count)
    with rig.postgres() as new_database:
        return results | _measure_on("PostgreSQL", new_database(), scratch, count)
