import json
import random
import signal
import time

import psutil
import pytest

from fob_worker import control
from fob_worker.stopping import Signals
from lib_worker.project import Project
from lib_worker.running.line_run import run_line
from tests.core import forked
from tests.support import conveyor, intake, until

WORK = '@define_step(slug="work")\ndef work(workpiece): workpiece.write_json("version.json", %r)'
GATED = """
import subprocess

@define_step(slug="work")
def work(workpiece):
    if workpiece.id.startswith("slow"):
        child = subprocess.Popen(["sleep", "600"])
        Path(".pids").write_text(f"{os.getpid()} {child.pid}")
        os.rename(".pids", "pids")
        while not Path("gate").exists():
            time.sleep(0.02)
        child.kill()
    workpiece.write_json("version.json", "old")
"""


def records(site):
    return json.loads(site.orc("work-records", "list", "--json", "--limit", 500).stdout)


def in_step(site):
    until((site.root / "pids").exists)
    return [psutil.Process(int(pid)) for pid in (site.root / "pids").read_text().split()]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_says_what_it_will_do_and_an_idle_one_writes_no_records(site):
    site.steps(WORK % 1 + '\n@define_step(slug="talk")\ndef talk(workpiece): print("hello \\x1b[31m")')
    site.line("work", "talk", watch=True)
    site.station("M0", "work", line="M")
    site.station("M1", "work", line="M", schedule_cron="30 6 1 1 *", schedule_timezone="Europe/Berlin")
    site.drop(".DS_Store", "x")
    site.write("temp/stations/L0/output/stray.txt", "")
    daemon = site.start("--log-json")
    assert records(site) == []
    assert "Another worker" in site.fob("start", code=1).stderr
    site.drop("a.txt", "a")
    until(lambda: site.bin("L1/output") == ["a"])
    site.drop("b.txt", "b")
    assert "L1       0      0      2" in site.run().stdout
    daemon.stop()
    events = [json.loads(line) for line in daemon.output.splitlines()]
    said = {(event["event"], event.get("station")): event for event in events}
    assert said["watching", "L1"]["message"] == "watches L0/output, L1/input"
    assert "06:30 CET" in said["scheduled", "M1"]["message"] and said["untriggered", "M0"]["level"] == "warning"
    assert said["print", "L1"].items() >= {"workpiece": "b", "message": "hello \x1b[31m"}.items()


def test_edits_are_picked_up_and_a_run_in_progress_finishes_on_the_old_code(site):
    site.steps(GATED)
    site.line("work", watch=True)
    site.station("M0", intake(source_dir="other"), line="M", watch_enabled=True)
    daemon = site.start()
    site.drop("slow", "slow")
    in_step(site)
    site.steps(WORK % "new")
    daemon.wait_for("reloaded")
    site.write("gate", "")
    site.drop("second", "2")
    until(lambda: len(site.bin("L1/output")) == 2)
    assert [site.read(f"L1/output/{name}/version.json") for name in ("slow", "second")] == ["old", "new"]

    site.steps('@define_step(slug="work")\ndef work(:')
    daemon.wait_for("cannot be loaded: src/steps/steps.py:5: SyntaxError")
    site.drop("third", "3")
    site.write("other/elsewhere", "4")
    until(lambda: site.bin("L0/output") + site.bin("L1/input") == ["third"] and site.bin("M0/output"))
    site.write(".orchestrator/stations/L1.json", "{")
    daemon.wait_for("L1.json:1:2: not valid JSON")
    site.line("work", watch=True)
    site.steps(WORK % "mended")
    until(lambda: "third" in site.bin("L1/output"))
    assert site.bin("L1/failed") == []


def test_a_time_out_kills_the_step_and_its_child_and_a_segfault_gets_three_tries(site):
    site.steps("""
        import ctypes, subprocess

        @define_step(slug="work")
        def work(workpiece):
            with open("calls", "a") as calls:
                print(workpiece.id, file=calls)
            if workpiece.id == "b-hangs":
                Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
                ctypes.PyDLL(None).sleep(600)
            if workpiece.id == "c-crashes":
                ctypes.string_at(0)
    """)
    site.line("work", timeout_seconds=2)
    for name in "a", "b-hangs", "c-crashes", "d":
        site.drop(name, name)
    site.run()
    assert site.bin("L1/output") == ["a", "d"]
    assert "timed out after 2 s" in site.read("L1/failed/b-hangs/error.json")["message"]
    assert "SIGSEGV" in site.read("L1/failed/c-crashes/error.json")["message"]
    assert sorted((site.root / "calls").read_text().split()) == ["a", "b-hangs", *["c-crashes"] * 3, "d"]
    child = int((site.root / "child").read_text())
    assert not psutil.pid_exists(child) or gone(psutil.Process(child))


@pytest.mark.parametrize("twice", [False, True])
def test_a_signal_drains_and_a_second_stops_at_once(site, twice):
    site.steps(GATED)
    site.line("work", watch=True, timeout_seconds=None)
    for name in "a", "slow", "z":
        site.write(f"temp/stations/L1/input/{name}/pointer.json", "{}")
    daemon = site.start()
    processes = in_step(site)
    until(lambda: site.bin("L1/output") == ["a"])  # a finished one does not wait for the next
    site.drop("meanwhile", "m")
    until(lambda: site.bin("L0/output") == ["meanwhile"])
    daemon.process.send_signal(signal.SIGINT)
    daemon.wait_for("Stopping")
    daemon.process.terminate() if twice else site.write("gate", "")
    assert daemon.process.wait(20) == 0
    assert site.bin("L1/input") == (["slow", "z"] if twice else ["z"])
    assert site.bin("L1/doing") == [] and until(lambda: all(map(gone, processes)))
    (record,) = [record for record in records(site) if record["station"] == "L1"]
    assert (record["status"], record["done_count"]) == ("cancelled", 1 if twice else 2)


