"""Inboxes as scanners and people leave them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from lib_worker import inbox
from tests.core import forked
from tests.support import BIN, intake, lacking, need, until


def contents(site):
    """What was taken in, whatever the files are called."""
    own = {"pointer.json", "log.jsonl"}
    return sorted(path.read_bytes() for path in site.path("L0/output").glob("*/[!.]*") if path.name not in own)


def status(site):
    return "\n".join(json.loads(site.fob("lines", "status", "L", "--json").stdout)["notes"])


def test_a_file_written_in_pieces_is_taken_once_and_whole(site):
    site.station("L0", intake(settle_seconds=1), watch_enabled=True)
    site.start()
    (scan := site.root / "inbox/scan.pdf").touch()
    until(lambda: "scan.pdf: it is empty" in status(site))
    for piece in range(5):
        with scan.open("ab") as file:
            file.write(b"%d" % piece)
        time.sleep(0.02)
    until(lambda: not os.listdir(scan.parent))
    assert contents(site) == [b"01234"]
    site.audit()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has file leases")
def test_a_stalled_writer_is_waited_for(site):
    site.station("L0", intake())
    with (site.root / "inbox/scan.pdf").open("wb", buffering=0) as file:
        file.write(b"first half, ")
        site.run()
        assert contents(site) == []
        assert "open for writing" in status(site)
        file.write(b"second half")
    site.run()
    assert contents(site) == [b"first half, second half"]
    assert "open for writing" not in status(site)


@pytest.mark.parametrize("point", ["commit.manifest", "apply.source_aside"])
def test_both_versions_of_a_replaced_file_are_taken(site, point):
    site.station("L0", intake())
    site.drop("scan.pdf", "first")
    site.run(code=-9, env={"FOB_FAULT": point})
    site.drop("scan.pdf", "second")
    site.run()
    assert contents(site) == [b"first", b"second"]
    assert os.listdir(site.root / "inbox") == []
    site.audit()


@pytest.mark.parametrize(("how", "expected"), [("rename", [b"first", b"second"]), ("rewrite", [b"second"])])
def test_a_file_that_changes_while_it_is_read_is_neither_lost_nor_torn(site, how, expected):
    site.steps(f"""
        pread = os.pread

        def scanner_strikes(fd, size, offset):
            if pread(fd, size, offset) == b"first":
                if {how == "rename"}:
                    os.unlink("inbox/scan.pdf")
                Path("inbox/scan.pdf").write_text("second")
            return pread(fd, size, offset)

        os.pread = scanner_strikes
    """)
    site.station("L0", intake())
    site.drop("scan.pdf", "first")
    site.run()
    site.run()
    assert (contents(site), os.listdir(site.root / "inbox")) == (expected, [])
    site.audit()


@pytest.fixture
def run_unprivileged(site):
    """`lines run`, with permissions applying even to root."""
    drop = [] if os.getuid() else [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search,-fowner"]
    command = [*drop, BIN / "fob-worker", "lines", "run", "L"]
    return lambda: subprocess.run(command, cwd=site.root, env=os.environ | site.env, check=True, capture_output=True)


def test_what_cannot_be_read_or_removed_is_reported_and_taken_later(site, run_unprivileged):
    site.station("L0", intake(recursive=True))
    modes = {
        site.drop("a.pdf", "a"): 0,
        site.drop("shut/b.pdf", "b").parent: 0,
        site.drop("fixed/c", "c").parent: 0o555,
    }
    for path, mode in modes.items():
        path.chmod(mode)
    site.drop("d.pdf", "d")
    run_unprivileged()
    assert contents(site) == [b"d"]
    shown = status(site)
    assert all(
        why in shown for why in ("a.pdf: it cannot be read", "shut: it cannot be read", "c: it cannot be removed")
    )
    for path in modes:
        path.chmod(0o755)
    run_unprivileged()
    assert contents(site) == [b"a", b"b", b"c", b"d"]
    assert "cannot" not in status(site)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file to another user")
def test_a_file_that_defies_removal_is_not_set_aside_for_ever(site, run_unprivileged):
    site.station("L0", intake())
    scan = site.drop("a.pdf", "a")
    scan.parent.chmod(0o1777)
    for path in scan, scan.parent:
        os.chown(path, 1, 1)
    for _ in range(3):
        run_unprivileged()
    assert (contents(site), os.listdir(site.path("L0/duplicates"))) == ([b"a"], ["a"])
    assert "Delete it by hand" in status(site)


def test_on_a_share_only_our_own_clock_says_that_a_file_has_settled(site, monkeypatch):
    monkeypatch.setattr(inbox, "_is_share", lambda device: True)
    share = inbox.Inbox(str(site.drop("a.pdf", "half").parent), "*", False, 2, False)
    lookout, now = inbox.Lookout(str(site.root / "state")), time.time() + 3600
    assert lookout.next_ready(share, now) == now + 2
    site.drop("a.pdf", "half, and more")
    assert lookout.next_ready(share, now + 2) == now + 4
    assert lookout.next_ready(share, now + 4) == now + 4


def test_a_rescan_finds_a_file_that_raised_no_event(site):
    site.station("L0", intake(source_dir="share"), watch_enabled=True)
    site.write("one/a.pdf", "a")
    site.write("two/b.pdf", "b")
    (site.root / "share").symlink_to("one")
    site.start()
    until(lambda: contents(site) == [b"a"])
    (site.root / "next").symlink_to("two")
    (site.root / "next").replace(site.root / "share")
    until(lambda: contents(site) == [b"a", b"b"])


@pytest.mark.skipif(sys.platform != "linux", reason="the queue is inotify's")
def test_a_file_whose_event_overflowed_the_queue_is_found(site):
    site.station("L0", intake(), watch_enabled=True)
    here, there = site.drop(".a", ""), site.root / "inbox/.b"
    daemon = site.start()
    site.drop("a.pdf", "a")
    until(lambda: contents(site) == [b"a"])
    daemon.process.send_signal(signal.SIGSTOP)
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for _ in range(min(queue // 2 + 100, 50_000)):  # a rename is two events
        os.rename(here, there)
        here, there = there, here
    site.drop("b.pdf", "b")
    daemon.process.send_signal(signal.SIGCONT)
    until(lambda: contents(site) == [b"a", b"b"])
    daemon.stop()
    assert "Traceback" not in daemon.output
    site.audit()


def test_events_are_heard_again_after_a_flood_and_staging_is_swept(site):
    # With no rescan to fall back on, and a flood that is one however slowly the events come.
    site.tune({"lib_worker.running.driver.RESCAN_SECONDS": 3600, "fob_worker.watching._FLOOD_SECONDS": 3600})
    site.station("L0", intake(), watch_enabled=True)
    daemon, dropped = site.start(), 0
    for count in 300, 1, 1, 300, 1:
        for number in range(dropped, dropped := dropped + count):
            site.drop(f"{number}.txt", str(number))
        until(lambda: not os.listdir(site.root / "inbox") and not os.listdir(site.path("L0/.staging")))
        assert len(site.bin("L0/output")) == dropped
    daemon.stop()
    assert "Traceback" not in daemon.output


def test_a_pause_lets_an_intake_in_progress_take_all_its_files(site):
    site.steps("""
        pread = os.pread

        def slow_disk(fd, size, offset):
            if (data := pread(fd, size, offset)) == b"a":
                Path("reading").touch()
                while not os.path.exists("gate"):
                    time.sleep(0.001)
            return data

        os.pread = slow_disk
    """)
    site.station("L0", intake())
    site.drop("a.pdf", "a")
    site.drop("b.pdf", "b")
    site.tune({"lib_worker.running.shift._LONGEST_LOOK": 3600})  # a look would take back a wrong order to stop
    site.start()
    site.orc("stations", "run", "L0")
    until((site.root / "reading").exists)
    site.fob("stations", "pause", "L0")
    site.write("gate", "")
    until(lambda: contents(site) == [b"a", b"b"])


def test_an_inbox_that_is_removed_is_reported_until_it_is_back(site):
    site.station("L0", intake(), watch_enabled=True)
    site.start()
    (site.root / "inbox").rmdir()
    until(lambda: "it is missing" in status(site))
    site.drop("a.pdf", "a")
    until(lambda: contents(site) == [b"a"])
    until(lambda: "it is missing" not in status(site))


def test_a_date_in_the_past_or_the_future_makes_no_difference(site):
    site.station("L0", intake(settle_seconds=0.2))
    for name, date in ("old", 10**9), ("new", time.time() + 86400):
        os.utime(site.drop(name, name), (date, date))
    site.run()
    assert contents(site) == [b"new", b"old"]


@pytest.fixture
def elsewhere(site):
    """A folder on another filesystem than the bins."""
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == site.root.stat().st_dev:
        lacking("no second filesystem at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture(params=["beside the bins", "elsewhere"])
def folder(request, site):
    """The inbox of station L0."""
    folder = request.getfixturevalue("elsewhere") if request.param == "elsewhere" else site.root / "inbox"
    site.station("L0", intake(source_dir=str(folder), recursive=True))
    return folder


@pytest.mark.parametrize("point", ["intake.staging", "commit.staged", "commit.manifest"])
def test_a_kill_while_copying_from_another_filesystem_leaves_the_source(site, elsewhere, point):
    site.station("L0", intake(source_dir=str(elsewhere)))
    (scan := elsewhere / "scan.pdf").write_bytes(data := os.urandom(3 << 20))
    assert forked.run(site, fault=point) is None
    assert (scan.read_bytes() == data, contents(site)) == (True, [])
    forked.complete(site)
    assert (contents(site) == [data], os.listdir(elsewhere)) == (True, [])


@pytest.mark.parametrize("fault", ["", "apply.source_aside:1", "apply.source_aside:3", "commit.dropped"])
def test_nothing_is_left_in_the_inbox_or_in_staging(site, folder, fault):
    for name, text in ("a.pdf", "a"), ("b.pdf", "b"), ("c.pdf", "a"):
        (folder / name).write_text(text)
    if fault:
        assert forked.run(site, fault=fault) is None
    forked.complete(site)
    assert (contents(site), os.listdir(site.path("L0/duplicates"))) == ([b"a", b"b"], ["c"])
    assert os.listdir(folder) == os.listdir(site.path("L0/.staging")) == []


STRIKE = """
    from lib_worker.bins import disk

    rename = disk.rename

    def scanner_strikes(source, target):
        if os.path.isfile(source) and source.endswith("/scan.pdf") and Path(source).read_text() == "first":
            Path(source + ".part").write_text("second")
            os.rename(source + ".part", source)
        rename(source, target)

    disk.rename = scanner_strikes
