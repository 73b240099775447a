import asyncio
import json
import re
import threading

import pytest

from lib_worker.errors import FobError, NewerFormatError
from lib_worker.workflow import Action, Workflow, WorkflowFailed
from lib_worker.workflow.status import describe
from tests.workflow.parts import Do, FailOnce, Killed, Refuse, Slow, die, effects, flow, keys


def test_next_catch_and_finally_chain_like_promises(run):
    def define(w):
        w.next(lambda: Refuse("a")).next(lambda: Do("skipped")).catch(lambda error: Do(error)).finally_(lambda: Do("z"))

    assert run(flow(define)) == "a refused"
    assert effects == ["a", "a refused", "z"]


def test_a_callback_gets_one_bare_result_for_each_action(run):
    def define(w):
        w.next(lambda: Action.resolve({"x": 1}))
        w.next(lambda result: effects.append(result) or [Action.resolve({"x": 1}), Action.resolve({"x": 2})])
        w.next(lambda first, second: effects.append((first, second)))
        w.next(lambda nothing: Do([nothing]))
        w.next(lambda n=7: [Do(n)])
        w.next(lambda *results: effects.append(results))

    assert run(flow(define)) is None
    assert effects == [{"x": 1}, ({"x": 1}, {"x": 2}), [None], 7, (7,)]


@pytest.mark.parametrize(("last", "result"), [(Do(1), 1), ([Do(1)], [1]), ([Do(1), Do(2)], [1, 2]), ([], [])])
def test_the_result_is_that_of_the_last_step_and_a_second_run_only_repeats_it(run, last, result):
    for _ in range(2):
        assert run(flow(lambda w: w.next(lambda: last).catch(lambda: Do("never")))) == result
    assert len(effects) == len(set(effects))


def test_an_action_has_its_argument_bag_and_key_after_init(run):
    class Greet(Action):
        async def init(self):
            self.greeting = "hello"

        async def main(self):
            return [self.greeting, self.argument, self.bag, self.result, len(self.idempotency_key)]

    class Greeter(Workflow):
        def init(self):
            self.names = {7: "seven"}

        def define(self):
            self.next(self.greet)

        async def greet(self):
            await asyncio.sleep(0)
            return Greet(self.names[self.argument["id"]])

    assert run(Greeter({"id": 7})) == ["hello", "seven", {}, None, 32]


def test_a_list_runs_concurrently_and_is_awaited_whole_and_catch_gets_its_first_error(run):
    together = threading.Barrier(3, timeout=60)

    class Meet(Action):
        def main(self):
            together.wait()
            effects.append("met")
            assert self.argument, "second"

    def define(w):
        w.next(lambda: [Meet(1), Action.reject({"code": 1}), Meet(0), Slow("slow"), Meet(1)])
        w.catch(lambda error: Action.resolve([error, sorted(effects)]))

    assert run(flow(define)) == [{"code": 1}, ["met", "met", "met", "slow"]]


@pytest.mark.parametrize(
    ("first", "last", "error"),
    [(Refuse("a"), Do("z"), "a refused"), (Do("a"), Refuse("z"), "z refused"), (Refuse("a"), Action.reject(0), 0)],
)
def test_finally_keeps_the_outcome_unless_it_fails(run, first, last, error):
    for _ in range(2):
        with pytest.raises(WorkflowFailed) as failed:
            run(flow(lambda w: w.next(lambda: first).finally_(lambda: last)))
        assert failed.value.error == error
    assert effects.count("a") == 1


def test_the_steps_that_orbits_takes_are_taken(run):
    def step(number, actions):
        return lambda: effects.append(number) or actions

    def define(w):
        w.next(step(0, Action.resolve())).next(step(1, [Action.resolve(), Action.reject()]))
        w.next(step(2, Action.resolve())).catch(step(3, Action.resolve())).next(step(4, None))

    run(flow(define))
    assert effects == [0, 1, 3, 4]


def test_a_watcher_is_asked_until_it_has_a_result(run, clock):
    assert (run(flow(lambda w: w.next(lambda: Slow("sent")))), effects, clock.now) == ("arrived", ["sent"], 90)


def test_each_watcher_of_a_list_keeps_its_own_pace(run, clock):
    class Quick(Slow):
        watch_seconds = 1

    run(flow(lambda w: w.next(lambda: [Slow("a"), Quick("b")])))
    assert clock.now == 90


def test_a_watcher_fails_its_action_by_raising_or_by_running_out_of_time(run, clock):
    class Bounced(Slow):
        def watcher(self):
            raise ValueError("bounced")

    class Silent(Slow):
        timeout_seconds = 45

        def watcher(self):
            effects.append(clock.now)

    with pytest.raises(WorkflowFailed, match=r"Silent in step 1 .* timed out"):
        run(flow(lambda w: w.next(lambda: Bounced("a")).catch(Silent)))
    assert effects == ["a", "bounced", 60, 75]


