import json
import os
import subprocess
import sys

import jsonschema
import pytest

from lib_worker import Dismiss, FobError, Wait, define_step, station_schema
from lib_worker.testing import Workshop
from tests.operating.commands import asked, snapshot
from tests.support import REPO, intake

POST = """
@define_step(slug="post", name="Post")
def post(workpiece, ctx, config):
    "Posts it."
    if not ctx.dry_run:
        Path(f"posted-{time.time_ns()}").touch()
    workpiece.write_json("posted.json", {"account": config["account"], "key": ctx.idempotency_key})
    return {"account": config["account"]}
"""


@pytest.fixture
def posting(site):
    site.steps(POST)
    site.line({"slug": "post", "config": {"account": 4000}})
    site.drop("one", "1")
    return site


def test_replay_and_steps_run_are_dry_and_change_no_bin(posting):
    site = posting
    site.run()
    site.write(".orchestrator/scenarios/stations/L1/other.json", {"account": 4100, "batch_size": 1})
    before = snapshot(site)
    assert "post may have side effects" in site.fob("stations", "replay", "L1", code=1).stderr
    (change,) = asked(site, "stations", "replay", "L1", "--scenario", "other", "--last", "1", stdin="y\n")["changed"]
    assert change["how"] == ["post.account: 4000 -> 4100", "posted.json: account: 4000 -> 4100"]
    assert "post may have side effects" in site.fob("steps", "run", "post", code=1).stderr
    trial = asked(site, "steps", "run", "post", "--scenario", "other", stdin="y\n")
    assert (trial["workpiece"], trial["output"], trial["files"]) == ("one", {"account": 4100}, ["posted.json is new"])
    assert asked(site, "steps", "run", "post", "--empty", "--workpiece", "one", "--account=7", "-y")["output"] == {
        "account": 7
    }
    assert (snapshot(site), len(list(site.root.glob("posted-*")))) == (before, 1)


def test_step_metadata_is_copied_once(posting):
    posting.fob("stations", "update-step-metadata", "L1")
    step = json.loads((posting.root / ".orchestrator/stations/L1.json").read_text())["steps"][1]
    assert step == {"slug": "post", "config": {"account": 4000}, "name": "Post", "description": "Posts it."}
    assert "agree" in posting.fob("stations", "update-step-metadata", "L1").stdout


def test_init_writes_tests_that_pass_and_overwrites_nothing(site):
    site.write("demo/.gitignore", "mine")
    site.fob("init", "demo")
    demo = site.root / "demo"
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=demo, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    assert (len(os.listdir(demo / "inbox")), (demo / "temp").exists()) == (3, False)
    assert (demo / ".gitignore").read_text().startswith("mine\n/temp/\n")
    assert "is a project already" in site.fob("init", "demo", code=1).stderr


def test_the_station_schema_takes_the_examples_and_refuses_slips():
    validator = jsonschema.Draft202012Validator(station_schema.json_schema())
    for path in (REPO / ".orchestrator/stations").glob("*.json"):
        validator.validate(json.loads(path.read_text()))
    station = {"$schema": "x", "short_code": "A1", "line": "A", "steps": [intake()]}
    assert validator.is_valid(station)
    for slip in {"watch": True}, {"short_code": "A 1"}, {"steps": [intake(patern="*")]}:
        assert not validator.is_valid(station | slip)


def test_a_workshop_leaves_the_real_inbox_alone(posting, tmp_path):
    posting.station("L0", intake(source_dir=str(posting.root / "inbox")))
    with Workshop(posting.root, tmp_path / "copy") as workshop:
        workshop.drop("L0", {"two.txt": "2"})
        results = workshop.run_line("L", account=1)
    assert {id: each.outputs for id, each in results.items()} == {"two": {"post": {"account": 1}}}
    assert (os.listdir(posting.root / "inbox"), list(posting.root.glob("posted-*"))) == (["one"], [])


def test_a_workshop_tells_what_became_of_a_step(site, tmp_path):
    @define_step(slug="sort")
    def sort(workpiece, ctx):
        kind = workpiece.outputs["read"]
        if kind in ("wait", "dismiss"):
            raise Wait(reason="later") if kind == "wait" else Dismiss("a newsletter")
        ctx.create_workpiece("part", files={"n.json": "1"})
        return kind

    @define_step(slug="count")
    def count(config):
        return 1 / config["by"]

    with Workshop(site.root, tmp_path / "copy") as workshop:
        wait, dismissed, split = (workshop.run_step(sort, outputs={"read": k}) for k in ("wait", "dismiss", "split"))
        assert (wait.state, wait.reason, dismissed.state, dismissed.reason) == (
            "waiting",
            "later",
            "dismissed",
            "a newsletter",
        )
        assert (split.state, split.output, split.created[0].read_json("n.json")) == ("done", "split", 1)
        assert workshop.run_step(count, config={"by": 2}).output == 0.5
        with pytest.raises(FobError, match="ZeroDivisionError"):
            workshop.run_step(count, config={"by": 0})


def test_a_workshop_approves(site, tmp_path):
    site.line({"slug": "lib-worker:approval", "config": {"fields": {"total": 5}}})
    with Workshop(site.root, tmp_path / "copy") as workshop:
        workshop.put("L1/input", "one")
        assert workshop.run_line("L")["one"].state == "waiting"
        workshop.approve("one", total=4)
        assert workshop.run_line("L")["one"].outputs["lib-worker:approval"]["fields"] == {"total": 4}


def test_pull_keeps_the_edits_that_it_replaces(site):
    site.station("L0", intake())
    site.orc("push")
    site.station("L0", intake(), name="not pushed yet")
    assert "L0.json.bak" in site.orc("pull").stdout
    assert "not pushed yet" in (site.root / ".orchestrator/stations/L0.json.bak").read_text()
    assert "No changes" in site.orc("push").stdout


def test_the_payables_example_holds_no_other_currency_against_its_limit(site):
    site.copy_examples()
    invoice = {"supplier": "Example", "number": "K-1", "currency": "KWD", "payable": "4999", "account": "1"}
    site.write("examples/payables/portal/K-1.json", invoice)
    site.fob("lines", "run", "AP")
    assert site.bin("AP2/input") == ["K-1", "M-88"]


def test_a_profiles_secret_can_be_piped_in(site):
    add = "config", "profiles", "add", "prod", "--api-url", "http://127.0.0.1:1", "--api-key", "key-1"
    assert "No secret" in site.orc(*add, code=2).stderr
    assert site.orc(*add, stdin="hush-1\n").stderr == ""
    assert "hush-1" in (site.root / ".profiles/config.yml").read_text()
