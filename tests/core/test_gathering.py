import json
import math
import shutil
import tempfile
from pathlib import Path

import pytest

from fob_worker.actions.deciding import signal
from lib_worker.running import station_run
from lib_worker.running.line_run import run_line
from tests.core import forked
from tests.support import Site, conveyor, intake, until

PAY = """
@define_step(slug="pay")
def pay(workpieces, ctx):
    with open("keys", "a") as keys:
        print(ctx.idempotency_key, len(workpieces), file=keys)
    if Path("broken").exists():
        raise {"": RuntimeError, "fail": Fail}[Path("broken").read_text()]("the bank is closed")
    (workpieces[0].path / "scribble").touch()
    ctx.create_workpiece("payments", files={"ids.json": json.dumps([each.id for each in workpieces])})
"""
STATEMENT = """
@define_step(slug="split")
def split(workpiece, ctx):
    rows = workpiece.read_json("rows.json")
    files = ({"rows.json": json.dumps(row)} for row in rows)
    ctx.create_workpieces({"id": f"{workpiece.id}-{n}", "files": one} for n, one in enumerate(files))

@define_step(slug="book")
def book(workpiece):
    if (amount := workpiece.read_json("rows.json")) < 0 and not Path("mended").exists():
        raise Fail("negative")
    return amount

@define_step(slug="sum")
def total(workpieces, ctx):
    amount = sum(each.outputs.get("book", 0) + each.outputs.get("sum", 0) for each in workpieces)
    ctx.create_workpiece(workpieces.parent, files={"sum.json": json.dumps([amount, workpieces.missing])})
    return amount
"""


def members(root, count):
    site = Site(root)
    site.steps(PAY)
    site.station("L1", "pay")
    for number in range(count):
        site.write(f"temp/stations/L1/input/m{number}/pointer.json", {"workpiece_id": f"m{number}", "uid": str(number)})
    return site


def paid(site):
    return sorted(id for name in site.bin("L1/output") for id in site.read(f"L1/output/{name}/ids.json"))


def statement(site, **gather):
    site.steps(STATEMENT)
    site.station("L0", intake(save_as="rows.json"))
    site.station("L1", conveyor("L0/output", "L1"), "split")
    site.station("L2", conveyor("L1/output", "L2"), "book", concurrency=4)
    site.station("L3", conveyor("L2/output", "L3"), "sum", gather={"by": "parent", **gather}, watch_enabled=True)


def test_killed_at_every_fault_point_each_of_300_members_is_paid_once(tmp_path):
    forked.run(members(tmp_path / "clean", 300), trace=tmp_path / "trace")
    faults = forked.faults_in(tmp_path / "trace")
    # The 300 renames to `done` are alike, so of those the ends and the middle stand for all.
    moves = [fault for fault in faults if fault.startswith("apply.move")]
    for fault in set(faults) - set(moves[2:150]) - set(moves[151:-4]):
        site = members(tmp_path / "killed", 300)
        assert forked.run(site, fault=fault) is None
        forked.complete(site)
        assert paid(site) == sorted(f"m{number}" for number in range(300)), fault
        assert site.bin("L1/output") == ["payments"] and len(site.bin("L1/done")) == 300
        assert not list(site.path("L1/done").glob("*/scribble"))
        shutil.rmtree(site.root)


def test_after_a_kill_the_same_members_are_gathered_under_the_same_key(tmp_path):
    site = members(tmp_path, 3)
    assert forked.run(site, fault="gather.step_done") is None
    site.write("temp/stations/L1/input/late/pointer.json", "{}")
    forked.complete(site)
    first, again, late = (site.root / "keys").read_text().splitlines()
    assert first == again != late and paid(site) == ["late", "m0", "m1", "m2"]


def test_a_gathering_that_raises_fails_the_run_and_is_not_repeated_in_a_loop(site):
    members(site.root, 3).station("L1", "pay", watch_enabled=True)
    site.write("broken", "")
    assert "RuntimeError: the bank is closed" in site.run(code=1).stderr
    assert len((site.root / "keys").read_text().splitlines()) == 1
    assert site.bin("L1/input") == ["m0", "m1", "m2"]


@pytest.mark.parametrize(("how", "sizes"), [("", ["2", "2", "1"]), ("fail", ["2", "3"])])
def test_after_an_error_a_gathering_keeps_its_key_and_only_a_fail_lets_newcomers_in(site, how, sizes):
    members(site.root, 2).write("broken", how)
    site.write("temp/stations/L1/input/torn/pointer.json", "{")
    forked.run(site)
    (site.root / "broken").unlink()
    site.write("temp/stations/L1/input/late/pointer.json", "{}")
    forked.run(site)
    keys, counts = zip(*map(str.split, (site.root / "keys").read_text().splitlines()), strict=True)
    assert list(counts) == sizes and len(set(keys)) == 2 and paid(site) == ["late", "m0", "m1"]


