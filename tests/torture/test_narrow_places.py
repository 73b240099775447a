"""Faults that must fall at one exact moment, or one after another, to do harm. Random ones would seldom find them."""

import pytest

from lib_worker.bins import disk, ledger
from tests.core import forked
from tests.torture.volume import KEEP_JOURNAL

WORK = '@define_step(slug="work")\ndef work(workpiece): workpiece.write_json("worked.json", True)'
GATHERS = '@define_step(slug="work")\ndef work(workpieces, ctx): ctx.create_workpiece("X")'
WAITS = """
@define_step(slug="work")
def work(workpiece, ctx):
    if not (ctx.state_dir / "waited").exists():
        (ctx.state_dir / "waited").touch()
        raise Wait(seconds=0)
    return "mine"
"""


def station_with(site, steps, *names):
    site.steps(steps)
    site.station("L1", "work")
    for name in names:
        site.write(f"temp/stations/L1/input/{name}/pointer.json", {"workpiece_id": name, "uid": name})


@pytest.mark.parametrize("volume", ["ext4", "xfs"], indirect=True)
def test_the_power_fails_during_recovery_from_a_manifest_that_was_never_synced(volume, mounted):
    station_with(mounted, WORK, "X")
    disk.sync_trees([str(mounted.root)])
    assert forked.run(mounted, fault="commit.manifest_written") is None
    assert forked.run(mounted, fault="apply.move:2") is None
    volume.cut_power(KEEP_JOURNAL)
    volume.power_on()
    forked.complete(mounted)
    assert mounted.bin("L1/output") == mounted.bin("L1/done") == ["X"]


@pytest.mark.parametrize("fault", ["commit.applied", "commit.reported"])
def test_an_output_that_is_moved_back_to_input_before_recovery_is_worked_on_again(site, fault):
    station_with(site, WORK, "X")
    assert forked.run(site, fault=fault) is None
    site.path("L1/output/X").rename(site.path("L1/input/X"))
    forked.complete(site)
    assert (site.bin("L1/output"), site.bin("L1/done")) == (["X"], ["X", "X~2"])


@pytest.mark.parametrize("steps", [WORK, GATHERS], ids=["alone", "gathered"])
@pytest.mark.parametrize("target", ["L1/failed/X", "L1/input/renamed", "L2/input/X"])
def test_an_input_that_is_moved_to_another_bin_before_recovery_is_not_doubled(site, steps, target):
    station_with(site, steps, "X")
    assert forked.run(site, fault="commit.manifest") is None
    site.path(target).parent.mkdir(parents=True, exist_ok=True)
    site.path("L1/input/X").rename(site.path(target))
    forked.complete(site)
    assert (site.bin("L1/output"), site.bin("L1/done"), site.path(target).exists()) == (["X"], ["X"], False)


def test_a_receipt_that_is_deleted_before_recovery_does_not_take_its_workpiece_along(site):
    station_with(site, WORK, "X")
    assert forked.run(site, fault="apply.move:2") is None
    disk.remove(site.path("L1/done/X"))
    forked.complete(site)
    assert site.bin("L1/output") == ["X"]


def test_recovery_does_not_take_a_commits_own_move_for_one_by_hand(site):
    station_with(site, '@define_step(slug="work")\ndef work(workpieces): raise Dismiss("stale")', "X", "Y")
    assert forked.run(site, fault="apply.move:3") is None
    assert site.bin("L1/dismissed") == ["X"]
    forked.complete(site)
    assert site.bin("L1/dismissed") == ["X", "Y"]


def test_a_runner_dies_just_after_handing_in_a_gathering(site):
    names = [f"m{number:02}" for number in range(60)]
    dies = """
        from lib_worker.running.runner import Runner

        @define_step(slug="work")
        def work(workpieces):
            Runner._tidy = lambda _: os._exit(1)  # what a runner does between its result and its word that it has ended
    """
    station_with(site, dies, *names)
    assert "its runner exited" in site.run(code=1).stderr
    assert site.bin("L1/output") == site.bin("L1/done") == names
    assert all(site.events(f"L1/output/{name}")[-1]["event"] == "station_complete" for name in names)


@pytest.mark.parametrize("harm", [b"", b'{"ts": "2027-', b"\0" * 300 + b'"}\n'])
def test_fobs_own_files_in_a_checkpointed_copy_are_not_trusted_after_a_crash(site, harm):
    station_with(site, WAITS, "X")
    site.write("temp/stations/L1/input/X/.outputs.json", {"earlier": 1})
    assert forked.run(site, fault="commit.staged:2") is None
    site.path("L1/doing/X/.outputs.json").write_bytes(harm)
    with site.path("L1/doing/X/log.jsonl").open("ab") as log:
        log.write(harm)
    forked.complete(site)
    assert site.read("L1/output/X/.outputs.json") == {"earlier": 1, "work": "mine"}
    events = [event["event"].removeprefix("station_") for event in site.events("L1/output/X")]
    assert events == ["started", "waiting", "resumed", "resumed", "complete"]


def test_a_checkpointed_copy_that_could_not_be_put_back_is_found_in_doing(site):
    station_with(site, WAITS, "X")
    site.steps(
        WAITS
        + """
@define_step(slug="strand")
def strand():
    if os.path.exists(kept := "temp/stations/L1/input/X/.progress/work"):
        os.rename(kept, "temp/stations/L1/doing/X")
        Path("stranded").touch()
"""
    )
    site.station("L1", "strand", "work")
    forked.complete(site)
    assert (site.root / "stranded").exists() and site.bin("L1/output") == ["X"]


def test_recovery_keeps_a_workpiece_that_someone_moved_into_doing(site):
    station_with(site, WORK, "X")
    for name in "X", "Y":
        site.write(f"temp/stations/L1/doing/{name}/pointer.json", {"workpiece_id": name, "uid": f"only-{name}"})
    assert "L1/.kept/stray-Y" in site.run().stderr
    assert [site.read(f"L1/.kept/stray-{name}/pointer.json")["uid"] for name in "XY"] == ["only-X", "only-Y"]
    assert site.bin("L1/output") == ["X"]


def test_a_ledger_line_that_follows_a_torn_one_is_added_once_however_often_it_is_applied(tmp_path):
    (path := tmp_path / "registry.jsonl").write_bytes(b'{"key": "to')
    for _ in range(2):
        ledger.append_at(str(path), 11, b'{"key": "new"}\n')
    assert list(ledger.records(path)) == [None, {"key": "new"}]
