"""Dask: how a CPU-bound step scales from one single-threaded Dask worker to two, and what the trip costs a workpiece.

A rate is taken from the times at which the steps end, without the first quarter, so start-up does not count. The
scheduler, the Dask workers and fob share this machine's cores.
"""

import statistics
from pathlib import Path

from tests.dask.rig import Cluster
from tests.support import Site

STEPS = """
    @define_step(slug="burn")
    def burn(workpiece, config):
        end = time.thread_time() + config["seconds"]
        while time.thread_time() < end:
            sum(range(1000))
        workpiece.write_json("ended.json", time.monotonic())
"""
CPU_SECONDS = 0.2


def _rate(root: Path, address: str | None, threads: int, count: int, seconds: float) -> float:
    """Workpieces a second. With an `address`, one more runner than threads, as docs/deploying.md advises."""
    site = Site(root)
    site.steps(STEPS)
    site.write(".orchestrator/worker.json", {"dask": address})
    fields = {"executor": "dask", "concurrency": threads + 1} if address else {"concurrency": threads}
    site.line({"slug": "burn", "config": {"seconds": seconds}}, **fields)
    for number in range(count):
        site.drop(f"{number}.txt", f"{number:2000}")
    site.run("--strict")
    ends = sorted(site.read(f"L1/output/{name}/ended.json") for name in site.bin("L1/output"))
    assert len(ends) == count
    warm = ends[count // 4 :]
    return (len(warm) - 1) / float(warm[-1] - warm[0])


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    count, empty, rounds = (10, 100, 1) if quick else (50, 500, 3)
    rates: dict[str, list[float]] = {"one": [], "two": [], "local": [], "empty": []}
    with Cluster(scratch / "one") as one, Cluster(scratch / "two") as two:
        for cluster, workers in (one, 1), (two, 2):
            cluster.start_scheduler()
            for _ in range(workers):
                cluster.start_worker()
        for turn in range(rounds):
            rates["one"].append(_rate(scratch / f"one-{turn}", one.address, 1, count, CPU_SECONDS))
            rates["two"].append(_rate(scratch / f"two-{turn}", two.address, 2, 2 * count, CPU_SECONDS))
            rates["local"].append(_rate(scratch / f"local-{turn}", None, 1, count // 2, CPU_SECONDS))
            rates["empty"].append(_rate(scratch / f"empty-{turn}", two.address, 2, empty, 0))
    return {
        "200 ms step, one local runner (workpieces/s)": statistics.median(rates["local"]),
        "200 ms step, one Dask worker (workpieces/s)": statistics.median(rates["one"]),
        "200 ms step, two Dask workers (workpieces/s)": statistics.median(rates["two"]),
        "two Dask workers against one (times)": statistics.median(
            b / a for a, b in zip(rates["one"], rates["two"], strict=True)
        ),
        "empty step, two Dask workers (workpieces/s)": statistics.median(rates["empty"]),
    }
