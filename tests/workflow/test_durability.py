"""The journal and the keeper, which the backends share."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from lib_worker import journal, keeper
from lib_worker.bins import disk
from lib_worker.errors import FobError, NewerFormatError
from lib_worker.flow import status as flow_status
from lib_worker.flow.history import History
from lib_worker.journal import Journal
from tests.workflow.parts import Do, effects, flow


@pytest.mark.parametrize("tail", [b'{"n": 9', b'{"n": 9}', b'\0\0\0: 9}\n{"n": 10}\n'])
def test_what_a_crash_tore_is_dropped_and_written_over(tmp_path, tail):
    path, taken = tmp_path / "journal", []
    path.write_bytes(b'{"format": 1}\n{"n": 1}\n' + tail)
    opened = Journal(path, taken.append)
    opened.add({"n": 2})
    opened.commit()
    assert (taken, list(journal.read(path))) == ([{"n": 1}], [{"n": 1}, {"n": 2}])


def test_a_damaged_line_is_refused_and_nothing_runs_twice(tmp_path, run):
    pay = flow(lambda self: self.next(lambda: Do("pay")))
    run(pay)
    path = tmp_path / "workflow.jsonl"
    path.write_text(damaged := path.read_text().replace('"step",', '"step"'))
    with pytest.raises(FobError, match=r"workflow.jsonl:3: the journal is damaged"):
        run(pay)
    assert (effects, path.read_text()) == (["pay"], damaged)


@pytest.mark.parametrize("open_it", [flow_status.describe, lambda folder: History(folder, print)])
def test_a_flows_journal_in_a_newer_format_is_refused(tmp_path, open_it):
    (tmp_path / "flow.jsonl").write_text('{"format": 2}\nanything\n')
    with pytest.raises(NewerFormatError, match=r"flow.jsonl has format 2.*Upgrade"):
        open_it(tmp_path)


def test_the_journal_is_synced_before_each_main_and_undo_and_at_the_end_but_no_oftener(tmp_path, run, monkeypatch):
    def sync(path):
        if Path(path).name == "workflow.jsonl":
            effects.append(list(journal.read(path))[-1].get("state", "sync"))

    monkeypatch.setattr(disk, "sync", sync)
    pay = flow(lambda self: self.next(lambda: Do("a")).next(lambda: Do("b")))
    run(pay)
    assert effects == ["sync", "begun", "a", "begun", "b", "done"]
    effects.clear()
    pay.roll_back(tmp_path)
    assert effects == ["sync", "undo b", "sync", "undo a", "sync"]


def test_the_keeper_syncs_just_what_changed_even_within_one_tick_of_the_clock(tmp_path, monkeypatch):
    def kept():
        synced.clear()
        watching.keep()
        return sorted(os.path.relpath(path, tmp_path) for path in synced)

    synced, look = [], keeper._look
    monkeypatch.setattr(disk, "sync", synced.append)
    monkeypatch.setattr(keeper, "_TICK_NS", 10**12)
    monkeypatch.setattr(
        keeper,
        "_look",
        lambda *args: ((path, "no change" if status else stamp, status) for path, stamp, status in look(*args)),
    )
    ctx = SimpleNamespace(host=None, state_dir=tmp_path, checkpoint=lambda: synced.append(tmp_path / "everything"))
    watching = keeper.Keeper(ctx, None, own="journal")
    (tmp_path / "a").write_text("1")
    assert (kept(), kept()) == (["everything"], [])
    (tmp_path / "a").write_text("2")
    (tmp_path / "journal").write_text("")
    assert kept() == ["a"]
    (tmp_path / "b").write_text("")
    assert kept() == [".", "b"]
    (tmp_path / "a").write_text("3")
    monkeypatch.setattr(keeper, "_TICK_NS", -(10**12))
    assert (kept(), kept()) == (["a"], [])
