"""Intake, runs, failures, retries, moves by hand, pruning and crashes, in any order, against a model of the bins."""

import shutil
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fob_worker.actions.clearing import prune
from fob_worker.actions.retrying import retry
from lib_worker.bins.disk import place
from lib_worker.bins.recovery import finish_commits
from lib_worker.running.line_run import run_line
from tests.core import forked
from tests.support import Site, conveyor, intake

STEPS = """
@define_step(slug="work")
def work(workpiece, ctx):
    text = (workpiece.path / "doc.txt").read_text()
    (workpiece.path / "passed").write_text(ctx.station)
    if "slow" in text and not (ctx.state_dir / "waited").exists():
        (ctx.state_dir / "waited").touch()
        raise Wait(seconds=0)
    if "frail" in text and ctx.station == "L1" and Path("outage").exists():
        raise ConnectionError("outage")
"""
LIVE = ("L0/output", "L1/input", "L1/failed", "L1/output", "L2/input", "L2/output")
BY_HAND = (("L1/failed", "L1/input"), ("L1/output", "L2/input"), ("L2/output", "L2/input"), ("L2/output", "collected"))
POINTS = ("apply.move", "commit.applied", "commit.manifest", "commit.staged", "commit.reported", "conveyor.move")
POINTS += ("stage.copying", "stage.steps_done", "apply.source_aside", "apply.append", "recovery.put_back")
documents = st.tuples(st.sampled_from("ab"), st.sampled_from(["plain", "frail", "slow", "frail slow"]))
OPERATIONS = {
    "recover": finish_commits,
    "run": partial(run_line, line="L", given={}),
    "retry": partial(retry, filters={"line": "L"}, by="test"),
    "prune": partial(prune, days=0),
}


def perform(site, operation, fault=""):
    """Whether it came to its end."""
    return forked.perform(site, OPERATIONS[operation], fault)


class Bins(RuleBasedStateMachine):
    """No rule has a precondition: where a crash leaves things depends on timing, and what is drawn must not."""

    def __init__(self):
        super().__init__()
        self.site = site = Site(tempfile.mkdtemp(prefix="fob-machine-"))
        site.steps(STEPS)
        site.station("L0", intake(save_as="doc.txt"))
        for code, source in ("L1", "L0/output"), ("L2", "L1/output"):
            site.station(code, conveyor(source, code), "work")
        site.write("outage", "")
        self.passes = {}
        """By each document's text, how often L2 is to publish it."""
        self.collected = []
        self.crashed = self.pruned = False

    def texts(self, address):
        return [self.site.path(f"{address}/{name}/doc.txt").read_text() for name in self.site.bin(address)]

    def completions(self, folder):
        return Counter(event["station"] for event in self.site.events(folder) if event["event"] == "station_complete")

    @initialize(first=st.lists(documents, min_size=2, max_size=3))
    def begin(self, first):
        for document in first:
            self.drop(document)

    @rule(document=documents)
    def drop(self, document):
        id, kind = document
        self.site.drop(f"{id}.{len(self.passes)}", text := f"{len(self.passes)} {kind}")
        self.passes[text] = 1

    @rule()
    def run(self):
        outage, failed = (self.site.root / "outage").exists(), set(self.texts("L1/failed"))
        crashed, self.crashed = self.crashed, not perform(self.site, "run")
        assert not any(self.site.root.glob("inbox/*"))
        assert {address for address in LIVE if self.site.bin(address)} <= {"L1/failed", "L2/output"}
        assert all("frail" in text for text in self.texts("L1/failed"))
        assert crashed or outage or set(self.texts("L1/failed")) == failed
        for name, text in zip(self.site.bin("L2/output"), self.texts("L2/output"), strict=True):
            assert self.completions(f"L2/output/{name}") == {"L1": 1, "L2": self.passes[text]}
            assert self.pruned or self.texts("L2/done").count(text) == self.passes[text]

    @rule(
        operation=st.sampled_from(["run", "run", "run", "retry", "prune", "recover"]),
        point=st.sampled_from(POINTS),
        time=st.integers(1, 6),
    )
    def crash_in(self, operation, point, time):
        self.pruned |= operation == "prune"
        self.crashed = not perform(self.site, operation, f"{point}:{time if operation == 'run' else 1}")

    @rule(mended=st.booleans())
    def retry(self, mended):
        (self.site.root / "outage").unlink(missing_ok=True) if mended else self.site.write("outage", "")
        self.crashed = not perform(self.site, "retry")
        assert self.site.bin("L1/failed") == []

    @rule()
    def prune(self):
        self.crashed, self.pruned = not perform(self.site, "prune"), True
        assert not set(self.texts("L1/done")) & set(self.texts("L2/output"))

    @rule(choice=st.integers(0, 11))
    def move_by_hand(self, choice):
        """Also between a crash and its recovery."""
        moves = [(source, name, target) for source, target in BY_HAND for name in self.site.bin(source)]
        if not moves:
            return
        source, name, target = moves[choice % len(moves)]
        folder = self.site.path(f"{source}/{name}")
        text = (folder / "doc.txt").read_text()
        if target == "collected":
            self.collected.append(text)
            shutil.rmtree(folder)
        else:
            self.passes[text] += source == "L2/output"
            self.site.path(target).mkdir(parents=True, exist_ok=True)
            place(str(folder), str(self.site.path(f"{target}/{name}")))

    @invariant()
    def nothing_partial_is_visible(self):
        for code in "L1", "L2":
            for name in self.site.bin(f"{code}/output"):
                assert self.site.path(f"{code}/output/{name}/passed").read_text() == code
                assert self.site.events(f"{code}/output/{name}")[-1]["event"] == "station_complete"
        for name in self.site.bin("L1/failed"):
            assert self.site.events(f"L1/failed/{name}")[-1]["event"] in ("station_failed", "workpiece_retried")

    @invariant()
    def receipts_are_what_came_in(self):
        assert len(set(self.texts("L1/done"))) == len(self.texts("L1/done"))
        for name in self.site.bin("L1/done"):
            files = {path.name for path in self.site.path(f"L1/done/{name}").iterdir()}
            assert files == {"doc.txt", "pointer.json", "log.jsonl"} and not self.completions(f"L1/done/{name}")

    @precondition(lambda self: not self.crashed)
    @invariant()
    def each_is_at_one_place(self):
        found = [text for address in LIVE for text in self.texts(address)] + self.collected
        found += [path.read_text() for path in Path(self.site.root, "inbox").iterdir()]
        assert sorted(found) == sorted(self.passes)
        assert forked.findings(self.site) == []

    def teardown(self):
        try:
            self.run()
            self.each_is_at_one_place()
        finally:
            shutil.rmtree(self.site.root)


TestBins = Bins.TestCase
TestBins.settings = settings(
    max_examples=15,
    stateful_step_count=14,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # threads make a replay differ, which shrinking cannot work with
)
