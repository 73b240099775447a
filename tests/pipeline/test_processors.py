import asyncio
import errno
import itertools
import sqlite3
import threading
from datetime import UTC, datetime

import pytest

from lib_worker.errors import DefinitionError, FobError, NewerFormatError
from lib_worker.pipeline import BaseLink, ChoiceLink, DirectLink, Drop, Pipeline, Result, Sink
from tests.support import until


def emptied(queue):
    return [item.payload for item in iter(queue.pop, None)]


def broken(item):
    raise ValueError("no such account")


def sql(pipeline, statement):
    with pipeline.database.writing() as db:
        db.execute(statement)


def test_an_item_keeps_its_id_and_headers_and_its_tries_start_again_after_a_move(pipeline, a, b):
    seen = []

    def fail_once(item):
        seen.append((item.id, item.tries, item.headers))
        assert item.tries
        return Result(headers={"hop": 1})

    DirectLink(a, b).on_data(fail_once)
    Sink(b).on_data(fail_once)
    id = a.push("x", headers={"from": "bank"})
    pipeline.drain()
    before, after = {"from": "bank"}, {"from": "bank", "hop": 1}
    assert seen == [(id, 0, before), (id, 1, before), (id, 0, after), (id, 1, after)]


def test_returning_none_moves_the_item_on_unchanged(pipeline, a, b):
    DirectLink(a, b).on_data(lambda item: item.payload.clear())
    a.push({"n": 1})
    assert pipeline.drain() == {"a->b": {"done": 1, "dropped": 0, "failed_tries": 0, "dead_letters": 0}}
    assert (a.size(), emptied(b)) == (0, [{"n": 1}])


@pytest.mark.parametrize("payload", [0, "", False, None, [], {"other": 1}])
def test_payload_beats_update(pipeline, a, b, payload):
    DirectLink(a, b).on_data(lambda item: Result(payload=payload, update={"$inc": {"n": 1}}))
    a.push({"n": 1})
    pipeline.drain()
    assert repr(emptied(b)) == repr([payload])


def test_an_update_applies_to_the_stored_payload_and_the_function_may_be_async(pipeline, a, b):
    async def count(item):
        item.payload["n"] = 50
        return Result(update={"$inc": {"n": 1}})

    DirectLink(a, b).on_data(count)
    a.push({"n": 1})
    pipeline.drain()
    assert emptied(b) == [{"n": 2}]


@pytest.mark.parametrize(
    ("processor", "result", "seconds"),
    [
        ({"delay": 5}, {}, 5),
        ({"delay": 5, "mature": 1_000_007_000}, {}, 7),
        ({"mature": 1_000_007_000}, {"delay": 3}, 3),
        ({"delay": 5}, {"delay": 0}, 0),
        ({"delay": 5}, {"delay": 3, "mature": datetime.fromtimestamp(1_000_009, UTC)}, 9),
    ],
)
def test_the_results_timing_beats_the_processors_and_mature_beats_delay(
    pipeline, clock, a, b, processor, result, seconds
):
    DirectLink(a, b, **processor).on_data(lambda item: Result(**result))
    a.push(1)
    pipeline.drain()
    clock.now = 1_000_000 + seconds - 0.001
    assert b.pop() is None
    clock.now = 1_000_000 + seconds
    assert b.pop().payload == 1


def test_an_item_is_dropped_by_raising_or_by_its_result(pipeline, a, b):
    def sieve(item):
        if item.payload == 0:
            raise Drop
        return Result(drop=item.payload == 1)

    DirectLink(a, b).on_data(sieve)
    a.push_many(range(3))
    assert pipeline.drain()["a->b"]["dropped"] == 2
    assert (emptied(b), pipeline.deadletter.size()) == ([2], 0)


def test_a_sink_ignores_the_result(pipeline, a):
    Sink(a).on_data(lambda item: {1, 2})
    a.push(1)
    assert pipeline.drain()["a->(sink)"]["done"] == 1