def test_a_gathering_that_waits_holds_up_no_other_and_its_wait_outlasts_a_restart(site):
    members(site.root, 3).station("L1", "pay", gather={"by": "parent"})
    site.steps("""
        @define_step(slug="pay")
        def pay(workpieces, ctx):
            with open("calls", "a") as calls:
                print(id := workpieces[0].id, file=calls)
            if id != "m2" and not (asked := ctx.state_dir / "asked").exists():
                asked.touch()
                raise Wait(seconds=600 if id == "m0" else 0.01)
    """)
    for _ in range(2):
        assert forked.complete(site)["notes"][0].startswith("L1: 1 waiting")
    assert (site.root / "calls").read_text().split() == ["m0", "m1", "m2", "m1"]
    assert site.bin("L1/output") == ["m1", "m2"]


def test_each_gathering_counts_against_the_rate_limit(site):
    members(site.root, 3).station("L1", "pay", gather={"by": "parent"}, rate_limit="2/hour")
    assert "the rate limit 2/hour" in forked.complete(site)["notes"][0]
    assert paid(site) == ["m0", "m1"]


def test_members_go_on_themselves_when_nothing_is_created_and_a_damaged_one_fails_alone(site):
    members(site.root, 2).steps('@define_step(slug="pay")\ndef pay(workpieces): return len(workpieces)')
    site.write("temp/stations/L1/input/torn/pointer.json", "{")
    forked.run(site)
    assert site.bin("L1/output") == site.bin("L1/done") == ["m0", "m1"] and site.bin("L1/failed") == ["torn"]
    assert site.read("L1/output/m0/.outputs.json") == {"pay": 2}


def test_5000_rows_come_back_as_one_summary_once_the_failed_row_is_retried(site):
    statement(site)
    site.drop("s.json", [-1, *range(1, 5000)])
    site.run()
    assert site.bin("L3/output") == [] and len(site.bin("L3/input")) == 4999
    site.write("mended", "")
    site.path("L2/failed/s-0").rename(site.path("L2/input/s-0"))
    site.run()
    assert site.read("L3/output/s/sum.json") == [sum(range(5000)) - 1, []]
    assert "5000 gathered" in site.audit().stdout


def test_a_dismissed_sibling_does_not_hold_its_family_back(site):
    statement(site)
    site.drop("a.json", [1, -2, 3])
    site.drop("b.json", [5, 6])
    forked.complete(site)
    assert site.bin("L3/output") == ["b"]
    site.start()
    site.fob("workpieces", "dismiss", "a-1", "--note", "not ours", "--yes")
    until(lambda: site.bin("L3/output") == ["a", "b"])
    assert site.read("L3/output/a/sum.json") == [4, []]


def test_at_the_time_out_a_family_goes_without_the_rest_which_follow_later(site):
    statement(site, timeout_seconds=0.2)
    site.drop("a.json", [1, -2])
    until(lambda: forked.complete(site) and site.bin("L3/output"))
    site.write("mended", "")
    site.path("L2/failed/a-1").rename(site.path("L2/input/a-1"))
    forked.complete(site)
    sums = [site.read(f"L3/output/{name}/sum.json") for name in site.bin("L3/output")]
    assert sums == [[1, ["a-1"]], [-2, []]]


def test_a_late_sibling_does_not_wait_for_those_that_have_passed_and_been_gathered_again(site):
    site.steps(STATEMENT + '\n@define_step(slug="look")\ndef look(workpieces): return workpieces.missing')
    site.station("L0", intake(save_as="rows.json"))
    for number, step in enumerate(["split", "book", "look", "sum"], 1):
        gather = {"gather": {"by": "parent", "timeout_seconds": 0.05}} if number > 2 else {}
        site.station(f"L{number}", conveyor(f"L{number - 1}/output", f"L{number}"), step, **gather)
    site.drop("a.json", [1, -2])
    until(lambda: forked.complete(site) and site.bin("L4/output"))
    site.write("mended", "")
    site.path("L2/failed/a-1").rename(site.path("L2/input/a-1"))
    until(lambda: forked.complete(site) and "a-1" in site.bin("L4/done"))
    assert site.read("L4/done/a-1/.outputs.json")["look"] == []


def test_a_split_within_a_split_is_gathered_twice(site):
    site.steps(STATEMENT)
    site.station("L0", intake(save_as="rows.json"))
    for number, step in enumerate(["split", "split", "book", "sum", "sum"], 1):
        gather = {"gather": {"by": "parent"}} if step == "sum" else {}
        site.station(f"L{number}", conveyor(f"L{number - 1}/output", f"L{number}"), step, **gather)
    site.drop("a.json", [[1, 2], [3, 4, 5]])
    forked.complete(site)
    assert site.bin("L5/output") == ["a"] and site.read("L5/output/a/sum.json") == [15, []]


CLAIM = """
@define_step(slug="post")
def post(workpiece, ctx):
    if first := ctx.claim("ACME 7"):
        raise Dismiss(f"duplicate of {first}")
    if Path("fail-once").exists():
        Path("fail-once").unlink()
        time.sleep(0.3)
        raise Fail("the books were closed")
    if Path("wait").exists():
        raise Wait()
    time.sleep(0.1)

@define_step(slug="reject")
def reject(workpiece):
    if workpiece.id == "wrong":
        raise Dismiss("rejected")
"""


