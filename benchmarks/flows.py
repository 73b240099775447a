"""Flows: how well stages overlap, what an item costs beside a DBOS step, and what a blob costs in memory.

Each figure is taken at a station, by a step before the flow and one after, so the journal and its checkpoints count.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

STEPS = """
import json, resource, sys, time
from pathlib import Path
from lib_worker import define_step

@define_step(slug="seed")
def seed(ctx, config):
    ctx.create_workpiece("one", files={name: Path(name) for name in config["files"]})

@define_step(slug="before")
def before(workpiece):
    return time.monotonic()

@define_step(slug="after")
def after(workpiece):
    seconds = time.monotonic() - workpiece.outputs["before"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    figures = {"seconds": seconds, "megabytes": peak, "output": workpiece.outputs.get("lib-worker:flow")}
    Path("figures.json").write_text(json.dumps(figures))
"""
SCRIPTS = {
    "sleep.py": "import time\ndef main(input): time.sleep(input)",
    "echo.py": "def main(input): return input",
    "numbers.py": "def main(input): return list(range(input))",
    "total.py": "def main(input): return sum(entry['output'] for entry in input)",
}
DBOS = """
import sqlite3, sys, time
from dbos import DBOS

path, count = sys.argv[1], int(sys.argv[2])
sqlite3.connect(path).execute("pragma journal_mode=wal").fetchall()
DBOS(config={"name": "fan-out", "system_database_url": f"sqlite:///{path}", "enable_otlp": False, "log_level": "ERROR"})

@DBOS.step()
def echo(number):
    return number

@DBOS.workflow()
def total():
    return sum(echo(number) for number in range(count))

DBOS.launch()
began = time.monotonic()
assert total() == sum(range(count))
print(time.monotonic() - began)
DBOS.destroy()
"""


def _at_station(root: Path, flow: dict[str, Any], rows: int = 0) -> dict[str, Any]:
    """Run a flow on one workpiece, which holds rows.csv if `rows` are asked for."""
    stations = {
        "B0": [{"slug": "seed", "config": {"files": ["rows.csv"] if rows else []}}],
        "B1": [
            {"slug": "lib-worker:move_files", "config": {"source_bin": "B0/output", "target_bin": "B1/input"}},
            {"slug": "before"},
            {"slug": "lib-worker:flow", "config": {"file": "flow.yaml"}},
            {"slug": "after"},
        ],
    }
    files = {"src/steps/steps.py": STEPS, "flow.yaml": json.dumps(flow), **SCRIPTS}
    for code, steps in stations.items():
        files[f".orchestrator/stations/{code}.json"] = json.dumps({"short_code": code, "line": "B", "steps": steps})
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    with (root / "rows.csv").open("w") as table:
        table.write("id,text\n")
        table.writelines(f"{number},{'x' * 500}\n" for number in range(rows))
    command = [str(Path(sys.executable).with_name("fob-worker")), "lines", "run", "B", "--strict"]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    figures: dict[str, Any] = json.loads((root / "figures.json").read_text())
    return figures


def _fan_out(root: Path, count: int) -> float:
    stages = {
        "numbers": {"job": {"script": "numbers.py", "input": count}},
        "echo": {"each": "${stages.numbers.output}", "job": {"script": "echo.py", "input": "${item}"}},
        "total": {"job": {"script": "total.py", "input": "${stages.echo.output}"}},
    }
    figures = _at_station(root, {"stages": stages, "output": "${stages.total.output}"})
    assert figures["output"] == sum(range(count))
    return count / float(figures["seconds"])


def _dbos(database: Path, count: int) -> float:
    command = [sys.executable, "-c", DBOS, str(database), str(count)]
    return count / float(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    sleep, items, rows, rounds = (0.05, 100, 100, 1) if quick else (1, 10_000, 10_000, 3)
    eight = {"stages": {f"s{n}": {"job": {"script": "sleep.py", "input": sleep}} for n in range(8)}}
    overlapped, ours, theirs = [], [], []
    for turn in range(rounds):
        overlapped.append(_at_station(scratch / f"eight-{turn}", eight)["seconds"])
        ours.append(_fan_out(scratch / f"fan-out-{turn}", items))
        theirs.append(_dbos(scratch / f"dbos-{turn}.db", items // 5))  # a fifth, or it would take minutes
    figures = {
        f"eight independent {sleep:g} s stages (s)": statistics.median(overlapped),
        f"journaled fan-out over {items:,} items (items/s)": statistics.median(ours),
        f"DBOS steps on SQLite, {items // 5:,} in one workflow (steps/s)": statistics.median(theirs),
        "fan-out against DBOS (times)": statistics.median(a / b for a, b in zip(ours, theirs, strict=True)),
    }
    blob = {"stages": {"rows": {"each": {"blob": "rows.csv"}, "job": {"script": "echo.py", "input": "${item.id}"}}}}
    for count in rows, 10 * rows:
        peak = _at_station(scratch / f"blob-{count}", blob, count)["megabytes"]
        figures[f"runner's peak memory over a blob of {count:,} rows (MB)"] = peak
    return figures
