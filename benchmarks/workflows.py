"""Workflows: three actions a workpiece beside three-step DBOS workflows on SQLite, and what waiting ones cost.

Both sides run one workflow at a time. DBOS's are called directly, which spares them its queue.
"""

import statistics
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks import backend_line

STEP = """
from lib_worker.workflow import Action, Workflow, define_workflow

class Add(Action):
    def main(self):
        return self.argument + 1

class Await(Action):
    watch_seconds = 3600

    def main(self):
        return Action.IN_PROGRESS

    def watcher(self):
        return Action.IN_PROGRESS

@define_workflow(slug="three")
class Three(Workflow):
    def define(self):
        self.next(lambda: Add(0)).next(lambda number: Add(number)).next(lambda number: Add(number))

@define_workflow(slug="waits")
class Waits(Workflow):
    def define(self):
        self.next(lambda: Await())
"""
DBOS = """
@DBOS.step()
def add(number):
    return number + 1

@DBOS.workflow()
def three():
    return add(add(add(0)))

def work(count):
    assert all(three() == 3 for _ in range(count))
"""
FILES = {"src/steps/workflows.py": STEP}


def _held(root: Path, bin: str) -> int:
    return len(list(root.glob(f"temp/stations/B1/{bin}/[!.]*")))


def _three_actions(root: Path, count: int) -> float:
    figures = backend_line.run(root, {"slug": "three"}, FILES, count)
    assert _held(root, "output") == count
    return count / float(figures["seconds"])


def _while_waiting(root: Path, count: int, seconds: float) -> dict[str, float]:
    """What a daemon spends while `count` workflows wait."""
    backend_line.run(root, {"slug": "waits"}, FILES, count)
    assert _held(root, "input") == count
    log = root / "daemon.log"
    with log.open("w") as out:
        daemon = psutil.Popen([backend_line.WORKER, "start", "--port", "0"], cwd=root, stdout=out, stderr=out)
    try:
        while "worker ready" not in log.read_text():
            if daemon.poll() is not None:
                raise subprocess.SubprocessError(log.read_text())
            time.sleep(0.05)
        time.sleep(seconds)  # for its first look at the bins
        processes = [daemon, *daemon.children(recursive=True)]
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        time.sleep(seconds)
        spent = sum(sum(each.cpu_times()[:2]) for each in processes) - before
        return {
            f"workpieces on a runner while {count:,} workflows wait (count)": _held(root, "doing"),
            f"the worker's processes while {count:,} workflows wait (count)": len(processes),
            f"their CPU while {count:,} workflows wait (% of a core)": 100 * spent / seconds,
        }
    finally:
        daemon.terminate()
        daemon.wait()


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    count, rounds, seconds = (20, 1, 0.5) if quick else (1000, 3, 5)
    ours, theirs = [], []
    for turn in range(rounds):
        ours.append(_three_actions(scratch / f"three-{turn}", count))
        theirs.append(backend_line.dbos_rate(DBOS, scratch / f"dbos-{turn}.db", count // 2))
    return {
        f"three-action workflows, {count:,} workpieces (workflows/s)": statistics.median(ours),
        f"three-step DBOS workflows on SQLite, {count // 2:,} (workflows/s)": statistics.median(theirs),
        "workflows against DBOS (times)": statistics.median(a / b for a, b in zip(ours, theirs, strict=True)),
        **_while_waiting(scratch / "waiting", count, seconds),
    }
