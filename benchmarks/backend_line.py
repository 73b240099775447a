"""The line on which the three backends are measured: L0 makes workpieces, and L1 runs a backend on them."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.support import Site, conveyor

STEPS = """
import resource

@define_step(slug="seed")
def seed(ctx, config):
    files = {name: Path(name) for name in config["files"]}
    ctx.create_workpieces({"id": f"w{number}", "files": files} for number in range(config["count"]))

def write_figures(began, **more):
    Path("figures.json").write_text(json.dumps({"seconds": time.monotonic() - began, **more}))

@define_step(slug="before")
def before(workpiece):
    return time.monotonic()

@define_step(slug="after")
def after(workpiece):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    write_figures(workpiece.outputs["before"], megabytes=peak, outputs=workpiece.outputs)

@define_step(slug="before_all")
def before_all():
    return time.monotonic()

@define_step(slug="after_all")
def after_all(ctx):
    write_figures(ctx.work_record.step_outputs["before_all"])
"""
_DBOS = """
import sqlite3, sys, time
from dbos import DBOS

path, count = sys.argv[1], int(sys.argv[2])
sqlite3.connect(path).execute("pragma journal_mode=wal").fetchall()
DBOS(config={"name": "rival", "system_database_url": f"sqlite:///{path}", "enable_otlp": False, "log_level": "ERROR"})
%s
DBOS.launch()
began = time.monotonic()
work(count)
print(time.monotonic() - began)
DBOS.destroy()
"""


def run(
    site: Site, step: str | dict[str, Any], count: int = 1, files: tuple[str, ...] = (), concurrency: int = 1
) -> dict[str, Any]:
    """Run `step` on `count` workpieces, each with a copy of the project's `files`.

    For one workpiece the clock covers the step. For more it covers the conveyor and every commit too.
    """
    site.steps(STEPS, "line")
    site.station("L0", {"slug": "seed", "config": {"files": files, "count": count}})
    if count == 1:
        site.station("L1", conveyor("L0/output", "L1"), "before", step, "after")
    else:
        site.station("L1", "before_all", conveyor("L0/output", "L1"), step, "after_all", concurrency=concurrency)
    for code in "L0", "L1":
        site.fob("stations", "run", code, "--strict")
    figures: dict[str, Any] = json.loads((site.root / "figures.json").read_text())
    return figures


def dbos_rate(source: str, database: Path, count: int) -> float:
    """`count` over the seconds that the `work(count)` of `source` takes, on SQLite in WAL mode."""
    command = [sys.executable, "-c", _DBOS % source, str(database), str(count)]
    return count / float(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def ratio(ours: list[float], theirs: list[float]) -> float:
    """The median over rounds, each of which ran both."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