def test_a_callback_that_raises_saves_nothing_and_is_called_again_later(run, clock, tmp_path):
    shown = []

    def define(w):
        def read_name():
            w.bag["calls"] = w.bag.get("calls", 0) + 1
            w.save_at_step_start(f"users/{clock.now:g}.json", {"name": "new"})
            if clock.now < 1200:
                raise ConnectionError("no route")
            return Do("hello")

        w.next(read_name).catch(lambda: Do("caught"))

    def sleep(seconds):
        shown.append(describe(tmp_path)["tables"][0]["rows"][0][2:])
        clock.sleep(seconds)

    run(workflow := flow(define), sleep=sleep)
    assert (effects, workflow.bag, clock.now) == (["hello"], {"calls": 1}, 1200)
    assert {file.name: json.loads(file.read_text()) for file in tmp_path.glob("users/*")} == {
        "1200.json": {"name": "new"}
    }
    assert shown[0][0] == "waiting" and "step 0 (next) of Flow raised ConnectionError: no route" in shown[0][1]


def test_define_sees_the_bag_as_each_step_left_it(run):
    def define(w):
        effects.append(w.bag.get("x"))
        w.next(lambda: w.bag.update(x=0))
        w.next(lambda: w.bag.update(x=w.bag["x"] + 1))
        w.next(lambda: w.bag.update(x=w.bag["x"] + 1))

    run(workflow := flow(define))
    assert (workflow.bag, effects[-3:]) == ({"x": 2}, [0, 1, 2])


def test_labels_and_jumps_make_loops(run):
    luck = iter([True, True, False, False])

    def define(w):
        def last():
            w.bag["rounds"] = w.bag.get("rounds", 0) + 1
            return w.go_to_step("first step") if w.bag["rounds"] < 2 else None

        w.name("first step").next(lambda: Do("first"))
        w.name("second step").next(lambda: Do("second") if next(luck) else Action.reject({"error": "second"}))
        w.on_error_go_to("final step").on_success_go_to("second step")
        w.name("final step").finally_(last)

    with pytest.raises(WorkflowFailed) as failed:
        run(flow(define))
    assert (effects, failed.value.error) == (["first", "second", "second", "first"], {"error": "second"})
    assert len(set(keys)) == 4


def test_a_jump_takes_an_error_to_its_label(run):
    def define(w):
        w.name("try").next(lambda error: effects.append(error) or FailOnce("a")).on_error_go_to("try")
        w.next(lambda: Refuse("b")).on_error_go_to("handle").catch(lambda: Do("jumped over"))
        w.name("handle").catch(lambda error: Action.resolve(error))

    assert (run(flow(define)), effects) == ("b refused", [None, "a", "not yet", "a", "b"])


def test_history_has_no_cap_but_what_is_shown_of_it_has(run, tmp_path):
    def define(w):
        w.name("top").next(lambda n: Action.resolve((n or 0) + 1))
        w.next(lambda n: w.go_to_step("top") if n < 600 else Action.resolve(n))

    assert run(flow(define)) == 600
    assert len(describe(tmp_path)["tables"][1]["rows"]) == 200


class Inner(Workflow):
    def define(self):
        self.next(lambda: self.bag.update(inner=True) or Slow(self.argument))
        self.next(lambda result: Action.resolve([result, self.bag]))


def test_a_nested_workflow_is_an_action_with_its_own_bag_and_resumes(run):
    def define(w):
        w.next(lambda: w.bag.update(outer=True) or [Inner("a"), Inner("b")])

    with pytest.raises(Killed):
        run(flow(define), sleep=die)
    assert run(workflow := flow(define)) == [["arrived", {"inner": True}]] * 2
    assert (workflow.bag, sorted(effects), len(set(keys))) == ({"outer": True}, ["a", "b"], 2)


def test_an_action_with_more_than_an_argument_is_made_again_by_its_callback(run):
    class Asking(Slow):
        def __init__(self, answer):
            self.answer = answer

        def watcher(self):
            return self.answer()

    def define(w):
        w.next(lambda: w.bag.update(n=w.bag.get("n", 0) + 1) or Asking(lambda: 42))

    with pytest.raises(Killed):
        run(flow(define), sleep=die)
    assert (run(workflow := flow(define)), workflow.bag, len(effects)) == (42, {"n": 1}, 1)


