"""Lines unlike the invoice line, through `lines run`, each at one size and at ten times that."""

import time
from collections.abc import Callable
from pathlib import Path

from tests.support import Site, conveyor

STEPS = """
@define_step(slug="seed")
def seed(ctx, config):
    files = {f"page-{page}.txt": "x" * 2000 for page in range(config["files"])}
    ctx.create_workpieces({"id": str(number), "files": files} for number in range(config["count"]))

@define_step(slug="plain")
def plain(workpiece):
    return {"seen": workpiece.id}

@define_step(slug="async")
async def awaited(workpiece):
    return {"seen": workpiece.id}

@define_step(slug="fail")
def fail(workpiece):
    raise ValueError("no")

@define_step(slug="wait")
def wait(workpiece):
    raise Wait()

@define_step(slug="claim")
def claim(workpiece, ctx):
    ctx.claim(workpiece.id)

@define_step(slug="split")
def split(workpiece, ctx, config):
    ctx.create_workpieces({"id": f"row-{row}", "files": {"row.json": "{}"}} for row in range(config["count"]))

@define_step(slug="gather")
def gather(workpieces, ctx):
    ctx.create_workpiece("summary", files={"count": str(len(workpieces))})
"""


def _line(site: Site, count: int, *stations: dict[str, object] | str, files: int = 1, **last: object) -> None:
    site.steps(STEPS)
    site.station("L0", {"slug": "seed", "config": {"count": count, "files": files}})
    for place, step in enumerate(stations, 1):
        fields = last if place == len(stations) else {}
        site.station(f"L{place}", conveyor(f"L{place - 1}/output", f"L{place}"), step, **fields)


SHAPES: dict[str, Callable[[Site, int], None]] = {
    "plain step": lambda site, count: _line(site, count, "plain"),
    "async step": lambda site, count: _line(site, count, "async"),
    "concurrency 4": lambda site, count: _line(site, count, "plain", concurrency=4),
    "failing step": lambda site, count: _line(site, count, "fail"),
    "waiting step": lambda site, count: _line(site, count, "wait"),
    "claim": lambda site, count: _line(site, count, "claim"),
    "20 stations, each pass": lambda site, count: _line(site, count // 20, *["plain"] * 20),
    "100 files a workpiece, each file": lambda site, count: _line(site, max(count // 100, 1), "plain", files=100),
    "split and gather, each row": lambda site, count: _line(
        site, 1, {"slug": "split", "config": {"count": count}}, "gather", gather={"by": "parent"}
    ),
}


def _seconds(root: Path, shape: Callable[[Site, int], None], count: int) -> float:
    site = Site(root)
    shape(site, count)
    began = time.perf_counter()
    site.run()
    seconds = time.perf_counter() - began
    site.audit()
    return seconds


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    start_up = _seconds(scratch / "empty", SHAPES["plain step"], 1)
    figures = {"`lines run` with one workpiece (s)": start_up}
    for number, (name, shape) in enumerate(SHAPES.items()):
        for count in [20] if quick else [1000, 10_000]:
            seconds = _seconds(scratch / f"{number}-{count}", shape, count)
            figures[f"{name}, {count:,} (ms each)"] = 1000 * (seconds - start_up) / count
    return figures
