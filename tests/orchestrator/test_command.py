"""`fob-orc` as people type it."""

import json
import re
import signal
import stat

import pytest

from fob_orc.rules import Orchestrator
from tests.orchestrator import rig
from tests.orchestrator.conftest import only_sqlite
from tests.support import until

pytestmark = only_sqlite

STEPS = """
    @define_step(slug="count")
    def count(ctx, config):
        ctx.attach_report("Counted **well**")
        Path("sum.bin").write_bytes(bytes(range(256)))
        ctx.attach_file("Sum", "sum.bin")
        if config["limit"] < 0:
            raise ValueError("below zero")
        return {"limit": config["limit"]}

    @define_step(slug="linger")
    def linger():
        Path("lingering").touch()
        time.sleep(600)
"""
COUNT = {"slug": "count", "config": {"limit": 5}}


@pytest.fixture(params=["embedded", "remote"])
def either(request, site, database):
    if request.param == "remote":
        site.env |= rig.environment(request.getfixturevalue("url"), request.getfixturevalue("admin_key"))
    return site


@pytest.fixture
def remote(site, url, admin_key):
    site.env |= rig.environment(url, admin_key)
    return site


def ask(site, *words, **options):
    return json.loads(site.orc(*words, "--json", **options).stdout)


def definition_files(site):
    return {path: path.read_bytes() for path in (site.root / ".orchestrator").rglob("*.json")}


def test_a_day_with_a_running_daemon(either, clock):
    site = either
    site.steps(STEPS)
    site.station("L1", COUNT, name="count \x1b[2J")
    site.station("L2", "linger")
    assert "created station L1" in site.orc("push").stdout
    daemon = site.start()

    site.write(".orchestrator/scenarios/stations/L1/high.json", {"limit": 70})
    record = ask(site, "stations", "run", "L1", "--wait", "--scenario", "high")
    assert (record["status"], record["step_outputs"]) == ("completed", {"count": {"limit": 70}})
    assert "below zero" in site.orc("stations", "run", "--limit=-1", "L1", "--wait", code=1).stderr

    lingering = ask(site, "stations", "run", "L2")["work_record_id"]
    until((site.root / "lingering").exists)
    site.orc("work-records", "cancel", lingering)
    shown = site.orc("work-records", "show", record["id"], env={"TZ": "Asia/Tokyo"}).stdout
    assert "Counted **well**" in shown and re.search(r"created_at +[-\d]+ [:\d]+ JST", shown)
    site.orc("supporting-docs", "show", re.search(r"(\S+) +file +Sum", shown)[1], "--save", "saved.bin")
    assert (site.root / "saved.bin").read_bytes() == bytes(range(256))
    assert ask(site, "status")["workers"] != []
    daemon.stop()  # which would sit out the step, had the cancel not reached it

    [session] = ask(site, "worker-sessions", "list")
    assert (session["status"], session["tasks_completed"], session["tasks_failed"]) == ("disconnected", 1, 1)
    assert record["id"] in site.orc("worker-sessions", "show", session["id"], "--tasks").stdout
    assert [one["status"] for one in ask(site, "work-records", "list")] == ["cancelled", "failed", "completed"]
    assert "count \\x1b[2J" in site.orc("lines", "show", "L").stdout

    site.orc("work-records", "edit", record["id"], "--add-tag", "audited")
    assert site.orc("work-records", "list", "--tag", "audited").stdout.count("L1") == 1
    site.orc("stations", "archive", "L1")
    assert "unarchive L1" in site.orc("stations", "run", "L1", code=1).stderr
    clock.now += 3600
    assert "Delete 3 work record(s)" in site.orc("work-records", "prune", "--older-than", "0s", code=1).stderr
    assert ask(site, "work-records", "prune", "--older-than", "0s", "--yes") == {"count": 3}
    site.orc("stations", "delete", "L2", "--yes")
    assert [one["short_code"] for one in ask(site, "stations", "list", "--include-archived")] == ["L1"]


