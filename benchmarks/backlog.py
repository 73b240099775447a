"""What a workpiece costs at one station when many others wait, or when many receipts lie there."""

import os
import time
from pathlib import Path

from benchmarks.line import invoice_line, megabytes
from benchmarks.rivals.workload import wait_for, write_invoices
from fob_worker import control
from lib_worker.project import Project
from tests.support import Site


class Backlog:
    """Line L up to L1, which is paused, with `waiting` invoices before it."""

    def __init__(self, root: Path, waiting: int) -> None:
        self.site = self._configure(root, None)
        write_invoices(root / "inbox", waiting)
        self.site.fob("stations", "run", "L0")
        self.site.fob("stations", "pause", "L1")
        self.peak = 0.0

    def _configure(self, root: Path, batch_size: int | None) -> Site:
        site = invoice_line(root, batch_size)
        (root / ".orchestrator/stations/L2.json").unlink()
        return site

    def work(self, count: int, batch_size: int | None) -> float:
        """Milliseconds for each of the next `count`, from resuming the station in a ready daemon."""
        site = self._configure(self.site.root, batch_size)
        done = len(os.listdir(site.path("L1/done"))) if site.path("L1/done").exists() else 0
        os.sync()
        daemon, project = site.start(), Project(site.root)
        try:
            began = time.perf_counter()
            control.ask(project, None, "set_paused", paused=False, station="L1")
            wait_for(site.path(f"L1/output/{done + count - 1}").exists)
            seconds = time.perf_counter() - began
            control.ask(project, None, "set_paused", paused=True, station="L1")
            self.peak = max(self.peak, megabytes(daemon))
        finally:
            daemon.stop()
        return 1000 * seconds / count

    @property
    def left(self) -> int:
        return len(os.listdir(self.site.path("L0/output"))) + len(os.listdir(self.site.path("L1/input")))


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    few, many = (20, 2000) if quick else (2000, 100_000)
    long, figures = Backlog(scratch / "long", many), {}
    usual = {size: Backlog(scratch / f"short-{size}", few).work(few, size) for size in (10, None)}
    figures[f"{few:,} waiting (ms each)"] = usual[None]
    figures[f"{few:,} waiting, batch_size 10 (ms each)"] = usual[10]
    figures[f"{many:,} waiting, batch_size 10 (ms each)"] = long.work(few, 10)
    figures[f"{many:,} waiting (ms each)"] = long.work(long.left, None)
    figures[f"{many:,} waiting (MB)"] = long.peak
    write_invoices(long.site.root / "inbox", few, first=many)
    long.site.fob("stations", "run", "L0")
    figures[f"{many:,} receipts (ms each)"] = long.work(few, None)
    return figures
