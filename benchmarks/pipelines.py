"""Pipelines: three durable hops beside a three-task huey pipeline with fsync, and what a long queue costs.

Each side has one process, and its items are queued before the clock starts. huey's tasks are taken and run in a plain
loop, which spares it its consumer's polling.
"""

import statistics
import time
from pathlib import Path

from huey import SqliteHuey

from benchmarks import backend_line
from lib_worker.pipeline import DirectLink, Item, Pipeline, Sink
from tests.support import Site

STEP = """
from lib_worker.pipeline import DirectLink, Sink, define_pipeline

@define_pipeline(slug="hops")
def hops(pipeline, workpiece, config):
    a, b, c = map(pipeline.queue, "abc")
    for link in DirectLink(a, b), DirectLink(b, c), Sink(c):
        link.on_data(lambda item: None)
    pipeline.seed(a, ({"number": number} for number in range(config["count"])))
"""


def _on_its_own(folder: Path, queued: int, count: int) -> float:
    """Items a second, until `count` of the `queued` ones are through. One that is partway counts by its hops."""
    with Pipeline(folder) as pipeline:
        a, b, c = map(pipeline.queue, "abc")

        def arrive(item: Item) -> None:
            if item.payload["number"] == count - 1:
                for link in pipeline.links:
                    link.stop()

        DirectLink(a, b).on_data(lambda item: None)
        DirectLink(b, c).on_data(lambda item: None)
        sink = Sink(c).on_data(arrive)
        a.push_many({"number": number} for number in range(queued))
        began = time.monotonic()
        counts = pipeline.drain()
        seconds = time.monotonic() - began
    assert counts[sink.name()]["done"] == count
    return sum(each["done"] for each in counts.values()) / 3 / seconds


def _at_station(root: Path, count: int) -> float:
    """Seeding is on the clock here."""
    site = Site(root)
    site.steps(STEP)
    figures = backend_line.run(site, {"slug": "hops", "config": {"count": count}})
    assert figures["outputs"]["hops"]["c->(sink)"]["done"] == count
    return count / float(figures["seconds"])


def _huey(database: Path, count: int) -> float:
    huey = SqliteHuey("hops", filename=str(database), results=False, fsync=True)
    arrived: list[dict[str, int]] = []
    first, second = (huey.task(name=name)(lambda payload: None) for name in ("first", "second"))
    third = huey.task(name="third")(lambda payload: arrived.append(payload))
    for number in range(count):
        payload = {"number": number}
        huey.enqueue(first.s(payload).then(second, payload).then(third, payload))
    began = time.monotonic()
    while task := huey.dequeue():
        huey.execute(task)
    seconds = time.monotonic() - began
    huey.storage.close()
    assert len(arrived) == count
    return count / seconds


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    items, many, rounds = (100, 10_000, 1) if quick else (10_000, 1_000_000, 3)
    ours, stationed, theirs, behind = [], [], [], []
    for turn in range(rounds):
        ours.append(_on_its_own(scratch / f"few-{turn}", items, items))
        theirs.append(_huey(scratch / f"huey-{turn}.db", items // 5))  # a fifth, to keep the run short
        stationed.append(_at_station(scratch / f"station-{turn}", items))
        behind.append(_on_its_own(scratch / f"many-{turn}", many, items))
    return {
        f"three hops, {items:,} queued (items/s)": statistics.median(ours),
        f"three hops at a station, {items:,} queued (items/s)": statistics.median(stationed),
        f"huey with fsync, three tasks, {items // 5:,} queued (items/s)": statistics.median(theirs),
        "three hops against huey (times)": backend_line.ratio(ours, theirs),
        "three hops at a station against huey (times)": backend_line.ratio(stationed, theirs),
        f"three hops, {many:,} queued (items/s)": statistics.median(behind),
        f"{many:,} queued against {items:,} (times)": backend_line.ratio(behind, ours),
    }