@pytest.mark.parametrize(
    ("options", "delays"),
    [
        ({}, [1, 3, 5, 7]),
        ({"retry_factor_t": 0, "retry_base_t": 4}, [4] * 4),
        ({"retry_factor_t": 0, "retry_base_t": 0}, [0] * 4),
    ],
)
def test_a_failed_try_is_delayed(pipeline, clock, a, options, delays):
    times = []
    Sink(a, **options).on_data(lambda item: times.append(clock.now) or broken(item))
    a.push(1)
    while due := pipeline.run_due():
        clock.now = due
    assert [later - earlier for earlier, later in itertools.pairwise(times)] == delays


def test_the_last_failed_try_makes_a_dead_letter(pipeline):
    queue = pipeline.queue("rows", max_tries=2)
    Sink(pipeline.queue("rows"), retry_base_t=0).on_data(broken)
    id = queue.push({"n": 1}, headers={"from": "bank"})
    assert pipeline.drain()["rows->(sink)"] == {"done": 0, "dropped": 0, "failed_tries": 2, "dead_letters": 1}
    dead = pipeline.deadletter.pop()
    assert (queue.size(), dead.id, dead.payload, dead.error) == (0, id, {"n": 1}, "ValueError: no such account")
    at = "1970-01-12T13:46:40.000+00:00"
    assert dead.headers == {"from": "bank", "x-dl-from-queue": "rows", "x-dl-t": at, "x-dl-tries": 2}


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (None, "has no dst"),
        (Result(dst="c"), "no dst 'c'"),
        (Result(dst=1), "no dst 1"),
        (Result(dst=-1), "no dst -1"),
        (Result(dst=False), "no dst False"),
        (Result(dst=0, payload={1, 2}), "payload cannot be stored as JSON"),
        (Result(dst=0, payload=float("nan")), "payload cannot be stored as JSON"),
        (Result(dst=0, update={"$incr": {"n": 1}}), "unknown update operator '$incr'"),
        (Result(dst=0, delay="soon"), "delay must be a number"),
        (Result(dst=0, headers=[1]), "headers must be a dict"),
        ({"dst": 0}, "returned a dict"),
    ],
)
def test_a_bad_result_is_an_event_and_costs_that_item_a_try(pipeline, a, b, result, words):
    events = []
    link = ChoiceLink(a, [b]).on_data(lambda item: result if item.payload["n"] else Result(dst="b"))
    link.on_error(events.append).on_error(broken)
    a.push_many([{"n": 1}, {"n": 0}])
    pipeline.run_due()
    ((event,), (item,)) = events, a.peek()
    assert (event.on, event.elem.payload, item.tries, emptied(b)) == ("next-queue", {"n": 1}, 1, [{"n": 0}])
    assert words in str(event.error) and words in item.error
    assert event.opts.get("dst") == getattr(result, "dst", None)


def test_with_no_listener_an_event_is_logged(pipeline, a, b, caplog):
    ChoiceLink(a, [b]).on_data(lambda item: Result(dst="nowhere"))
    a.push(1)
    pipeline.run_due()
    assert "next-queue" in caplog.text and "'nowhere'" in caplog.text


def drop(item):
    raise Drop


@pytest.mark.parametrize(
    ("on", "refused", "function"),
    [
        ("src-queue-pop", "UPDATE ON items WHEN new.holder > ''", print),
        ("src-queue-commit-on-error", "DELETE ON items", drop),
        ("src-queue-rollback-on-error", "UPDATE ON items WHEN new.tries > 0", broken),
        ("src-queue-commit-on-drop", "DELETE ON items", lambda item: Result(drop=True)),
        ("next-queue", "UPDATE ON items WHEN new.queue = 'b'", lambda item: None),
    ],
)
def test_trouble_with_the_store_is_an_event_and_loses_nothing(pipeline, a, b, on, refused, function):
    events = []
    link = DirectLink(a, b).on_data(function).on_error(events.append)
    a.push(1)
    sql(pipeline, f"CREATE TRIGGER trouble BEFORE {refused} BEGIN SELECT raise(ABORT, 'refused'); END")
    with pytest.raises(sqlite3.Error):
        pipeline.drain()
    assert [(event.on, event.elem is None) for event in events] == [(on, on == "src-queue-pop")]
    sql(pipeline, "DROP TRIGGER trouble")
    link.on_data(lambda item: None)
    pipeline.drain()
    assert emptied(b) == [1]


