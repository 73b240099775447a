"""The project that is tortured: its stations, and the documents that it is fed."""

import os
from pathlib import Path

from tests.support import Site, conveyor, intake
from tests.torture.line.papers import content

KINDS = ("plain", "bad", "junk", "flaky", "slow", "split", "bundle", "flow", "pipeline", "workflow")
BACKENDS = ("FLOW", "PIPELINE", "WORKFLOW")


class Plant(Site):
    """`outside` is on another filesystem where there is an image. It holds the archive and the list of calls."""

    def __init__(self, root, outside):
        super().__init__(root)
        self.archive, self.calls, self.log = outside / "archive", outside / "calls", outside / "daemon.log"
        self.env["TORTURE_CALLS"] = str(self.calls)
        self.calls.touch()
        self.fed = []
        for name in "papers.py", "steps.py", "flow.yaml":
            self.write(f"src/steps/{name}", Path(__file__).with_name("line").joinpath(name).read_bytes())
        flow = {"slug": "lib-worker:flow", "config": {"file": "src/steps/flow.yaml"}}
        shelve = {"source_bin": "LAST/output/shelf", "target_dir": str(self.archive)}
        self._watched("IN", [], intake(save_as="doc.txt"))
        self._watched("SORT", ["IN/output"], "stamp", "sort", concurrency=2, retry={"attempts": 2, "base_seconds": 0})
        self._watched("PART", ["SORT/output/parts"], "stamp")
        self._watched("GATHER", ["PART/output"], "gather", gather={"by": "parent"})
        for code, step in zip(BACKENDS, (flow, "pipeline", "workflow"), strict=True):
            self._watched(code, [f"SORT/output/{code.lower()}"], "stamp", step)
        self._watched("LAST", [f"{code}/output" for code in ("SORT", "GATHER", *BACKENDS)], "stamp", "finish")
        self._watched("SHELF", [], {"slug": "lib-worker:archive", "config": shelve})
        for path in self.root.parent, self.root, *self.root.rglob("*"):
            _sync(path)

    def _watched(self, code, sources, *steps, **fields):
        moves = [conveyor(source, code)["config"] for source in sources]
        first = [{"slug": "lib-worker:move_files", "config": {"moves": moves}}] if moves else []
        self.station(code, *first, *steps, watch_enabled=True, **fields)

    def feed(self, kind, clash=False):
        """As a careful writer would, so that a power cut cannot take the document before fob has it."""
        token = f"{len(self.fed)}.{kind}"
        draft = self.root / "inbox/.draft"
        draft.write_bytes(content(token))
        _sync(draft)
        # The stem is the id, so every `scan` has to find a name of its own in each bin.
        draft.rename(draft.with_name(f"scan.{len(self.fed)}" if clash else f"{token}.txt"))
        _sync(draft.parent)
        self.fed.append(token)


def _sync(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