def test_a_run_that_has_not_begun_at_a_stop_is_left_for_the_next_start(site):
    site.steps(GATED + '\n@define_step(slug="note")\ndef note(): print("ran", file=open("ran", "a"))')
    site.station("L1", "work", watch_enabled=True)
    site.station("M0", "note", line="M")
    site.write("temp/stations/M0/.state/paused", "")
    site.write("temp/stations/L1/input/slow/pointer.json", "{}")
    daemon = site.start()
    in_step(site)
    site.orc("stations", "run", "M0")
    daemon.process.terminate()
    daemon.wait_for("Stopping")
    site.orc("stations", "run", "M0")
    site.write("gate", "")
    assert daemon.process.wait(20) == 0
    site.path("M0/.state/paused").unlink()
    site.start()
    until(lambda: [each["status"] for each in records(site) if each["station"] == "M0"] == ["completed"] * 2, 20)
    assert (site.root / "ran").read_text() == "ran\nran\n"


def test_no_runner_outlives_a_killed_daemon_and_the_kill_counts_against_nobody(site):
    site.steps(GATED)
    site.line("work", watch=True)
    site.drop("slow", "slow")
    for _ in range(3):
        daemon = site.start()
        in_step(site)
        processes = psutil.Process(daemon.process.pid).children(recursive=True)
        daemon.kill()
        until(lambda processes=processes: all(map(gone, processes)))
        (site.root / "pids").unlink()
    site.write("gate", "")
    site.run()
    assert site.bin("L1/output") == ["slow"]
    statuses = sorted(record["status"] for record in records(site) if record["station"] == "L1")
    assert statuses == ["completed", "failed", "failed", "failed"]


def test_2000_workpieces_are_published_once_through_20_random_kills(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): workpiece.write_json("worked.json", workpiece.id)')
    site.line("work", watch=True, concurrency=2)
    site.station("L2", conveyor("L1/output", "L2"), "work", watch_enabled=True)
    chance = random.Random(7)
    for kill in range(20):
        for number in range(kill * 100, kill * 100 + 100):
            site.drop(f"{number}.txt", str(number))
        daemon = site.start()
        time.sleep(chance.uniform(0, 0.15))
        daemon.kill()
    site.run()
    assert site.bin("L2/output") == site.bin("L1/done") == sorted(map(str, range(2000)))
    assert "2000 taken in, 2000 live" in site.audit().stdout
    assert sum(record["done_count"] for record in records(site)) == 3 * 2000


def test_a_wait_wakes_a_station_that_is_not_watched_and_a_watch_path_does_not_spin(site):
    site.steps("""
        @define_step(slug="work")
        def work(workpiece, ctx):
            if not (ctx.state_dir / "waited").exists():
                (ctx.state_dir / "waited").touch()
                raise Wait(seconds=1)

        @define_step(slug="read")
        def read():
            with open("reads", "a") as reads:
                reads.write(Path("queue.txt").read_text())
    """)
    site.station("L1", "work")
    site.station("M0", {"slug": "read", "config": {"watch_path": "queue.txt"}}, line="M", watch_enabled=True)
    site.write("temp/stations/L1/input/a/pointer.json", "{}")
    site.write("queue.txt", "1")
    site.start()
    site.orc("stations", "run", "L1", "--wait")
    until(lambda: site.bin("L1/output") == ["a"])
    site.write("queue.txt", "2")
    until(lambda: "2" in (site.root / "reads").read_text())
    assert (site.root / "reads").read_text() == "12"


def test_stations_share_a_rate_limit_that_outlasts_a_restart(site):
    site.steps(WORK % 1)
    site.write(".orchestrator/worker.json", {"limits": {"erp": "3/hour"}})
    for code in "L1", "L2":
        site.station(code, "work", rate_limit="erp")
        for name in "abc":
            site.write(f"temp/stations/{code}/input/{name}/pointer.json", "{}")
    for _ in range(2):
        assert "the rate limit erp" in site.run().stderr
        assert len(site.bin("L1/output") + site.bin("L2/output")) == 3


def test_a_raised_rate_limit_holds_at_once_and_a_retry_gets_the_step_as_just_mended(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): raise Fail("broken")')
    site.station("L1", "work", rate_limit="1/day", watch_enabled=True)
    for name in "ab":
        site.write(f"temp/stations/L1/input/{name}/pointer.json", "{}")
    site.start().wait_for("run completed")
    site.station("L1", "work", rate_limit="9/day", watch_enabled=True)
    until(lambda: site.bin("L1/failed") == ["a", "b"])
    site.steps(WORK % "mended")
    control.ask(Project(site.root), None, "retry", ids=["a"], by="eve")
    until(lambda: site.bin("L1/output") == ["a"])


@pytest.mark.timeout(60)
def test_a_command_does_not_sit_out_a_wait_at_a_station_that_an_edit_has_broken(site):
    site.steps("""
        @define_step(slug="work")
        def work(workpiece):
            Path("src/steps/steps.py").write_text("(")
            raise Wait(seconds=30)
    """)
    site.station("L1", "work")
    site.write("temp/stations/L1/input/a/pointer.json", "{}")
    site.start()
    assert "L1 can no longer run" in site.run().stderr


@pytest.mark.timeout(30)
def test_a_command_returns_when_the_stations_have_stopped_before_it_looks(site, monkeypatch):
    site.station("L0", intake())
    monkeypatch.chdir(site.root)
    with forked.open_floor(site.root) as floor:
        Signals().drain(floor)
        assert [run["status"] for run in run_line(floor, "L", {})["runs"]] == ["cancelled"]