def test_a_retry_runs_only_what_failed_with_the_same_key(run):
    def define(w):
        w.next(lambda: Do("a")).next(
            lambda: [Do("b"), flow(lambda n: n.next(lambda: Do("c")).next(lambda: FailOnce("d")))]
        )
        w.next(lambda b, d: Do(b + d)).finally_(lambda: Do("tidy"))

    with pytest.raises(WorkflowFailed, match="FailOnce in step 1"):
        run(flow(define))
    assert run(flow(define), retry=True) == "bd"
    assert effects[5:] == ["d", "bd", "tidy"] and keys[5] == keys[effects.index("d")]


def test_a_retry_asks_a_callback_that_rejected_again(run):
    def define(w):
        w.next(lambda: Do("a")).next(lambda a: Action.resolve(a) if "fixed" in effects else Action.reject("no"))

    with pytest.raises(WorkflowFailed):
        run(flow(define))
    effects.append("fixed")
    assert (run(flow(define), retry=True), effects) == ("a", ["a", "fixed"])


def waiting(w):
    w.name("hold").next(lambda: Do("a")).next(lambda: Slow("b"))


def test_a_changed_define_resumes_if_the_steps_taken_still_match(run):
    def reworded(w):
        w.name("hold").next(lambda: Do("A".lower())).next(lambda: Slow("b")).next(lambda: Do("new"))

    with pytest.raises(Killed):
        run(flow(waiting), sleep=die)
    assert (run(flow(reworded)), effects) == ("new", ["a", "b", "new"])


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda w: w.name("hold").next(lambda: Do("a")), "step 1 (next) of Flow was taken: it is gone"),
        (lambda w: w.name("hold").finally_(lambda: Do("a")), "it is now a finally_"),
        (lambda w: w.name("other").next(lambda: Do("a")), "it is now named 'other'"),
        (lambda w: w.name("hold").next(lambda: Do("z")), "give Do another argument"),
        (
            lambda w: w.name("hold").next(lambda: Do("a")).next(lambda: Do("new")).next(lambda: Slow("b")),
            "step 1 (next) of Flow was taken: it ran Slow, and would now run Do",
        ),
    ],
)
def test_a_define_that_no_longer_matches_says_where_and_harms_nothing(run, define, words):
    with pytest.raises(Killed):
        run(flow(waiting), sleep=die)
    with pytest.raises(WorkflowFailed, match=re.escape(words)):
        run(flow(define))
    assert (run(flow(waiting)), effects) == ("arrived", ["a", "b"])


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (lambda w: {"x": 1}, "returned a dict"),
        (lambda w: [Do("b"), None], "a list with a NoneType"),
        (lambda w: Do, "the class Do"),
        (lambda w: Action(), "has no main"),
        (lambda w: Do({1, 2}), "the argument of Do cannot be saved as JSON"),
        (lambda w: w.bag.update(x=object()), "the bag cannot be saved as JSON"),
        (lambda w: w.go_to_step("chek"), "no step named 'chek'. Did you mean 'check'?"),
        (lambda w: w.go_to_step("check") and None, "must return just that"),
        (lambda w: w.save_at_step_start("../out.json", 1), "not a path inside"),
        (lambda w: w.save_at_step_start("workflow.jsonl", 1), "cannot write"),
    ],
)
def test_a_mistake_in_a_callback_names_the_step_and_is_not_caught(run, callback, words):
    def define(w):
        w.next(lambda: Do("a")).name("check").next(lambda: callback(w)).catch(lambda: Do("caught"))

    with pytest.raises(WorkflowFailed, match=re.escape(words)) as failed:
        run(flow(define, rollback_on_error=True))
    assert "step 1 ('check', next) of Flow" in failed.value.error and effects == ["a"]


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (
            lambda w: w.next(lambda: Do(1)).on_error_go_to("nowhere"),
            "step 1 (on_error_go_to) of Flow: there is no step",
        ),
        (lambda w: w.next(Do(1)), "next() takes a callback"),
        (lambda w: w.name("a").next(lambda: Do(1)).name("a"), "used once"),
        (lambda w: w.rollback(lambda: None), "must follow"),
    ],
)
def test_a_mistake_in_define_is_found_before_anything_runs(run, define, words):
    with pytest.raises(WorkflowFailed, match=re.escape(words)):
        run(flow(define))
    assert not effects


class Endless(Workflow):
    def define(self):
        self.next(lambda: Endless())


def test_endless_nesting_is_refused(run):
    with pytest.raises(WorkflowFailed, match="nested more than"):
        run(Endless())


def test_a_folder_refuses_another_argument_and_a_newer_format(run, tmp_path):
    run(Inner("a"))
    with pytest.raises(FobError, match="another argument"):
        run(Inner("b"))
    (tmp_path / "workflow.jsonl").write_text('{"format": 99}\n')
    with pytest.raises(NewerFormatError):
        run(Inner("a"))


def test_two_callers_on_one_folder_run_each_action_once(run):
    threads = [threading.Thread(target=run, args=(Inner("a"),)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert effects == ["a"]
