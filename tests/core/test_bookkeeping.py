import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from lib_worker.bins import disk, ledger, names
from lib_worker.layout import Outline, line_order
from lib_worker.running.limits import Limiter
from tests.core import forked
from tests.support import conveyor, need


def test_a_long_ledger_is_indexed_and_follows_edits_by_hand(tmp_path):
    path = tmp_path / "registry.jsonl"
    lines = [ledger.line(str(path), f"k{number}", n=number)[2] for number in range(5000)]

    def opened():
        found = ledger.Ledger(str(path))
        found.refresh()
        answers = "k0" in found, found.get("k4999"), "new" in found
        found.close()
        return answers

    path.write_bytes(b"".join(lines))
    last = {"key": "k4999", "n": 4999}
    assert opened() == (True, last, False)
    ledger.append_at(str(path), path.stat().st_size, b'{"key": "to')
    ledger.append_at(str(path), path.stat().st_size, b'{"key": "new"}\n')
    assert opened() == (True, last, True)
    path.write_bytes(b"".join(lines[1:]) + b'{"key": "a longer line than the one taken out"}\n')
    assert opened() == (False, last, False)
    (index,) = (tmp_path / ".ledger").iterdir()
    index.write_bytes(b"spoilt")
    assert opened() == (False, last, False)


def test_a_clash_takes_the_next_number_even_for_the_longest_name(tmp_path):
    for name in "X", "y" * 255:
        for _ in range(7):
            (tmp_path / "new/file").mkdir(parents=True)
            disk.place(f"{tmp_path}/new", f"{tmp_path}/{name}")
    assert sorted(os.listdir(tmp_path))[:7] == ["X", *(f"X~{number}" for number in range(2, 8))]
    assert len(os.listdir(tmp_path)) == 14


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=300).map(os.fsdecode) | st.text())
def test_any_text_can_be_made_a_safe_id_and_file_name(text):
    names.check_id(names.safe_id(text))
    name = names.check_writable(names.safe_file_name(text))
    assert "/" not in name and len(os.fsencode(name)) <= 255


def test_line_order_follows_conveyors_and_then_codes():
    def outline(code, *steps):
        return Outline.of({"short_code": code, "line": "L", "steps": steps})

    stations = [outline("A1", conveyor("Z/output", "A1")), outline("B10"), outline("B9"), outline("Z")]
    assert line_order(stations) == ["B9", "B10", "Z", "A1"]


def test_a_rate_limit_allows_its_count_in_any_window(tmp_path):
    limiter = Limiter("2/minute", tmp_path / "starts")
    assert [limiter.take(now) for now in (100, 130, 140, 160, 161)] == [0, 0, 20, 0, 29]


def test_git_sees_no_documents(site):
    site.line()
    site.drop("a.txt", "a")
    forked.complete(site)
    subprocess.run([git := need("git"), "init", "--quiet"], cwd=site.root, check=True)
    seen = subprocess.check_output([git, "status", "--porcelain"], cwd=site.root, text=True)
    assert ".orchestrator/" in seen and "temp/" not in seen
