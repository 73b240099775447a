from concurrent.futures import ThreadPoolExecutor

import pytest

from fob_orc import limits
from fob_orc.errors import Refused
from fob_orc.rules import Orchestrator
from fob_orc.rules.workers import has_news
from tests.orchestrator.rig import heartbeat, hello, report, station
from tests.support import until


@pytest.fixture
def worker(orc):
    orc.stations.create(station("L1"))
    worker = orc.worker("local")
    worker.open_session(hello("s1"))
    return worker


def listed(answer, kind):
    return [order["id"] for order in answer[kind]]


def refusal(call, *arguments):
    with pytest.raises(Refused) as caught:
        call(*arguments)
    return caught.value


def test_a_lost_claim_is_handed_out_again_and_a_live_run_never_is(orc, worker, clock):
    id = orc.runs.trigger("L1")
    assert listed(worker.poll(heartbeat()), "run") == listed(worker.poll(heartbeat()), "run") == [id]
    assert worker.poll(heartbeat(held=[id]))["run"] == []
    worker.report("project", "s1", [report(id, "running")])
    clock.now += 86400
    answer = worker.poll(heartbeat(held=[id]))
    assert answer["run"] == answer["unaccounted"] == []
    answer = worker.poll(heartbeat())
    assert (answer["run"], listed(answer, "unaccounted")) == ([], [id])


def test_a_trigger_from_another_process_ends_a_long_poll(worker, database):
    idle = heartbeat(revision=worker.poll(heartbeat())["revision"])
    with ThreadPoolExecutor() as pool, Orchestrator(database) as other:
        polling = pool.submit(worker.poll, idle, limits.POLL_SECONDS)
        with pytest.raises(TimeoutError):
            polling.result(0.3)
        id = other.runs.trigger("L1")
        assert listed(polling.result(), "run") == [id]


def test_a_key_revoked_during_a_long_poll_is_handed_no_run(worker, rules):
    idle = heartbeat(revision=worker.poll(heartbeat())["revision"])
    with ThreadPoolExecutor() as pool:
        polling = pool.submit(worker.poll, idle, limits.POLL_SECONDS)
        until(lambda: rules.database.bell._listeners)
        rules.keys.revoke("root")
        rules.runs.trigger("L1")
        assert refusal(polling.result).status == 401


def test_a_cancel_reaches_the_worker_once_and_its_last_counts_are_kept(orc, worker):
    unclaimed = orc.runs.trigger("L1")
    orc.runs.cancel(unclaimed)
    id = orc.runs.trigger("L1")
    assert listed(worker.poll(heartbeat()), "run") == [id]
    assert orc.runs.cancel(id)["status"] == "cancelled"
    assert worker.poll(heartbeat(held=[id]))["cancel"] == [id]
    assert worker.poll(heartbeat(held=[id], cancelling=[id]))["cancel"] == []
    worker.report("project", "s1", [report(id, "running", 2)])
    assert orc.records.get(id)["status"] == "cancelled"
    worker.report("project", "s1", [report(id, "cancelled", 3), report("over")])
    assert orc.records.get(id)["done_count"] == 3
    events = [event["event"] for event in orc.records.activity(id)]
    assert events == ["created", "claimed", "started", "cancel_requested", "cancelled"]
    assert refusal(orc.runs.cancel, "over").status == 409


def test_a_location_has_one_worker(orc, worker, clock):
    second = refusal(worker.open_session, hello("s2", "rival"))
    assert (second.status, second.code, "local/host" in str(second)) == (409, "LOCATION_IN_USE", True)
    worker.open_session(hello("s3"))
    assert refusal(worker.poll, heartbeat("s1")).code == "REPLACED"
    worker.report("project", "s1", [report("begun", "running")])
    waiting = orc.runs.trigger("L1")

    clock.now += limits.SESSION_SECONDS + 1
    worker.open_session(hello("s4", "rival"))
    assert orc.records.get("begun")["status"] == "failed"
    assert listed(worker.poll(heartbeat("s4")), "run") == [waiting]
    assert refusal(worker.report, "project", "s3", [report("late")]).code == "REPLACED"
    worker.close_session("s4")
    assert [session["status"] for session in orc.sessions.list()["data"]] == ["disconnected", "expired", "expired"]


def test_a_worker_cannot_touch_the_runs_of_another_location(orc, worker):
    id = orc.runs.trigger("L1")
    elsewhere = orc.worker("zürich")
    elsewhere.open_session(hello("z1", "other"))
    assert elsewhere.poll(heartbeat("z1"))["run"] == []
    assert set(elsewhere.report("other", "z1", [report(id), report("new")])) == {id, "new"}
    orc.lines.update("L", {"location": "zürich"})
    assert listed(elsewhere.poll(heartbeat("z1")), "run") == [id]
    assert worker.report("project", "s1", [report("from-before-the-move")]) == {}


def test_a_session_counts_each_run_once(orc, worker):
    timings = [{"slug": slug, "seconds": 0.1, "calls": 1} for slug in ("fetch", "post")]
    for _ in range(2):
        worker.report("project", "s1", [report("a", step_timings=timings), report("b", "failed", step_timings=timings)])
    session = orc.sessions.get("s1")
    assert (session["tasks_completed"], session["tasks_failed"], len(session["recent_tasks"])) == (1, 1, 2)
    assert [(step["completed"], step["failed"]) for step in session["slug_breakdown"]] == [(2, 0), (1, 1)]


def test_a_cancel_ends_a_long_poll_that_began_before_the_run(orc, worker):
    beat = heartbeat(revision=worker.poll(heartbeat())["revision"])
    worker.report("project", "s1", [report("watched", "running")])
    orc.runs.cancel("watched")
    assert has_news(answer := worker.poll(beat), beat) and answer["cancel"] == ["watched"]
    assert not has_news(worker.poll(beat | {"cancelling": ["watched"]}), beat)
