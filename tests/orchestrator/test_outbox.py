import contextlib
import resource
import signal
import subprocess
import sys

import pytest

from fob_worker.link import open_link
from fob_worker.outbox import Outbox
from lib_worker.errors import NewerFormatError
from lib_worker.project import Project
from tests.orchestrator.rig import report


@pytest.fixture
def reopen(tmp_path):
    """Opens the outbox anew, as the next worker would."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Outbox(tmp_path / "outbox.jsonl")))


def deliver(outbox):
    batch = outbox.next_batch()
    outbox.mark_delivered(batch)
    return [(report["id"], report["status"], report["done_count"]) for report in batch.reports]


def test_reports_are_merged_by_run_and_outlive_the_worker_until_delivered(reopen):
    first = reopen()
    for one in report("a", "running", 1), report("b"), report("a", "completed", 2):
        first.write(one)
    assert deliver(reopen()) == [("a", "completed", 2), ("b", "completed", 1)]
    assert reopen().backlog() == 0


def test_a_torn_last_line_costs_no_other_report(reopen):
    outbox = reopen()
    outbox.write(report("a"))
    with outbox.path.open("ab") as file:
        file.write(b'{"id": "torn", "sta\0\0\0')
    reopen().write(report("b"))
    assert [id for id, *_ in deliver(reopen())] == ["a", "b"]


def test_an_interrupted_run_keeps_its_counts_through_delivery_and_compaction(reopen):
    outbox = reopen()
    outbox.write(report("long", "running", 7))
    for number in range(1200):
        outbox.write(report(f"r{number}", report="x" * 1000))
    delivered = deliver(outbox) + deliver(outbox)
    outbox.write(report("last"))
    while outbox.backlog():
        delivered += deliver(outbox)
    assert len(delivered) == len(set(delivered)) == 1202
    assert outbox.path.stat().st_size < 300_000
    after_a_kill = reopen()
    after_a_kill.close_interrupted()
    assert deliver(after_a_kill) == [("long", "failed", 7)]


@contextlib.contextmanager
def no_file_beyond(size):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_report_that_the_disk_has_no_room_for_is_still_delivered(reopen):
    outbox = reopen()
    outbox.write(report("a"))
    with no_file_beyond(outbox.path.stat().st_size + 10):
        with pytest.raises(OSError):
            outbox.write(report("b"))
        delivered = deliver(outbox)
    assert ([id for id, *_ in delivered], outbox.backlog()) == (["a", "b"], 0)
    outbox.write(report("c"))
    assert deliver(reopen())[-1][0] == "c"


def test_a_newer_outbox_is_refused(tmp_path):
    (tmp_path / "outbox.jsonl").write_text('{"format": 2}\n')
    with pytest.raises(NewerFormatError):
        Outbox(tmp_path / "outbox.jsonl")


def test_a_report_that_can_never_be_recorded_is_set_aside(site):
    site.station("L1", "check")
    link = open_link(Project(site.root), None)
    link.definitions()
    link.start(None)
    link.write(report("orphan", station="GONE"))
    link.write(report("sound"))
    link.stop(60)
    assert link.backlog() == 0
    assert "orphan" in (site.root / "temp/.worker/refused-reports.jsonl").read_text()
    assert "sound" in site.orc("work-records", "list").stdout


def test_status_can_read_station_files_without_heavy_imports(site):
    site.station("L1", "check")
    script = """
import pathlib, sys
from fob_worker.link import station_files
from lib_worker.project import Project
print(len(station_files(Project(pathlib.Path()), None)), {"pydantic", "sqlalchemy", "httpx"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=site.root, text=True) == "1 set()\n"
