"""Flows: how well stages overlap, what an item costs beside a DBOS step, and what a blob costs in memory.

Each figure is taken at a station, by a step before the flow and one after, so the journal and its checkpoints count.
"""

import statistics
from pathlib import Path
from typing import Any

from benchmarks import backend_line
from tests.support import Site

SCRIPTS = {
    "sleep.py": "import time\ndef main(input): time.sleep(input)",
    "echo.py": "def main(input): return input",
    "numbers.py": "def main(input): return list(range(input))",
    "total.py": "def main(input): return sum(entry['output'] for entry in input)",
}
DBOS = """
@DBOS.step()
def echo(number):
    return number

@DBOS.workflow()
def work(count):
    assert sum(echo(number) for number in range(count)) == sum(range(count))
"""


def _at_station(root: Path, flow: dict[str, Any], rows: int = 0) -> dict[str, Any]:
    """Run a flow on one workpiece, which holds rows.csv."""
    table = "id,text\n" + "".join(f"{number},{'x' * 500}\n" for number in range(rows))
    site = Site(root)
    for name, content in {"flow.yaml": flow, "rows.csv": table, **SCRIPTS}.items():
        site.write(name, content)
    return backend_line.run(site, {"slug": "lib-worker:flow", "config": {"file": "flow.yaml"}}, files=("rows.csv",))


def _fan_out(root: Path, count: int) -> float:
    stages = {
        "numbers": {"job": {"script": "numbers.py", "input": count}},
        "echo": {"each": "${stages.numbers.output}", "job": {"script": "echo.py", "input": "${item}"}},
        "total": {"job": {"script": "total.py", "input": "${stages.echo.output}"}},
    }
    figures = _at_station(root, {"stages": stages, "output": "${stages.total.output}"})
    assert figures["outputs"]["lib-worker:flow"] == sum(range(count))
    return count / float(figures["seconds"])


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    sleep, items, rows, rounds = (0.05, 100, 100, 1) if quick else (1, 10_000, 10_000, 3)
    eight = {"stages": {f"s{n}": {"job": {"script": "sleep.py", "input": sleep}} for n in range(8)}}
    overlapped, ours, theirs = [], [], []
    for turn in range(rounds):
        overlapped.append(_at_station(scratch / f"eight-{turn}", eight)["seconds"])
        ours.append(_fan_out(scratch / f"fan-out-{turn}", items))
        # A fifth, or it would take minutes.
        theirs.append(backend_line.dbos_rate(DBOS, scratch / f"dbos-{turn}.db", items // 5))
    figures = {
        f"eight independent {sleep:g} s stages (s)": statistics.median(overlapped),
        f"journaled fan-out over {items:,} items (items/s)": statistics.median(ours),
        f"DBOS steps on SQLite, {items // 5:,} in one workflow (steps/s)": statistics.median(theirs),
        "fan-out against DBOS (times)": backend_line.ratio(ours, theirs),
    }
    blob = {"stages": {"rows": {"each": {"blob": "rows.csv"}, "job": {"script": "echo.py", "input": "${item.id}"}}}}
    for count in rows, 10 * rows:
        peak = _at_station(scratch / f"blob-{count}", blob, count)["megabytes"]
        figures[f"runner's peak memory over a blob of {count:,} rows (MB)"] = peak
    return figures