"""


@pytest.mark.parametrize("fault", ["", "apply.source_aside"])
def test_a_file_that_replaces_the_source_after_the_last_look_is_put_back(site, folder, fault):
    site.steps(STRIKE)
    (folder / "scan.pdf").write_text("first")
    forked.run(site, fault=fault)
    if not fault:
        assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("scan.pdf", "second")]
    forked.complete(site)
    assert (contents(site), os.listdir(folder)) == ([b"first", b"second"], [])


@pytest.mark.parametrize("meanwhile", ["name taken", "folder removed"])
def test_a_file_is_put_back_whatever_became_of_its_place(site, meanwhile):
    site.steps(STRIKE)
    site.station("L0", intake(recursive=True))
    scan = site.drop("today/scan.pdf", "first")
    assert forked.run(site, fault="apply.source_aside") is None
    scan.write_text("third") if meanwhile == "name taken" else scan.parent.rmdir()
    forked.complete(site)
    assert contents(site) == [b"first", b"second", *([b"third"] if meanwhile == "name taken" else [])]


def test_a_source_stays_if_its_staged_copy_was_deleted_before_the_commit(site):
    site.steps("""
        import shutil
        from lib_worker.bins import disk

        def someone_tidies(trees):
            for tree in trees:
                shutil.rmtree(tree)

        disk.sync_trees = someone_tidies
    """)
    site.station("L0", intake())
    scan = site.drop("scan.pdf", "only copy")
    forked.run(site)
    assert scan.read_text() == "only copy"


def test_names_that_clash_overwrite_nothing_and_a_duplicate_is_set_aside(site):
    site.station("L0", intake(recursive=True))
    for number, name in enumerate(["scan.pdf", "a/scan.pdf", "b/scan.pdf", "pointer.json", "log.jsonl"]):
        site.drop(name, str(number))
    site.drop("z.pdf", "0")
    site.run()
    assert contents(site) == [b"0", b"1", b"2", b"3", b"4"]
    assert site.bin("L0/output") == ["log", "pointer", "scan", "scan~2", "scan~3"]
    assert site.path("L0/duplicates/z/z.pdf").read_text() == "0"
    site.audit()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS cannot hold all of these names")
def test_any_name_is_kept_in_the_pointer(site):
    given = [
        "caf\u00e9.pdf",
        "cafe\u0301.pdf",
        "🧾.pdf",
        os.fsdecode(b"M\xfcller.pdf"),
        "x" * 251 + ".pdf",
        "a\nb",
        " ",
    ]
    site.station("L0", intake())
    for number, name in enumerate(given):
        site.drop(name, str(number))
    site.run()
    assert len(contents(site)) == len(given)
    pointers = [site.read(f"L0/output/{name}/pointer.json") for name in site.bin("L0/output")]
    assert sorted(pointer["original_name"] for pointer in pointers) == sorted(given)
    assert json.loads(site.fob("workpieces", "list", "--line", "L", "--json").stdout)
    site.audit()


def test_litter_and_links_are_left_alone_and_start_no_run(site):
    site.station("L0", intake(recursive=True), watch_enabled=True)
    secret = site.write("../outside/secret.pdf", "secret")
    for name in ".DS_Store", "Thumbs.db", "~$a.xlsx", "a.pdf.part":
        site.drop(name, name)
    (site.root / "inbox/link.pdf").symlink_to(secret)
    (site.root / "inbox/folder").symlink_to(secret.parent)
    os.mkfifo(site.root / "inbox/pipe")
    before = sorted(os.listdir(site.root / "inbox"))
    daemon = site.start()
    site.drop("real.pdf", "real")
    until(lambda: sorted(os.listdir(site.root / "inbox")) == before)
    daemon.stop()
    assert (contents(site), secret.read_text()) == ([b"real"], "secret")
    assert site.orc("work-records", "list", "--json").stdout.count('"completed"') == 1


def test_a_dry_run_leaves_the_inbox_alone(site):
    site.station("L0", intake())
    scan = site.drop("a.pdf", "a")
    assert '"created_count": 1' in site.fob("steps", "run", "lib-worker:intake_files", "--station", "L0").stdout
    assert (contents(site), scan.exists()) == ([], True)


def test_a_kept_source_is_taken_again_only_when_it_changes(site):
    site.station("L0", intake(keep_source=True, pattern="*.pdf", save_as="document.pdf"))
    site.drop("a.PDF", "one")
    site.drop("b.txt", "other")
    site.run()
    shutil.copy(site.root / "inbox/a.PDF", site.root / "inbox/copy.pdf")
    site.drop("a.PDF", "two")
    site.run()
    assert [path.read_text() for path in sorted(site.path("L0/output").glob("*/document.pdf"))] == ["one", "two"]
    assert len(os.listdir(site.root / "inbox")) == 3