@pytest.mark.parametrize("holder_fails", [False, True])
def test_the_same_invoice_arriving_many_times_at_once_is_posted_once(site, holder_fails):
    site.steps(CLAIM)
    site.line("post", concurrency=4)
    if holder_fails:
        site.write("fail-once", "")
    for number in range(4):
        site.write(f"temp/stations/L1/input/copy{number}/pointer.json", "{}")
    site.run()
    (posted,) = site.bin("L1/output")
    assert len(site.bin("L1/failed")) == holder_fails and len(site.bin("L1/dismissed")) == 3 - holder_fails
    for name in site.bin("L1/dismissed"):
        assert site.events(f"L1/dismissed/{name}")[-1]["reason"] == f"duplicate of {posted}"


def test_a_waiting_workpiece_keeps_its_claim_across_restarts(site):
    site.steps(CLAIM)
    site.line("post")
    site.write("wait", "")
    for name in "b", "a":
        site.drop(name, name)
        forked.complete(site)
    assert (site.bin("L1/input"), site.bin("L1/dismissed")) == (["b"], ["a"])


def test_a_workpiece_that_is_moved_back_out_of_dismissed_holds_its_claim_again(site):
    site.steps(
        CLAIM + '\n@define_step(slug="ask")\ndef ask(workpiece): raise Wait() if Path("again").exists() else Dismiss()'
    )
    site.line("post")
    site.station("L2", conveyor("L1/output", "L2"), "ask")
    site.drop("a", "a")
    forked.complete(site)
    site.write("again", "")
    site.path("L2/dismissed/a").rename(site.path("L2/input/a"))
    forked.complete(site)
    site.drop("twin", "twin")
    forked.complete(site)
    assert (site.bin("L2/input"), site.bin("L1/dismissed")) == (["a"], ["twin"])


def _wake_holder(floor):
    signal(floor, "z", by="eve")


@pytest.mark.timeout(30)
def test_a_claim_does_not_wait_for_a_holder_that_is_behind_it_in_the_same_batch(site):
    site.steps("""
        @define_step(slug="post")
        def post(workpiece, ctx):
            if workpiece.id in "yz" and ctx.claim("ACME 7"):
                raise Dismiss("duplicate")
            if workpiece.id == "z" and not ctx.signal:
                raise Wait()
    """)
    site.line("post")
    site.drop("z", "z")
    forked.complete(site)
    forked.perform(site, _wake_holder)
    for name in "ay":
        site.write(f"temp/stations/L1/input/{name}/pointer.json", "{}")
    forked.perform(site, _run_in_growing_batches)
    assert (site.bin("L1/output"), site.bin("L1/dismissed")) == (["a", "z"], ["y"])


def _run_in_growing_batches(floor):
    station_run._BATCH_SECONDS = math.inf
    run_line(floor, "L", {})


def test_a_claim_ends_when_its_holder_is_dismissed_further_down(site):
    site.steps(CLAIM)
    site.line("post")
    site.station("L2", conveyor("L1/output", "L2"), "reject")
    for name in "wrong", "corrected", "again":
        site.drop(name, name)
        forked.complete(site)
    assert (site.bin("L2/output"), site.bin("L1/dismissed")) == (["corrected"], ["again"])


@pytest.fixture
def other_filesystem(tmp_path):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second filesystem at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def archiving(root, target):
    site = Site(root)
    site.station("L0", intake())
    site.station("L1", {"slug": "lib-worker:archive", "config": {"source_bin": "L0/output", "target_dir": str(target)}})
    for name in "a.txt", "a.csv":
        site.drop(name, name)
    return site


def archived(target):
    return sorted(file.read_text() for file in target.glob("*/a.*"))


def test_archiving_to_another_filesystem_survives_a_kill_at_any_point(tmp_path, other_filesystem):
    forked.run(archiving(tmp_path / "clean", other_filesystem / "clean"), trace=tmp_path / "trace")
    for number, fault in enumerate(forked.faults_in(tmp_path / "trace")):
        site = archiving(tmp_path / str(number), target := other_filesystem / str(number))
        forked.run(site, fault=fault)
        forked.complete(site)
        assert archived(target) == ["a.csv", "a.txt"] and len(list(target.iterdir())) == 2, fault
        assert site.bin("L0/output") == []


def test_recovery_waits_for_an_archive_that_is_not_mounted(tmp_path, other_filesystem):
    site = archiving(tmp_path, target := other_filesystem / "archive")
    site.fob("stations", "run", "L0")
    site.fob("stations", "run", "L1", env={"FOB_FAULT": "commit.manifest"}, code=-9)
    target.rename(other_filesystem / "away")
    assert "Mount its disk again" in site.run(code=1).stderr
    (other_filesystem / "away").rename(target)
    forked.complete(site)
    assert archived(target) == ["a.csv", "a.txt"]
    assert json.loads((target / "a~2/pointer.json").read_text())["workpiece_id"] == "a"
