"""What it costs to take in one document, with a short intake registry and with a long one."""

import hashlib
import json
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path

from lib_worker.bins import ledger, listing, names

ROUNDS = 3
STEP = {"slug": "lib-worker:intake_files", "config": {"source_dir": "inbox", "settle_seconds": 0}}


class Head:
    """A project whose only station takes files in, and has taken `known` before."""

    def __init__(self, root: Path, known: int) -> None:
        self._root = root
        self._station = root / "temp/stations/R0"
        for folder in root / ".orchestrator/stations", root / "inbox", self._station:
            folder.mkdir(parents=True)
        (root / ".orchestrator/stations/R0.json").write_text(
            json.dumps({"short_code": "R0", "line": "R", "steps": [STEP]})
        )
        with (self._station / names.REGISTRY).open("wb") as registry:
            for number in range(known):
                key = "sha256:" + hashlib.sha256(b"%d" % number).hexdigest()
                fields = {"uid": uuid.uuid4().hex, "ts": "2026-01-01T00:00:00.000Z", "wr": str(uuid.uuid4())}
                registry.write(ledger.line(registry.name, key, workpiece_id=f"old-{number}", **fields)[2])
        self._taken = 0

    def take(self, count: int) -> float:
        """Seconds for `lines run` to take in `count` new files, from its start to its exit."""
        for number in range(self._taken, self._taken + count):
            (self._root / f"inbox/new-{number}.txt").write_text(f"document {number}")
        command = [str(Path(sys.executable).with_name("fob-worker")), "lines", "run", "R"]
        began = time.perf_counter()
        subprocess.run(command, cwd=self._root, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        self._taken += count
        if (found := len(list(listing.visible(f"{self._station}/output")))) != self._taken:
            raise RuntimeError(f"{self._taken} documents went in, and {found} came out")
        return seconds


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    short, long, batch = (100, 5000, 10) if quick else (1000, 200_000, 1000)
    heads = {known: Head(scratch / f"registry-{known}", known) for known in (short, long)}
    # A registry that fob wrote has its index already; this one was written from outside, so the first run builds it.
    heads[short].take(1)
    results = {f"first run, indexing {long:,} lines (s)": heads[long].take(1)}
    for label, count in ("a run of one document", 1), (f"a document in a run of {batch:,}", batch):
        rounds = [{known: head.take(count) / count for known, head in heads.items()} for _ in range(ROUNDS)]
        for known in heads:
            results[f"{label}, {known:,} known (ms)"] = 1000 * statistics.median(each[known] for each in rounds)
        results[f"{label}, long / short registry"] = statistics.median(each[long] / each[short] for each in rounds)
    return results
