"""The dashboard: how soon pages answer beside 100,000 workpieces, and what open tabs cost a line."""

import json
import os
import statistics
import threading
import time
from pathlib import Path

import psutil

from benchmarks.line import hand_in, invoice_line, megabytes
from benchmarks.rivals import workload
from tests.dashboard.office import Visitor, address_of, link_of
from tests.support import Site, until

_REFRESH_SECONDS = 2  # as the floor's page asks


def _fill(site: Site, count: int) -> None:
    """Finished workpieces, a tenth of them failures, where they give the stations no work."""
    error = {"failed_at": "", "name": "Fail", "step": "check"}
    for number in range(count):
        folder = site.path(f"{'L3/output' if number % 10 else 'L3/failed'}/OLD-{number}")
        folder.mkdir(parents=True)
        (folder / "pointer.json").write_text(json.dumps({"workpiece_id": folder.name, "uid": f"{number:024x}"}))
        if not number % 10:
            (folder / "error.json").write_text(json.dumps(error | {"message": f"order {number} is unknown"}))
    os.sync()


def _pages(visitor: Visitor, count: int, times: int) -> dict[str, float]:
    paths = {
        "floor": "/",
        "bin": "/workpieces?bin=L3/output",
        "search": "/workpieces?q=old-77",
        "workpiece": f"/workpiece?id=OLD-77&uid={77:024x}",
        "failures": "/failures",
        "approvals": "/approvals",
        "stations": "/stations",
        "records": "/records",
        "metrics": "/metrics",
    }
    began = time.perf_counter()
    until(lambda: f"Retry all {count // 10:,}" in visitor.get("/failures").text)
    until(lambda: f"{count - count // 10:,} workpieces" in visitor.get(paths["bin"]).text)
    figures = {"first count of the bins (s)": time.perf_counter() - began}
    taken = {name: [visitor.get(path).raise_for_status().elapsed for _ in range(times)] for name, path in paths.items()}
    figures |= {f"{name} page (ms)": statistics.median(each).total_seconds() * 1000 for name, each in taken.items()}
    return figures | {"slowest answer of all (ms)": max(map(max, taken.values())).total_seconds() * 1000}


def _through(site: Site, count: int, visitor: Visitor | None) -> float:
    """Seconds for the line to post `count` invoices, with or without a tab that refreshes the floor."""
    workload.write_invoices(site.root / "outside", count)
    # Intake takes the same content only once.
    for path in (site.root / "outside").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"round": time.time_ns()}))
    os.sync()
    finished = threading.Event()

    def refresh() -> None:
        while visitor:
            visitor.get("/", headers={"hx-request": "true", "hx-trigger": "live"}).raise_for_status()
            if finished.wait(_REFRESH_SECONDS):
                break

    tab = threading.Thread(target=refresh)
    tab.start()
    try:
        began = time.perf_counter()
        for number in range(count):
            hand_in(site, number)
        workload.await_posted(site.path("L2/output"), count)
        seconds = time.perf_counter() - began
    finally:
        finished.set()
        tab.join()
    for name in "outside", "temp/stations/L1/done", "temp/stations/L2/done", "temp/stations/L2/output":
        (site.root / name).rename(site.root / f"spent-{time.time_ns()}")
    return seconds


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    stored, flowing, rounds, idle_seconds = (1000, 100, 1, 1) if quick else (100_000, 5000, 5, 10)
    site = invoice_line(scratch / "project")
    site.station("L3", "check")
    _fill(site, stored)
    daemon = site.start()
    try:
        with Visitor(address_of(daemon)) as visitor:
            visitor.get(link_of(daemon)).raise_for_status()
            figures = _pages(visitor, stored, 2 if quick else 9)
            figures["the worker (MB)"] = megabytes(daemon)
            process = psutil.Process(daemon.process.pid)
            figures["the idle worker (% of a core)"] = process.cpu_percent(idle_seconds)
            _through(site, flowing // 5, None)
            ratios = []
            for round in range(rounds):
                order = (None, visitor) if round % 2 else (visitor, None)
                seconds = {tab: _through(site, flowing, tab) for tab in order}
                ratios.append(seconds[None] / seconds[visitor])
            return figures | {"an open tab (% of throughput)": 100 * (1 - statistics.median(ratios))}
    finally:
        daemon.stop()
