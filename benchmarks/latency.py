"""One invoice through an idle line, beside huey with its defaults."""

from functools import partial
from pathlib import Path

from benchmarks.line import hand_in, invoice_line, rival
from benchmarks.rivals import workload


def _fob(root: Path, samples: int, idle: float) -> float:
    site = invoice_line(root)
    workload.write_invoices(root / "outside", samples)
    daemon = site.start()
    try:
        return workload.latency(site.path("L2/output"), samples, partial(hand_in, site), idle)
    finally:
        daemon.stop()


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    figures = {}
    for idle, samples in [(0.05, 2)] if quick else [(0.3, 21), (5, 7), (60, 1)]:
        ours, theirs = _fob(scratch / f"fob-{idle}", samples, idle), rival("on_huey", samples, scratch, "--idle", idle)
        figures[f"after {idle:g} s idle, fob (ms)"] = 1000 * ours
        figures[f"after {idle:g} s idle, huey (ms)"] = 1000 * theirs
        figures[f"after {idle:g} s idle, huey / fob"] = theirs / ours
    return figures
