"""Workflows: three actions a workpiece beside three-step DBOS workflows on SQLite, and what waiting ones cost.

Both sides run one workflow at a time, and then eight. DBOS's are called directly, which spares them its queue.
"""

import statistics
import time
from pathlib import Path

from benchmarks import backend_line
from benchmarks.line import processes
from tests.support import Site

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
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(%d) as pool:
        assert list(pool.map(lambda _: three(), range(count))) == [3] * count
"""


def _three_actions(root: Path, count: int, at_once: int) -> float:
    site = Site(root)
    site.steps(STEP)
    figures = backend_line.run(site, "three", count, concurrency=at_once)
    assert len(site.bin("L1/output")) == count
    return count / float(figures["seconds"])


def _while_waiting(root: Path, count: int, seconds: float) -> dict[str, float]:
    """What a daemon spends while `count` workflows wait."""
    site = Site(root)
    site.steps(STEP)
    backend_line.run(site, "waits", count)
    assert len(site.bin("L1/input")) == count
    daemon = site.start()
    try:
        time.sleep(seconds)  # for its first look at the bins
        running = processes(daemon)
        before = sum(sum(each.cpu_times()[:2]) for each in running)
        time.sleep(seconds)
        spent = sum(sum(each.cpu_times()[:2]) for each in running) - before
        return {
            f"workpieces on a runner while {count:,} workflows wait (count)": len(site.bin("L1/doing")),
            f"the worker's processes while {count:,} workflows wait (count)": len(running),
            f"their CPU while {count:,} workflows wait (% of a core)": 100 * spent / seconds,
        }
    finally:
        daemon.stop()


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    count, rounds, seconds = (20, 1, 0.5) if quick else (1000, 3, 5)
    figures = {}
    for at_once in 1, 8:
        ours, theirs = [], []
        for turn in range(rounds):
            ours.append(_three_actions(scratch / f"three-{at_once}-{turn}", count, at_once))
            theirs.append(backend_line.dbos_rate(DBOS % at_once, scratch / f"dbos-{at_once}-{turn}.db", count // 2))
        figures |= {
            f"{at_once} at once, three-action workflows, {count:,} (workflows/s)": statistics.median(ours),
            f"{at_once} at once, three-step DBOS workflows, {count // 2:,} (workflows/s)": statistics.median(theirs),
            f"{at_once} at once, against DBOS (times)": backend_line.ratio(ours, theirs),
        }
    return figures | _while_waiting(scratch / "waiting", count, seconds)