def test_a_started_processor_outlasts_trouble_with_the_store(pipeline, a, b):
    sql(pipeline, "CREATE TRIGGER trouble BEFORE UPDATE OF queue ON items BEGIN SELECT raise(ABORT, 'no'); END")
    a.push(1)
    DirectLink(a, b).on_error(lambda event: sql(pipeline, "DROP TRIGGER trouble")).start(lambda item: None)
    assert until(b.pop).payload == 1


def test_a_payload_damaged_in_the_file_ends_as_a_dead_letter(pipeline, a, b):
    a.push_many([1, 2])
    sql(pipeline, "UPDATE items SET payload = '{oops' WHERE payload = '1'")
    DirectLink(a, b).on_data(lambda item: None)
    pipeline.drain()
    dead = pipeline.deadletter.pop()
    assert (emptied(b), dead.payload) == ([2], "{oops") and "not JSON" in dead.error


def test_a_cancelled_task_is_a_failed_try(pipeline, a):
    async def cancelled(item):
        raise asyncio.CancelledError

    Sink(a).on_data(cancelled)
    a.push(1)
    pipeline.drain()
    assert pipeline.deadletter.pop().error == "CancelledError"


def test_a_full_disk_costs_no_try(pipeline, a):
    def write(item):
        raise OSError(errno.ENOSPC, "No space left on device")

    Sink(a).on_data(write)
    a.push(1)
    with pytest.raises(OSError, match="No space"):
        pipeline.drain()
    assert a.pop().tries == 0


def test_pushes_inside_the_function_commit_with_the_move_or_not_at_all(pipeline, a, b):
    sizes = []

    def split(item, link):
        link.dst().push_many([f"part {item.tries}"])
        if item.payload == "whole":
            link.src().push("again")
        sizes.append(b.size())
        if item.payload == "whole" and item.tries < 2:
            return broken(item) if item.tries else Result(update={"$bad": {}})

    DirectLink(a, b).on_data(split).on_error(lambda event: None)
    a.push("whole")
    pipeline.drain()
    assert (sizes, emptied(b)) == ([0, 0, 0, 2], ["whole", "part 2", "again", "part 0"])


def test_earliest_due_goes_first_then_first_in(pipeline, clock, a):
    a.push("late", delay=9)
    a.push("soon", mature=(clock.now + 2) * 1000)
    a.push_many(["first", "second"])
    assert (a.size(), emptied(a)) == (4, ["first", "second"])
    clock.now += 9
    assert emptied(a) == ["soon", "late"]


def test_stop_finishes_the_item_in_hand(pipeline, a, b):
    in_hand = threading.Event()

    def slow(item, link):
        in_hand.set()
        assert link.stopping.wait(60)

    a.push_many([1, 2])
    link = DirectLink(a, b).start(slow)
    assert in_hand.wait(60)
    link.stop()
    assert (emptied(b), a.size()) == ([1], 1)
    link.start(lambda item: None)
    pipeline.drain()
    assert emptied(b) == [2]


