"""What the daemon costs when it has nothing to do, and when fifty steps wait at once."""

import json
import os
import time
from pathlib import Path

from benchmarks.line import megabytes, processes
from benchmarks.rivals.workload import wait_for
from tests.support import Site, conveyor, intake

STEPS = """
@define_step(slug="nap")
def nap(workpiece):
    time.sleep(0.2)
"""


def _idle(root: Path, seconds: float) -> dict[str, float]:
    """Ten lines of three watched stations."""
    site = Site(root)
    site.steps(STEPS)
    for line in "ABCDEFGHIJ":
        (root / f"inbox/{line}").mkdir()
        site.station(f"{line}0", intake(source_dir=f"inbox/{line}"), line=line, watch_enabled=True)
        for place in 1, 2:
            code = f"{line}{place}"
            site.station(code, conveyor(f"{line}{place - 1}/output", code), "nap", line=line, watch_enabled=True)
    daemon = site.start()
    try:
        time.sleep(seconds / 10)
        running = processes(daemon)
        before = sum(sum(process.cpu_times()[:2]) for process in running)
        time.sleep(seconds)
        used, size = sum(sum(process.cpu_times()[:2]) for process in running) - before, megabytes(daemon)
    finally:
        daemon.stop()
    return {
        "idle with 30 stations (% of a core)": 100 * used / seconds,
        "idle with 30 stations (MB)": size,
        "idle with 30 stations (work records)": len(json.loads(site.orc("work-records", "list", "--json").stdout)),
    }


def _concurrent(root: Path, count: int) -> dict[str, float]:
    site = Site(root)
    site.steps(STEPS)
    site.line("nap", watch=True, concurrency=50)
    for number in range(count):
        site.write(f"outside/{number}.txt", str(number))
    daemon = site.start()
    try:
        began = time.perf_counter()
        for name in os.listdir(root / "outside"):
            os.rename(root / "outside" / name, root / "inbox" / name)
        for number in range(count):
            wait_for(site.path(f"L1/output/{number}").exists, 0.01)
        seconds, size = time.perf_counter() - began, megabytes(daemon)  # idle runners stay for a while
    finally:
        daemon.stop()
    label = f"{count} steps of 200 ms at concurrency 50"
    return {f"{label} (s)": seconds, f"{label} (MB)": size}


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    return _idle(scratch / "idle", 1 if quick else 30) | _concurrent(scratch / "concurrent", 20 if quick else 500)
