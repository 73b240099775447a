"""What each released version left on disk is taken up where it stood; what a newer version wrote is refused."""

import contextlib
import json
import sqlite3
import tarfile
from collections import Counter
from pathlib import Path

import pytest

STORES = sorted(Path(__file__).parent.glob("*.tar.gz"))


def unpack(store, site):
    with tarfile.open(store) as archive:
        archive.extractall(site.root, filter="data")
    site.write("mended", "")


def calls(site):
    return [tuple(line.split()) for line in (site.root / "calls.txt").read_text().splitlines()]


@pytest.mark.parametrize("store", STORES, ids=lambda store: store.name)
def test_its_work_goes_on_from_where_it_stood(site, store):
    unpack(store, site)
    before = calls(site)
    waiting = {code: site.bin(f"{code}/input") for code in ("FLOW", "PIPELINE", "WORKFLOW", "APPROVAL", "SPLIT")}
    assert all(waiting.values()) and site.bin("M1/doing") == ["midway"]
    site.drop("same-bytes.txt", "plain")
    site.drop("same-claim.txt", "plain\n")
    site.fob("workpieces", "signal", "flow")
    site.fob("workpieces", "signal", "second")
    site.fob("workpieces", "approve", "approval")
    site.fob("workpieces", "retry", "frail")
    site.run("--strict")

    assert {code: site.bin(f"{code}/output") for code in waiting} == waiting | {"SPLIT": []}
    assert site.path("GATHER/output/whole/doc.txt").read_text() == "first second"
    assert (site.bin("L1/output"), site.bin("M1/output")) == (["frail", "plain"], ["midway"])
    assert (site.bin("L1/dismissed"), site.path("L0/duplicates/same-bytes").is_dir()) == (["same-claim"], True)
    # Only what was waiting is called, and under the idempotency key that it had then.
    again = [call for call in before if call[0] in ("flow-waits", "workflow-waits", "second-part")]
    assert sorted(calls(site)[len(before) :]) == sorted([*again, ("pipeline-later", "-")])
    site.audit()
    records = json.loads(site.orc("work-records", "list", "--json", "--limit", 500).stdout)
    done = Counter()
    for record in records:
        done[record["station"]] += record["done_count"]
    assert (done["L0"], done["L1"], done["M1"]) == (8, 7, 1)
    assert [record["status"] for record in records if record["station"] == "M1"] == ["failed"]


def set_first_line(path, line):
    path.write_bytes(line + b"\n" + path.read_bytes().partition(b"\n")[2])


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


NEWER = {
    "format": lambda path: set_first_line(path, b"99"),
    "outbox.jsonl": lambda path: set_first_line(path, b'{"format": 99}'),
    "orchestrator.db": lambda path: execute(path, "UPDATE alembic_version SET version_num = '9999'"),
    "flow.jsonl": lambda path: set_first_line(path, b'{"format": 99}'),
    "workflow.jsonl": lambda path: set_first_line(path, b'{"format": 99}'),
    "pipeline.db": lambda path: execute(path, "PRAGMA user_version = 99"),
}


def make_newer(site, name):
    (path,) = (site.root / "temp").rglob(name)
    NEWER[name](path)


@pytest.mark.parametrize("name", ["format", "outbox.jsonl"])
def test_a_project_of_a_newer_format_is_refused(site, name):
    unpack(STORES[-1], site)
    make_newer(site, name)
    before = calls(site)
    for command in ("lines", "run", "L"), ("start", "--port", "0"):
        said = site.fob(*command, code=1).stderr
        assert "has format 99" in said and "Upgrade fob-lines" in said and "Traceback" not in said
    assert calls(site) == before


def test_a_database_of_a_newer_format_is_refused_and_left_as_it_is(site):
    unpack(STORES[-1], site)
    make_newer(site, "orchestrator.db")
    before = (site.root / "temp/orchestrator.db").read_bytes()
    refusals = site.orc("work-records", "list", code=1), site.fob("start", "--port", "0", code=1)
    # To a run by hand it is an orchestrator that is away: the work is done, and its records wait in the outbox.
    for result in *refusals, site.fob("lines", "run", "M"):
        assert "has format 9999" in result.stderr and "Upgrade fob-lines" in result.stderr
    assert (site.root / "temp/orchestrator.db").read_bytes() == before


def test_a_backends_state_of_a_newer_format_fails_its_workpiece_and_repeats_nothing(site):
    unpack(STORES[-1], site)
    for name in "flow.jsonl", "workflow.jsonl", "pipeline.db":
        make_newer(site, name)
    before = calls(site)
    site.fob("workpieces", "signal", "flow")
    site.run()
    for backend in "flow", "workflow", "pipeline":
        message = site.read(f"{backend.upper()}/failed/{backend}/error.json")["message"]
        assert "has format 99" in message and "Upgrade fob-lines" in message
    assert calls(site) == before
