"""One large file through a station, beside `cp` and `sync`. Point --scratch at XFS or Btrfs to see reflinks."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.line import processes
from benchmarks.rivals.workload import wait_for
from fob_worker import control
from lib_worker.project import Project
from tests.support import Site, conveyor, intake


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    size, rounds = (8, 1) if quick else (1024, 3)
    site = Site(scratch / "site")
    site.steps('@define_step(slug="look")\ndef look(workpiece): return (workpiece.path / "scan").stat().st_size')
    site.station("L0", intake())
    site.station("L1", conveyor("L0/output", "L1"), "look")
    folder = site.write("outside/pointer.json", {"workpiece_id": "large"}).parent
    with (folder / "scan").open("wb") as file:
        for _ in range(size):
            file.write(os.urandom(1 << 20))
    site.path("L0/output").mkdir(parents=True)
    ours, theirs = [], []
    daemon = site.start()
    try:
        for turn in range(rounds):
            os.sync()
            began = time.perf_counter()
            subprocess.run(["sh", "-c", "cp --reflink=never scan ../copy && sync"], cwd=folder, check=True)
            theirs.append(time.perf_counter() - began)
            (site.root / "copy").unlink()
            folder.rename(site.path(f"L0/output/{turn}"))
            os.sync()
            began = time.perf_counter()
            control.ask(Project(site.root), None, "run_station", code="L1", given={})
            wait_for(site.path(f"L1/output/{turn}").exists)
            ours.append(time.perf_counter() - began)
            site.path(f"L1/done/{turn}").rename(folder)
            site.path(f"L1/output/{turn}/scan").unlink()
        peak = max(_peak_megabytes(process.pid) for process in processes(daemon))
    finally:
        daemon.stop()
    return {
        f"{size} MB through a station (s)": median(ours),
        "cp and sync (s)": median(theirs),
        "station / cp and sync": median(a / b for a, b in zip(ours, theirs, strict=True)),
        "peak of the largest process (MB)": peak,
    }


def _peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
