"""A real daemon and a real server, with trouble in between."""

import contextlib
import json
import re
import time
from collections import Counter
from unittest.mock import Mock

import pytest

from fob_orc import limits
from fob_orc.shapes import every
from fob_orc.store.schema import sessions
from fob_worker.link import open_link
from fob_worker.link.session import WorkerSession
from lib_worker.project import Project
from lib_worker.reports import MAX_ATTACHMENT_BYTES
from tests.orchestrator import rig
from tests.orchestrator.conftest import only_postgres, only_sqlite
from tests.support import Site, until

STEPS = """
    @define_step(slug="note")
    def note(ctx, workpiece):
        workpiece.write_json("run.json", ctx.work_record.id)

    @define_step(slug="note_run")
    def note_run(ctx):
        with open("runs.txt", "a") as file:
            print(ctx.work_record.id, file=file)
"""


@pytest.fixture
def clock():
    return time.time


def connect(site, url, rules):
    """Push the project's stations, and give it a worker's key."""
    files = (site.root / ".orchestrator/stations").glob("*.json")
    rules.definitions.push([], [json.loads(file.read_bytes()) for file in files])
    site.env |= rig.environment(url, rules.keys.create("local", "worker"))


def flow(site, start, stop):
    for number in range(start, stop):
        site.drop(f"{number}.txt", str(number))


def published(site, count):
    until(lambda: len(list(site.path("L1/output").glob("[!.]*"))) == count, 200)


def check_the_books(site, rules, daemon, count):
    """Each run that touched a workpiece has one record, and that record's count is what the disk says."""

    def settled():
        records = every(rules.records.list, station="L1")
        done = sum(record["done_count"] for record in records)
        return done >= count and not rules.records.list(status="running")["data"]

    until(settled)
    daemon.stop()
    site.audit()
    records = every(rules.records.list)
    assert {record["status"] for record in records} == {"completed"}
    on_disk = Counter(site.read(f"L1/output/{name}/run.json") for name in site.bin("L1/output"))
    assert {one["id"]: one["done_count"] for one in records if one["station"] == "L1" and one["done_count"]} == on_disk
    assert sum(one["done_count"] for one in records if one["station"] == "L0") == on_disk.total() == count


@only_sqlite
def test_1000_workpieces_flow_on_while_the_server_is_killed(site, rules, serve):
    server = serve()
    site.steps(STEPS)
    site.line("note", watch=True)
    connect(site, server.url, rules)
    daemon = site.start()
    flow(site, 0, 300)
    until(lambda: rules.records.list(station="L1")["data"])
    flow(site, 300, 400)
    server.kill()
    flow(site, 400, 600)
    published(site, 600)

    daemon.stop()
    daemon = site.start()
    assert "Using cached definitions" in daemon.output
    flow(site, 600, 800)
    published(site, 800)
    server.start()
    flow(site, 800, 1000)
    published(site, 1000)
    check_the_books(site, rules, daemon, 1000)


@only_postgres
def test_1000_workpieces_and_20_triggers_through_a_proxy_that_drops_answers(site, rules, url, admin_key):
    site.steps(STEPS)
    site.line("note", watch=True)
    site.station("M1", "note_run", line="M")
    with contextlib.closing(rig.LossyProxy(url, share=0)) as proxy:
        connect(site, proxy.url, rules)
        daemon = site.start()
        proxy.share, asked = 0.3, []
        for batch in range(20):
            asked.append(rules.runs.trigger("M1"))
            flow(site, 50 * batch, 50 * batch + 50)
            until(lambda: rules.records.get(asked[-1])["status"] == "completed")
        published(site, 1000)
        check_the_books(site, rules, daemon, 1000)
    assert proxy.dropped > 5
    assert (site.root / "runs.txt").read_text().split() == asked


@only_sqlite
def test_a_killed_worker_takes_its_location_back_and_no_other_may(site, rules, url, tmp_path):
    site.steps("""
        @define_step(slug="linger")
        def linger():
            with open("starts", "a") as file:
                file.write("x")
            time.sleep(600)
    """)
    site.station("L1", "linger")
    connect(site, url, rules)
    site.station("L1", "linger", concurrency=2)
    first = site.start()
    assert re.search(r"differ from what was pushed.*L1 \(concurrency\)", first.output)
    id = rules.runs.trigger("L1")
    until((site.root / "starts").exists)

    other = Site(tmp_path / "other")
    other.env |= site.env
    assert f"pid {first.process.pid}" in other.fob("start", "--port", "0", code=1).stderr

    first.kill()
    site.start()
    until(lambda: rules.records.get(id)["status"] == "failed")
    assert "stopped in the middle" in rules.records.get(id)["error"]
    assert (site.root / "starts").read_text() == "x"
    assert [one["status"] for one in rules.sessions.list()["data"]] == ["active", "expired"]


