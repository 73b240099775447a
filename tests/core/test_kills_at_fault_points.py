"""The worker is killed at each file operation of a commit and of recovery, and the guarantees hold each time."""

import json
import shutil
from collections import Counter

import pytest

from tests.core import forked
from tests.support import Site, conveyor, intake

STEPS = """
@define_step(slug="sort")
def sort(workpiece, ctx):
    text = (workpiece.path / "doc.txt").read_text()
    with open("calls", "a") as calls:
        print(text, file=calls)
    (workpiece.path / "doc.txt").write_text("changed by the step")
    workpiece.write_json("seen.json", text)
    if ctx.claim(text):
        raise AssertionError("a claim outlived a kill")
    if text == "bad":
        raise ValueError("no good")
    if text == "junk":
        raise Dismiss("junk")
    if text == "odd":
        workpiece.route("odd")
    if text == "slow" and not (ctx.state_dir / "waited").exists():
        (ctx.state_dir / "waited").touch()
        raise Wait(seconds=0)
    if text == "two":
        for half in "ab":
            ctx.create_workpiece(f"half-{half}", files={"seen.json": json.dumps(half)})
"""
DOCUMENTS = {"good": "good", "bad": "bad", "junk": "junk", "odd": "odd", "slow": "slow", "two": "two", "zcopy": "good"}


def build(root):
    site = Site(root)
    site.steps(STEPS)
    site.station("L0", intake(save_as="doc.txt"))
    site.station("L1", conveyor("L0/output", "L1"), "sort")
    for name, text in DOCUMENTS.items():
        site.drop(f"{name}.txt", text)
    # An older receipt and an older output of the same name, which recovery must not mistake for the new ones.
    for bin in "done", "output":
        site.write(f"temp/stations/L1/{bin}/good/pointer.json", {"workpiece_id": "good", "uid": "older"})
        site.write(f"temp/stations/L1/{bin}/good/seen.json", '"older"')
    return site


def check_nothing_partial(site):
    for pointer in site.path("L1/output").rglob("pointer.json"):
        assert json.loads(pointer.with_name("seen.json").read_text())
    for name in site.bin("L1/failed"):
        assert site.read(f"L1/failed/{name}/error.json")["message"] == "no good"


def check_guarantees(site):
    assert site.bin("L1/output") == ["good", "good~2", "half-a", "half-b", "slow"]
    assert [site.read(f"L1/output/{name}/seen.json") for name in ("good", "good~2")] == ["older", "good"]
    assert site.bin("L1/output/odd") == ["odd"]
    assert (site.bin("L1/failed"), site.bin("L1/dismissed")) == (["bad"], ["junk"])
    assert site.bin("L1/done") == ["good", "good~2", "odd", "slow", "two"]
    for name in "good~2", "odd", "slow", "two":
        receipt = site.path(f"L1/done/{name}")
        assert sorted(file.name for file in receipt.iterdir()) == ["doc.txt", "log.jsonl", "pointer.json"]
        assert (receipt / "doc.txt").read_text() == name.removesuffix("~2")
        assert [event["event"] for event in site.events(f"L1/done/{name}")] == ["workpiece_created"]
    assert site.path("L1/failed/bad/doc.txt").read_text() == "bad"
    assert site.path("L0/duplicates/zcopy/doc.txt").read_text() == "good"
    for empty in site.root / "inbox", *map(site.path, ("L0/output", "L1/input", "L1/doing", "L1/.staging")):
        assert list(empty.iterdir()) == []
    assert len(site.path("L0/intake-registry.jsonl").read_text().splitlines()) == 6
    assert (forked.recorded(site, "L0"), forked.recorded(site, "L1")) == ((6, 0), (4, 1))


def test_a_kill_at_any_point_of_a_commit_loses_and_doubles_nothing(tmp_path):
    forked.run(clean := build(tmp_path / "clean"), trace=tmp_path / "trace")
    check_guarantees(clean)
    killed_at = set()
    for number, fault in enumerate(forked.faults_in(tmp_path / "trace")):
        site = build(tmp_path / str(number))
        if forked.run(site, fault=fault) is None:
            killed_at.add(fault.partition(":")[0])
        check_nothing_partial(site)
        published = {"good" if name == "good~2" else name for name in site.bin("L1/done") if name != "good"}
        calls = site.root / "calls"
        before = Counter(calls.read_text().split()) if calls.exists() else Counter()
        forked.complete(site)
        check_guarantees(site)
        assert not published & set(Counter(calls.read_text().split()) - before), fault
        shutil.rmtree(site.root)
    assert killed_at >= {"commit.staged", "commit.manifest", "apply.move", "apply.source_aside", "commit.reported"}


@pytest.mark.parametrize("first", ["commit.manifest:1", "apply.move:9", "stage.copied:2", "apply.move:14"])
def test_a_kill_during_recovery_is_recovered_from(tmp_path, first):
    crashed = build(tmp_path / "crashed")
    assert forked.run(crashed, fault=first) is None

    def copy(name):
        shutil.copytree(crashed.root, tmp_path / name)
        return Site(tmp_path / name)

    forked.run(copy("traced"), trace=tmp_path / "trace")
    recovery = (tmp_path / "trace").read_text().partition("recovery.finished")[0]
    (tmp_path / "trace").write_text(recovery + "recovery.finished")
    for number, fault in enumerate(forked.faults_in(tmp_path / "trace")):
        site = copy(str(number))
        assert forked.run(site, fault=fault) is None
        forked.complete(site)
        # A copy's inbox files are not the ones that were taken, so they are kept, as duplicates.
        check_guarantees(site)


def test_recovery_tells_a_newcomer_from_the_input_that_was_committed(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): workpiece.write_json("worked.json", True)')
    site.station("L1", "work")
    site.write("temp/stations/L1/input/X/pointer.json", {"workpiece_id": "X", "uid": "first"})
    assert forked.run(site, fault="apply.move:2") is None
    site.write("temp/stations/L1/input/X/pointer.json", {"workpiece_id": "X", "uid": "second"})
    forked.complete(site)
    assert [site.read(f"L1/output/{name}/pointer.json")["uid"] for name in site.bin("L1/output")] == ["first", "second"]
    assert site.bin("L1/done") == ["X", "X~2"]


@pytest.mark.parametrize("fault", ["intake.staging:2", "stage.steps_done:2", "apply.move:9"])
def test_the_command_recovers_and_its_records_add_up(tmp_path, fault):
    site = build(tmp_path)
    site.run(env={"FOB_FAULT": fault}, code=-9)
    site.run()
    site.audit()
    assert site.bin("L1/output") == ["good", "good~2", "half-a", "half-b", "slow"]
    records = json.loads(site.orc("work-records", "list", "--json").stdout)
    assert {record["status"] for record in records} == {"completed", "failed"}
    assert sum(record["done_count"] for record in records if record["station"] == "L1") == 4
