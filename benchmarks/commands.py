"""How long each `fob-worker` command takes with few and with many workpieces on disk, and no worker running."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tests.support import BIN, Site, conveyor

STEPS = """
@define_step(slug="seed")
def seed(ctx, config):
    ctx.create_workpieces({"id": f"INV-{n}", "files": {"n.json": str(n)}} for n in range(config["count"]))

@define_step(slug="check", side_effects=False)
def check(workpiece):
    number = workpiece.read_json("n.json")
    if number % 10 == 0:
        raise Fail(f"there is no order {number}")
    if number in (1, 2):
        workpiece.route("large")
    if number == 3:
        raise Wait()
    return {"number": number}

from lib_worker.workflow import Action, Workflow, define_workflow

class Hold(Action):
    def main(self): pass
    def undo(self): pass

@define_workflow(slug="book")
class Book(Workflow):
    def define(self):
        self.next(lambda: Hold())
"""
EMPTY = "import typer\napp = typer.Typer()\n@app.command()\ndef nothing(): pass\napp()"
READING = (
    "lines status L",
    "lines status",
    "lines list",
    "lines show L",
    "lines audit L",
    "stations status L1",
    "steps list",
    "steps run check --workpiece INV-7",
    "stations replay L1 --last 20",
    "stations update-step-metadata --dry-run",
    "workpieces list --limit 100",
    "workpieces list --bin L1/failed --limit 100",
    "workpieces list --grep INV-17",
    "workpieces show INV-7",
    "workpieces watch INV-7",
    "stations schema",
    "flows check flow.yaml",
    "flows test flow.yaml",
    "flows schema",
    "doctor",
    "config show",
    "procs list",
    "init fresh",
)
CHANGING = (
    "lines pause L",
    "lines resume L",
    "stations pause L1",
    "stations resume L1",
    "workpieces approve INV-1",
    "workpieces reject INV-2",
    "workpieces signal INV-3",
    "workpieces dismiss INV-10",
    "workpieces retry INV-0",
    "workpieces retry INV-7 --from L1",
    "stations run L1",
    "lines run L",
    "workpieces rollback INV-1 --yes",
    "procs start --port 0",
    "procs logs",
    "procs restart",
    "procs stop",
    "workpieces retry --error order",
    "prune --older-than 0 --yes",
    "stations empty-bins L1 --input --yes",
    "lines empty-bins L --intake-registry --yes",
)


def _line(root: Path, count: int) -> Site:
    """A tenth have failed, three wait, and the rest are finished and have a receipt."""
    site = Site(root)
    site.steps(STEPS)
    site.station("L0", {"slug": "seed", "config": {"count": count}})
    site.station("L1", conveyor("L0/output", "L1"), "check")
    site.station("L2", conveyor("L1/output/large", "L2"), "lib-worker:approval", "book")
    site.write("flow.yaml", {"stages": {"one": {"job": {"script": "one.py"}}}})
    site.write("one.py", "def main(): return 1")
    _seconds(site, [BIN / "fob-worker", "lines", "run", "L"])
    os.sync()
    return site


def _seconds(site: Site, command: Sequence[str | Path]) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, cwd=site.root, env=os.environ | site.env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr[-1000:]}"
    return time.perf_counter() - began


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    figures = {}
    for count in (20,) if quick else (100, 100_000):
        site = _line(scratch / str(count), count)
        with contextlib.ExitStack() as stack:
            stack.callback(site.fob, "procs", "stop")
            side_by_side: dict[str, Sequence[str | Path]] = {
                "an empty typer command": [sys.executable, "-c", EMPTY],
                "find": ["find", "temp/stations", "-maxdepth", "4", "-name", "pointer.json"],
                READING[0]: [BIN / "fob-worker", *READING[0].split()],
            }
            rounds = [[_seconds(site, each) for each in side_by_side.values()] for _ in range(1 if quick else 5)]
            seconds = dict(zip(side_by_side, map(statistics.median, zip(*rounds, strict=True)), strict=True))
            empty, find, status = seconds.values()
            for command in *READING[1:], *CHANGING:
                seconds[command] = _seconds(site, [BIN / "fob-worker", *command.split()])
        figures |= {f"{name}, {count:,} workpieces (s)": value for name, value in seconds.items()}
        figures[f"lines status L over 1.3 empty commands and a find, {count:,} workpieces (ratio)"] = status / (
            1.3 * empty + find
        )
    return figures
