"""A wrong definition is named, with file, field and fix, before any workpiece moves."""

import pytest

from lib_worker.definitions import Definitions, WorkerSettings
from lib_worker.errors import DefinitionError
from lib_worker.project import Project
from tests.support import conveyor

STEPS = """
from pydantic import BaseModel

class Limit(BaseModel):
    limit: int = 5

@define_step(slug="check")
def check(workpiece, config: Limit): pass

@define_step(slug="once")
def once(config): pass

@define_step(slug="gather")
def gather(workpieces): pass
"""
FILE = ".orchestrator/stations/L1.json"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"watch_enabeld": True}, ["watch_enabeld", "'watch_enabled'"]),
        ({"retry": {"atempts": 2}}, ["retry", "'attempts'"]),
        ({"concurrency": 0}, ["concurrency", "greater than or equal to 1"]),
        ({"short_code": "../x"}, ["short_code", "letters"]),
        ({"short_code": "l0"}, ["L0.json", "also the code"]),
        ({"line": "l"}, ["L0.json", "Spell them alike"]),
        ({"dependencies": ["L1"]}, ["dependencies", "L1 -> L1"]),
        ({"schedule_cron": "0 0 30 2 *"}, ["schedule_cron", "never fires"]),
        ({"rate_limit": "5 per week"}, ["rate_limit", "30/minute"]),
        ({"steps": [conveyor("L0/../../etc", "L1")]}, ["not a bin"]),
        ({"steps": [conveyor("L0/ouput", "L1")]}, ["'output'"]),
    ],
)
def test_a_wrong_field(site, fields, words):
    site.line("check")
    site.write(FILE, {"short_code": "L1", "line": "L", "steps": [{"slug": "check"}]} | fields)
    with pytest.raises(DefinitionError) as error:
        Definitions.load(Project(site.root))
    assert all(word in str(error.value) for word in [FILE, *words]), error.value


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"line": "L",\n}', "L1.json:2:1"), ('{"line": "a", "line": "b"}', "twice"), ("[" * 100_000, "too deeply")],
    ids=["comma", "repeat", "nesting"],
)
def test_a_broken_file(site, text, words):
    site.write(FILE, text)
    with pytest.raises(DefinitionError, match=words):
        Definitions.load(Project(site.root))


def test_files_from_the_javascript_tools_and_from_windows_load(site):
    extra = {"id": "x1", "org": "o", "created_at": "t", "archived_at": None, "applies_to": None, "description": None}
    site.station("L0", conveyor("L1/failed", "L0", mode="directories"), mode="directories", **extra)
    site.station("L1", "check", dependencies=["x1"])
    site.write(".orchestrator/worker.json", b'\xef\xbb\xbf{\r\n"location": "office"}')
    assert Definitions.load(Project(site.root)).stations["L1"].dependencies == ["L0"]
    assert WorkerSettings.load(Project(site.root)).location == "office"


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["chek"], ["steps[1]", "Did you mean 'check'"]),
        ([{"slug": "check", "config": {"limit": "lots"}}], ["limit", "integer"]),
        ([{"slug": "check", "config": {"limt": 1}}], ["'limt'", "'limit'"]),
        ([{"slug": "check", "config": {"limit": "{{env.UNSET_HERE}}"}}], ["Set UNSET_HERE in .env"]),
        ([{"slug": "once", "config": {"a": "{{later.x}}"}}], ["names no earlier step"]),
        (["check", "once", "check"], ["steps[2]", "between per-workpiece steps"]),
        (["check", "gather"], ["gathering step"]),
        ([conveyor("L9/output", "L1")], ["no station 'L9'"]),
    ],
)
def test_a_station_that_does_not_fit_the_code(site, steps, words):
    site.steps(STEPS)
    site.line(*steps)
    file = site.drop("a.txt", "a")
    error = site.run(code=2).stderr
    assert all(word in error for word in [FILE, *words]) and error.count("\n") == 1, error
    assert file.exists()


def test_two_steps_with_one_slug(site):
    site.steps(STEPS)
    site.steps('@define_step(slug="once")\ndef other(): pass', "more")
    site.line("check")
    error = site.run(code=2).stderr
    assert "src/steps/more.py:4 and src/steps/steps.py:" in error


def test_an_override_that_no_step_takes_or_that_is_wrong(site):
    site.steps(STEPS)
    site.line("check")
    file = site.drop("a.txt", "a")
    assert "Did you mean 'limit'" in site.run("--limt=3", code=2).stderr
    assert "integer" in site.run("--limit=lots", code=2).stderr
    assert file.exists()


def test_bins_of_a_newer_format_are_refused(site):
    site.line()
    site.write("temp/stations/.ledger/format", "2\n")
    assert "Upgrade fob-lines" in site.run(code=1).stderr
