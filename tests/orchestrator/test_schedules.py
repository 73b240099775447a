from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice

import pytest

from fob_orc.rules import Orchestrator
from fob_orc.scheduler import CronTrigger, scheduling
from lib_worker import cron
from tests.orchestrator.rig import heartbeat, hello, station
from tests.support import until

HOUR = 3600


def fires(expression, start, count, zone="UTC"):
    found = islice(cron.fires(expression, zone, datetime.fromisoformat(start)), count)
    return [moment.isoformat(timespec="minutes") for moment in found]


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 * * 0", [3, 10, 17]),
        ("0 0 * * 7", [3, 10, 17]),
        ("0 0 * * SUN", [3, 10, 17]),
        ("@weekly", [3, 10, 17]),
        ("0 0 * * 1-5", [4, 5, 6]),
        ("0 0 13 * FRI", [8, 13, 15]),
    ],
)
def test_days_mean_what_they_mean_in_cron(expression, days):
    assert [int(moment[8:10]) for moment in fires(expression, "2027-01-02T00:00Z", 3)] == days


def test_half_past_two_comes_once_a_day_across_both_clock_changes():
    spring = fires("30 2 * * *", "2027-03-27T12:00Z", 2, "Europe/Berlin")
    assert spring == ["2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"]
    autumn = fires("30 2 * * *", "2027-10-30T12:00Z", 2, "Europe/Berlin")
    assert autumn == ["2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"]
    inside_the_repeated_hour = datetime.fromisoformat("2027-10-31T02:10+01:00")
    following = CronTrigger("30 2 * * *", "Europe/Berlin").get_next_fire_time(None, inside_the_repeated_hour)
    assert following == datetime.fromisoformat("2027-11-01T02:30+01:00")


@pytest.fixture
def hourly(rules, clock):
    """Makes an hourly station at one second past the hour, and returns its id."""
    clock.now = datetime.fromisoformat("2027-01-01T00:00:01Z").timestamp()
    return lambda **fields: rules.stations.create(station("L1", schedule_cron="@hourly", **fields))["id"]


def runs(rules):
    return [(record["status"], record["missed_ticks"]) for record in rules.records.list()["data"]]


@pytest.mark.parametrize(
    ("policy", "seconds", "expected"),
    [
        ("once", HOUR - 2, []),
        ("skip", HOUR + 5, [("pending", 0)]),
        ("once", 5.5 * HOUR, [("pending", 5)]),
        ("skip", 5.5 * HOUR, [("cancelled", 5)]),
        ("skip", 5 * HOUR, [("pending", 4)]),
    ],
)
def test_late_and_missed_ticks(rules, clock, hourly, policy, seconds, expected):
    id = hourly(schedule_missed=policy)
    clock.now += seconds
    rules.runs.tick(id)
    rules.runs.tick(id)
    assert runs(rules) == expected


def test_ticks_build_no_backlog_behind_a_slow_run(rules, clock, hourly):
    id = hourly()
    for _ in range(4):
        clock.now += HOUR
        rules.runs.tick(id)
    assert runs(rules) == [("pending", 3)]


def test_a_skipping_station_skips_ticks_that_fell_while_only_its_worker_was_down(rules, clock, hourly):
    id = hourly(schedule_missed="skip")
    clock.now += HOUR
    rules.runs.tick(id)
    clock.now += HOUR / 2
    rules.worker("local").open_session(hello("s1"))
    assert rules.worker("local").poll(heartbeat())["run"] == []
    assert runs(rules) == [("cancelled", 1)]


def test_a_schedule_owes_nothing_for_the_time_it_was_off(rules, clock, hourly):
    id = hourly(schedule_enabled=False)
    clock.now += 9.5 * HOUR
    rules.runs.tick(id)
    rules.stations.update(id, {"schedule_enabled": True})
    rules.runs.tick(id)
    assert runs(rules) == []


def test_switching_a_schedule_off_calls_off_its_waiting_run(rules, clock, hourly):
    id = hourly()
    clock.now += HOUR
    rules.runs.tick(id)
    rules.runs.trigger("L1")
    rules.definitions.push([], [station("L1", schedule_cron="@hourly", schedule_enabled=False)])
    assert runs(rules) == [("pending", 0), ("cancelled", 0)]


def test_a_run_left_with_a_dead_worker_does_not_swallow_the_ticks_of_a_moved_line(rules, clock, hourly):
    id = hourly()
    clock.now += HOUR
    rules.runs.tick(id)
    rules.worker("local").open_session(hello("s1"))
    rules.worker("local").poll(heartbeat())
    rules.lines.update("L", {"location": "spare"})
    clock.now += HOUR
    rules.runs.tick(id)
    rules.worker("spare").open_session(hello("s2", "other"))
    assert len(rules.worker("spare").poll(heartbeat("s2"))["run"]) == 1


def test_replicas_make_one_run_of_a_tick(rules, database, clock, hourly):
    id = hourly()
    clock.now += HOUR
    with Orchestrator(database, clock) as replica, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: one.runs.tick(id), [rules, replica] * 4))
    assert runs(rules) == [("pending", 0)]


def test_the_scheduler_fires_a_tick_when_it_comes(tmp_path, monkeypatch):
    monkeypatch.setitem(cron._NAMES, "@hourly", "* * * * * *")  # every second, so that the test need not wait
    with Orchestrator(tmp_path / "db") as rules, scheduling(rules):
        rules.stations.create(station("L1", schedule_cron="@hourly"))
        until(lambda: runs(rules) and runs(rules)[0][1] >= 1, seconds=25)


def in_june(site, year):
    """The project's own orchestrator, as if it were the first of June in that year."""
    return Orchestrator(site.root / "temp/orchestrator.db", lambda: datetime(year, 6, 1, tzinfo=UTC).timestamp())


def test_a_daemon_that_was_down_for_five_ticks_catches_up_with_one_run(site):
    site.steps('@define_step(slug="check")\ndef check(config): pass')
    site.write(".orchestrator/stations/L1.json", station("L1", schedule_cron="@yearly"))
    with in_june(site, datetime.now(UTC).year - 5) as rules:
        rules.stations.create(station("L1", schedule_cron="@yearly"))
        daemon = site.start()
        until(lambda: runs(rules) == [("completed", 5)])
        daemon.stop()
        assert runs(rules) == [("completed", 5)]


def test_a_run_that_outlasts_its_interval_is_followed_by_one_tick_and_one_run_by_hand(site):
    site.steps("""
        @define_step(slug="slow")
        def slow():
            os.mkdir("busy")  # fails a run that overlaps another
            while not os.path.exists("go"):
                time.sleep(0.02)
            os.rmdir("busy")
    """)
    site.station("L1", "slow", schedule_cron="@yearly", concurrency=4)
    site.start()
    year = datetime.now(UTC).year
    for ahead in range(1, 6):
        with in_june(site, year + ahead) as rules:
            rules.runs.tick(rules.stations.get("L1")["id"])
            until(lambda: rules.records.list(status="running")["data"])
    with in_june(site, year + 6) as rules:
        rules.runs.trigger("L1")
        site.write("go", "")
        until(lambda: not {"pending", "running"} & {status for status, _ in runs(rules)})
        assert runs(rules) == [("completed", 0), ("completed", 4), ("completed", 1)]
