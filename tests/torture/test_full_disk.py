"""A real disk fills: work pauses and says why, no good workpiece fails, and it goes on when there is room."""

import json

import pytest

from tests.core import forked
from tests.support import until

STEPS = """
@define_step(slug="work")
def work(workpiece):
    Path(os.environ["OUTSIDE"], "began").touch()
    while not Path(os.environ["OUTSIDE"], "gate").exists():
        time.sleep(0.02)
    try:
        (workpiece.path / "result").write_bytes(b"x" * 2_000_000)
    except OSError:
        if workpiece.id != "a-hides":
            raise
        (workpiece.path / "result").unlink()
    else:
        return
    raise RuntimeError("could not save")  # as libraries in C do, it does not say why
"""


@pytest.mark.parametrize(
    ("volume", "first"), [("ext4", "a-hides"), ("xfs", "a-hides"), ("ext4", "a-tells")], indirect=["volume"]
)
def test_the_disk_fills_under_the_daemon(volume, mounted, tmp_path, first):
    site, names = mounted, [first, "b", "c"]
    site.steps(STEPS)
    site.line("work", watch=True)
    for name in names:
        site.drop(name, name)
    # The daemon's log must be on another disk, or it could not say that this one is full.
    (site.root / ".daemon-0.log").symlink_to(tmp_path / "log")
    daemon = site.start(env={"OUTSIDE": str(tmp_path)})
    until((tmp_path / "began").exists)
    volume.fill(spare=100_000)
    (tmp_path / "gate").touch()
    until(lambda: "disk is full" in daemon.output.lower() or site.bin("L1/failed"))
    assert site.bin("L1/failed") == site.bin("L1/output") == []
    site.fob("lines", "status", "L")
    volume.make_room()
    until(lambda: site.bin("L1/output") + site.bin("L1/failed") == names)
    daemon.stop()
    assert [site.path(f"L1/output/{name}/result").stat().st_size for name in names] == [2_000_000] * 3
    assert "Traceback" not in daemon.output
    site.audit()
    records = [
        each for each in json.loads(site.orc("work-records", "list", "--json").stdout) if each["station"] == "L1"
    ]
    assert (sum(each["done_count"] for each in records), sum(each["failed_count"] for each in records)) == (3, 0)
    assert any("The disk is full" in (each["error"] or "") for each in records)


def test_a_command_that_starts_on_a_full_disk_with_a_commit_to_finish_says_so_and_loses_nothing(volume, mounted):
    mounted.steps('@define_step(slug="work")\ndef work(workpiece): (workpiece.path / "out").write_text("x" * 99_999)')
    mounted.line("work")
    for name in "abc":
        mounted.drop(name, name)
    assert forked.run(mounted, fault="commit.manifest") is None
    volume.fill()
    said = mounted.run(code=1).stderr
    assert ("disk is full" in said or "No space left" in said) and "Traceback" not in said
    volume.make_room()
    forked.complete(mounted)
    assert (mounted.bin("L1/output"), mounted.bin("L1/failed")) == (["a", "b", "c"], [])