def test_wrong_links_are_refused_at_construction(pipeline, a, b, tmp_path):
    with Pipeline(tmp_path / "other") as other:
        with pytest.raises(ValueError, match="different pipelines"):
            DirectLink(a, other.queue("b"))
        with pytest.raises(ValueError, match="different pipelines"):
            ChoiceLink(a, [b, other.queue("c")])
    with pytest.raises(TypeError, match="cannot be used directly"):
        BaseLink(a)
    with pytest.raises(TypeError, match="not a queue"):
        Sink("a")
    with pytest.raises(ValueError, match="retry_base_t"):
        Sink(a, retry_base_t=-1)
    assert pipeline.links == []
    with pytest.raises(DefinitionError, match="no function"):
        Sink(a).start()
    with pytest.raises(DefinitionError, match="yield"):
        Sink(a).on_data(lambda item: (yield))


def test_a_bad_push_adds_nothing(a):
    with pytest.raises(TypeError, match="JSON"):
        a.push_many([1, object()])
    with pytest.raises(TypeError, match="list of payloads"):
        a.push_many({"a": 1})
    with pytest.raises(ValueError, match="16 MB"):
        a.push("x" * (17 << 20))
    assert a.size() == 0


def test_each_seed_counts_once(tmp_path):
    for _ in range(2):
        with Pipeline(tmp_path) as pipeline:
            pipeline.seed(pipeline.queue("a"), [1, 2])
            pipeline.seed(pipeline.queue("a"), [3])
            assert [item.payload for item in pipeline.queue("a").peek()] == [1, 2, 3]


def test_a_newer_or_damaged_file_is_refused(pipeline, tmp_path):
    sql(pipeline, "PRAGMA user_version = 99")
    with pytest.raises(NewerFormatError):
        Pipeline(pipeline.database.folder)
    (tmp_path / "pipeline.db").write_text("not a database" * 100)
    with pytest.raises(FobError, match="damaged"):
        Pipeline(tmp_path)


def test_retried_items_arrive_in_the_order_that_keuss_gives(pipeline, clock, a, b):
    def failing(number):
        return lambda item: broken(item) if item.payload["a"] == number and item.tries < 3 else None

    DirectLink(a, b).on_data(failing(3))
    DirectLink(b, pipeline.queue("c")).on_data(failing(1))
    for number in range(5):
        a.push({"a": number})
        pipeline.run_due()
        clock.now += 0.2
    pipeline.drain()
    assert [payload["a"] for payload in emptied(pipeline.queue("c"))] == [0, 2, 4, 1, 3]


def test_a_choice_that_cycles_deals_as_keuss_does(pipeline, a):
    queues, turns = [pipeline.queue(name) for name in "xyz"], itertools.cycle([0, "y", 2])
    ChoiceLink(a, queues).on_data(lambda item: Result(dst=next(turns)))
    a.push_many(range(17, 0, -1))
    pipeline.drain()
    assert list(map(emptied, queues)) == [list(range(first, 0, -3)) for first in (17, 16, 15)]


def test_processors_tell_their_names_and_queues(pipeline, a, b):
    c = pipeline.queue("c")
    direct, choice = DirectLink(a, b), ChoiceLink(a, [b, c])
    assert [direct.name(), choice.name(), Sink(a).name()] == ["a->b", "a->{b,c}", "a->(sink)"]
    assert (direct.src(), direct.dst(), choice.dst_by_idx(1), choice.dst_by_name("b")) == (a, b, c, b)
    assert (choice.dst_dimension(), choice.dst_names()) == (2, ["b", "c"])


def test_no_function_sees_an_item_whose_move_is_not_synced(pipeline, a, b, monkeypatch):
    events, sync = [], pipeline.database.sync

    def traced_sync():
        if threading.current_thread() is threading.main_thread():
            events.append("sync")
        sync()

    a.push(1)
    monkeypatch.setattr(pipeline.database, "sync", traced_sync)
    DirectLink(a, b).on_data(lambda item: events.append("a"))
    Sink(b).on_data(lambda item: events.append("b"))
    pipeline.drain()
    assert events == ["sync", "a", "sync", "b"]
