"""The line on which the three backends are measured: B0 makes workpieces, and B1 runs a backend on them."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

WORKER = str(Path(sys.executable).with_name("fob-worker"))
STEPS = """
import json, resource, sys, time
from pathlib import Path
from lib_worker import define_step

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
    root: Path, step: dict[str, Any], files: dict[str, str], count: int = 1, carried: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Run `step` on `count` workpieces, each with the `carried` files, in a project that has `files`.

    For one workpiece the clock covers the step. For more it covers the conveyor and every commit too.
    """
    conveyor = {"slug": "lib-worker:move_files", "config": {"source_bin": "B0/output", "target_bin": "B1/input"}}
    one = [conveyor, {"slug": "before"}, step, {"slug": "after"}]
    many = [{"slug": "before_all"}, conveyor, step, {"slug": "after_all"}]
    stations = {
        "B0": [{"slug": "seed", "config": {"files": carried, "count": count}}],
        "B1": one if count == 1 else many,
    }
    files = {"src/steps/line.py": STEPS, **files}
    for code, steps in stations.items():
        files[f".orchestrator/stations/{code}.json"] = json.dumps({"short_code": code, "line": "B", "steps": steps})
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    for code in stations:
        subprocess.run([WORKER, "stations", "run", code, "--strict"], cwd=root, check=True, capture_output=True)
    figures: dict[str, Any] = json.loads((root / "figures.json").read_text())
    return figures


def dbos_rate(source: str, database: Path, count: int) -> float:
    """`count` over the seconds that the `work(count)` of `source` takes, on SQLite in WAL mode."""
    command = [sys.executable, "-c", _DBOS % source, str(database), str(count)]
    return count / float(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