@only_sqlite
def test_a_push_reaches_a_running_worker_before_the_run_that_follows_it(site, rules, url):
    site.steps("""
        @define_step(slug="echo")
        def echo(config):
            return config
    """)
    site.station("L1", {"slug": "echo", "config": {"version": 1}})
    connect(site, url, rules)
    site.start()
    rules.stations.update("L1", {"steps": [{"slug": "echo", "config": {"version": 2}}]})
    id = rules.runs.trigger("L1")
    until(lambda: rules.records.get(id)["status"] == "completed")
    assert rules.records.get(id, include=["step_outputs"])["step_outputs"] == {"echo": {"version": 2}}


@only_sqlite
def test_nothing_of_a_workpiece_reaches_the_database(site, rules, url, tmp_path):
    site.steps("""
        @define_step(slug="read")
        def read(ctx, workpiece):
            text = next(workpiece.path.glob("*.txt")).read_text()
            workpiece.write_json("copy.json", text)
            workpiece.log("read", text=text)
            print(text)
            if workpiece.id != "good":
                raise {"bad": ValueError, "junk": Dismiss}[workpiece.id](text)
            ctx.attach_report("ATTACHED-ON-PURPOSE")
            return {"text": text}
    """)
    site.line("read")
    connect(site, url, rules)
    for name in "good", "bad", "junk":
        site.drop(f"{name}.txt", f"MARKER-7f3a {name}")
    site.run()
    assert "MARKER-7f3a" in site.path("L1/failed/bad/error.txt").read_text()
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("server.db*"))
    assert b"ATTACHED-ON-PURPOSE" in stored
    assert b"MARKER-7f3a" not in stored


@only_sqlite
def test_the_largest_attachment_arrives_and_a_huge_output_blocks_nothing(site, rules, url):
    site.steps(f"""
        @define_step(slug="bulky")
        def bulky(ctx):
            Path("large.bin").write_bytes(bytes({MAX_ATTACHMENT_BYTES}))
            ctx.attach_file("Large", "large.bin")
            return {{"rows": "x" * {limits.BODY_BYTES}}}
    """)
    site.station("L1", "bulky")
    connect(site, url, rules)
    site.start()
    id = rules.runs.trigger("L1")
    until(lambda: rules.records.get(id)["status"] == "completed")
    record = rules.records.get(id, include=["step_outputs", "supporting_docs"])
    assert "too large to record" in record["step_outputs"]["bulky"]["cut"]
    assert [document["size_bytes"] for document in record["supporting_docs"]] == [MAX_ATTACHMENT_BYTES]


@only_sqlite
def test_newer_cached_definitions_are_refused_and_damaged_ones_fetched_again(site, rules, url):
    site.steps(STEPS)
    site.station("L1", "note_run")
    connect(site, url, rules)
    site.write("temp/.worker/definitions.json", {"format": 2})
    assert "Upgrade fob-lines" in site.run(code=1).stderr
    site.write("temp/.worker/definitions.json", "[]")
    site.run()
    assert [record["status"] for record in rules.records.list()["data"]] == ["completed"]


@only_sqlite
def test_a_session_that_a_restore_has_undone_is_opened_again(site, rules, url, caplog):
    site.station("L1", "note_run")
    connect(site, url, rules)
    site.write(".env", "".join(f"{name}={value}\n" for name, value in site.env.items() if "ORCHESTRATOR" in name))
    link, orders = open_link(Project(site.root), None), Mock(held=set)
    session = WorkerSession(link, orders)
    session.open()
    with rules.database.write() as connection:
        connection.execute(sessions.delete())
    run = rules.runs.trigger("L1")
    session.start()
    until(lambda: orders.run.called)
    link.stopping.set()
    session.close(60)
    link.outbox.close()
    link.client.close()
    assert orders.run.call_args.args[0] == run
    assert "as after a restore" in caplog.text