def test_push_rewrites_no_file_and_pull_then_push_changes_nothing(either):
    site = either
    site.copy_examples()
    site.station("T1", COUNT, tags=["b", "a"], timeout_seconds=None, schedule_cron="@daily", name="Prüfung")
    written = definition_files(site)
    assert {change["action"] for change in ask(site, "push")} == {"created"}
    assert {change["action"] for change in ask(site, "pull") if change["code"] != "L"} == {"unchanged"}
    assert written.items() <= definition_files(site).items()
    for path in (site.root / ".orchestrator").glob("*/*.json"):
        path.unlink()
    pulled = ask(site, "pull")
    assert len(pulled) == len(written)  # with a file for line L, and without worker.json
    assert f"No changes ({len(pulled)} unchanged)" in site.orc("push").stdout


def test_one_bad_file_stops_a_push_and_is_named(remote, rules):
    remote.station("L1", COUNT)
    for fields, complaint in ({"schedule_cron": "0 0 30 2 *"}, "never fires"), ({"dependencies": ["L11"]}, "L11"):
        remote.station("L2", COUNT, **fields)
        error = remote.orc("push", code=2).stderr
        assert "stations/L2.json" in error and complaint in error and len(error.splitlines()) == 1
    remote.station("L2", COUNT)
    assert "created station L2" in remote.orc("push", "--dry-run").stdout
    assert rules.stations.list()["data"] == rules.lines.list()["data"] == []


def test_an_edit_changes_all_or_nothing(remote, rules):
    rules.stations.create(rig.station("L1", tags=["old"]))
    remote.orc("stations", "edit", "L1", "--short-code", "L2", "--add-tag", " spaced", code=2)
    edited = ask(remote, "stations", "edit", "L1", "--short-code", "L3", "--add-tag", "new", "--remove-tag", "old")
    assert (edited["short_code"], edited["tags"]) == ("L3", ["new"])


def test_profiles_are_private_and_rule_inside_a_project_only_when_named(site, url, admin_key, rules):
    options = "--api-url", url, "--api-key", admin_key["api_key"], "--api-secret", admin_key["api_secret"]
    file = site.write(".profiles/config.yml", "orgs: {}\n")
    file.chmod(0o644)
    site.orc("config", "profiles", "add", "prod", *options)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    listed = site.orc("config", "profiles", "list").stdout
    assert url in listed and admin_key["api_secret"] not in listed
    site.station("L1", COUNT)
    assert "embedded" in site.orc("push").stdout
    assert rules.stations.list()["data"] == []
    assert url in site.orc("push", "--profile", "prod").stdout
    assert ask(site, "-C", site.root.parent, "status")["stations"] == 1
    site.orc("config", "profiles", "add", "other", *options)
    site.orc("config", "profiles", "remove", "prod", "--yes")
    assert [profile["current"] for profile in ask(site, "config", "profiles", "list")] == [False]


def test_a_first_key_opens_a_server_which_stops_on_sigterm(site, database, serve):
    key = ask(site, "keys", "create", "eyes", "--role", "viewer", "--database", database)
    assert "no database" in site.orc("keys", "list", "--database", database + "x", code=1).stderr
    server = serve()
    site.env |= rig.environment(server.url, key)
    assert ask(site, "status")["key"]["role"] == "viewer"
    assert ask(site, "work-records", "list", "--tag", "caf\udce9") == []
    assert "needs admin" in site.orc("tags", "create", "urgent", code=1).stderr
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(60) == 0
    error = site.orc("stations", "list", code=1).stderr
    assert error.startswith(f"error: Cannot reach the orchestrator at {server.url}") and len(error.splitlines()) == 1


def test_the_schedule_command_prints_fire_times_with_offsets(site, database):
    site.station("L1", COUNT, schedule_cron="30 2 * * *", schedule_timezone="Europe/Berlin")
    times = ask(site, "stations", "schedule", "L1", "--from", "2027-03-27T00:00Z", "--count", "3")
    assert times == ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]


def test_the_shell_completes_commands_and_station_codes(site, database):
    def complete(*words):
        env = {"_FOB_ORC_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(["fob-orc", *words])}
        return site.orc(env=env | {"COMP_CWORD": str(len(words))}).stdout.split()

    site.station("L1", COUNT)
    site.station("M1", COUNT)
    assert complete("work-records", "pr") == ["prune"]
    assert complete("stations", "run", "L") == ["L1"]


def test_a_newer_database_is_refused_in_one_line(site, database):
    with Orchestrator(site.root / "temp/orchestrator.db") as rules, rules.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0999'")
    assert "Upgrade fob-lines" in site.orc("work-records", "list", code=1).stderr
