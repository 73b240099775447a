"""The three-station invoice line on fob, and the same line on its rivals."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.rivals import workload
from tests.support import REPO, Daemon, Site, conveyor, intake

STEPS = """
@define_step(slug="check")
def check(workpiece):
    invoice = workpiece.read_json("invoice.json")
    total = sum(line["qty"] * line["cents"] for line in invoice["lines"])
    workpiece.write_json("check.json", {"id": invoice["id"], "total": total})

@define_step(slug="post")
def post(workpiece):
    workpiece.write_json("posted.json", workpiece.read_json("check.json") | {"posted": True})
"""


def invoice_line(root: Path, batch_size: int | None = None, **fields: Any) -> Site:
    """Line L, all watched: L0 takes files from inbox/, L1 checks and L2 posts. `fields` go to L1 and L2."""
    site = Site(root)
    site.steps(STEPS)
    site.station("L0", intake(save_as="invoice.json", batch_size=batch_size), watch_enabled=True)
    site.station("L1", conveyor("L0/output", "L1", batch_size=batch_size), "check", watch_enabled=True, **fields)
    site.station("L2", conveyor("L1/output", "L2", batch_size=batch_size), "post", watch_enabled=True, **fields)
    return site


def hand_in(site: Site, number: int) -> None:
    os.rename(f"{site.root}/outside/{number}.json", f"{site.root}/inbox/{number}.json")


def through_daemon(site: Site, count: int) -> float:
    """Seconds from renaming the first invoice into the inbox of a ready daemon, to the last one being published."""
    workload.write_invoices(site.root / "outside", count)
    daemon = site.start()
    try:
        time.sleep(0.5)
        began = time.perf_counter()
        for number in range(count):
            hand_in(site, number)
        workload.await_posted(site.path("L2/output"), count)
        seconds = time.perf_counter() - began
    finally:
        daemon.stop()
    workload.verify(site.root / "inbox", site.path("L2/output"), count)
    return seconds


def rival(name: str, count: int, scratch: Path, *flags: object) -> float:
    """The seconds that `on_huey`, `on_dbos` or `floor` took."""
    command = [sys.executable, "-m", f"benchmarks.rivals.{name}", *map(str, (count, scratch, *flags))]
    return float(subprocess.run(command, cwd=REPO, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def processes(daemon: Daemon) -> list[psutil.Process]:
    own = psutil.Process(daemon.process.pid)
    return [own, *own.children(recursive=True)]


def megabytes(daemon: Daemon) -> float:
    """The proportional set size of the daemon and its runners. Linux only."""
    return sum(process.memory_full_info().pss for process in processes(daemon)) / (1 << 20)
