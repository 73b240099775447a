import pytest

from lib_worker.outcomes import InDoubt
from lib_worker.workflow import Action, RollbackFailed, Workflow, WorkflowFailed, WorkflowInDoubt
from lib_worker.workflow.status import describe
from tests.workflow.parts import DieOnce, Do, FailOnce, Killed, Refuse, Slow, die, effects, flow, keys


def payment(action):
    def define(w):
        w.next(lambda: Do("hold")).next(lambda: action("pay")).catch(lambda: Do("caught"))

    return flow(define, rollback_on_error=True)


def cut_off(run, action=DieOnce):
    with pytest.raises(Killed):
        run(payment(action))


@pytest.mark.parametrize(("how", "result", "payments"), [("done", "ref", 1), ("redo", "pay", 2)])
def test_a_main_that_was_cut_off_is_in_doubt_until_resolved(run, tmp_path, how, result, payments):
    cut_off(run)
    for retry in False, True:
        with pytest.raises(WorkflowInDoubt, match=r"DieOnce in step 1 \(next\) of Flow is in doubt"):
            run(payment(DieOnce), retry=retry)
    assert describe(tmp_path)["tables"][1]["rows"][1][:4] == ["1", "next", "DieOnce", "in doubt"]
    assert run(payment(DieOnce), resolve=how, result="ref") == result
    assert effects == ["hold"] + ["pay"] * payments and len(set(keys)) == 2


def test_a_watcher_decides_on_a_main_that_was_cut_off(run):
    class Watched(DieOnce):
        def watcher(self):
            return "found" if self.idempotency_key in keys else None

    cut_off(run, Watched)
    assert (run(payment(Watched)), effects) == ("found", ["hold", "pay"])


def test_a_repeatable_main_is_run_again(run):
    class Repeatable(DieOnce):
        repeatable = True

    cut_off(run, Repeatable)
    assert (run(payment(Repeatable)), effects) == ("pay", ["hold", "pay", "pay"])


def test_dying_in_a_callback_or_in_init_raises_no_doubt(run):
    class Careful(Do):
        def init(self):
            effects.append("init")
            if effects.count("init") == 1:
                die()

    cut_off(run, die)
    cut_off(run, Careful)
    assert (run(payment(Careful)), effects) == ("pay", ["hold", "init", "init", "pay"])


def unsure():
    raise InDoubt("the bank did not answer")


@pytest.mark.parametrize(
    ("main", "words"),
    [(object, "result cannot be saved"), (lambda: Action.IN_PROGRESS, "no watcher"), (unsure, "bank")],
)
def test_a_main_whose_end_cannot_be_known_is_in_doubt_and_not_failed(run, main, words):
    with pytest.raises(WorkflowInDoubt, match=words):
        run(payment(type("Odd", (Action,), {"main": lambda self: main()})))
    assert effects == ["hold"]


def test_each_doubt_of_a_list_is_resolved_by_itself(run):
    def define(w):
        w.next(lambda: [DieOnce("a"), DieOnce("b")])

    with pytest.raises(Killed):
        run(flow(define))
    with pytest.raises(WorkflowInDoubt, match=r"action 1 of 2.*1 more"):
        run(flow(define))
    with pytest.raises(WorkflowInDoubt, match="action 2 of 2"):
        run(flow(define), resolve="done")
    assert run(flow(define), resolve="redo") == [None, "b"]


def test_a_rollback_names_the_actions_that_nothing_undid(run, tmp_path):
    class Notify(Action):
        def main(self):
            return "sent"

    def define(self):
        self.next(lambda: [Do("a"), Action.resolve(), Notify()]).next(lambda: Notify()).rollback(lambda: None)

    run(flow(define))
    assert flow(define).roll_back(tmp_path)["notes"] == [
        "Not undone, having no undo: Notify (action 3 of 3) in step 0 (next) of Flow. A retry would run that again."
    ]


def test_a_rollback_leaves_an_action_in_doubt_alone_and_says_so(run, tmp_path):
    cut_off(run)
    summary = payment(DieOnce).roll_back(tmp_path)
    (note,) = summary["notes"]
    assert summary["undone"] == ["Do in step 0 (next) of Flow"] and "in doubt: DieOnce in step 1 (next)" in note
    payment(DieOnce).roll_back(tmp_path, resolve="done", result="pay")
    assert effects == ["hold", "pay", "undo hold", "undo pay"]


def test_a_rollback_callback_puts_back_what_its_step_did(run, tmp_path):
    x = [0]

    def define(w):
        w.next(lambda: x.append(1) or Action.resolve()).rollback(lambda: x.append(0) or Action.resolve())

    run(flow(define))
    for _ in range(2):
        flow(define).roll_back(tmp_path)
    assert x == [0, 1, 0]


class Nested(Workflow):
    def define(self):
        self.next(lambda: Do("inner")).rollback(lambda: Do("inner back"))

    def undo(self):
        effects.append("undo nested")


def test_rollback_goes_newest_first_and_undoes_only_what_succeeded(run):
    def define(w):
        w.name("top").next(lambda: Do(f"pass {len(effects)}")).rollback(lambda result: Do(f"{result} back"))
        w.next(lambda: w.go_to_step("top") if len(effects) < 2 else Nested())
        w.next(lambda: [Do("a"), Refuse("b")]).rollback(lambda a, b: Slow([a, b]))
        w.next(lambda: Do("skipped")).rollback(lambda: Do("never"))

    with pytest.raises(WorkflowFailed, match=r"b refused\. It was rolled back"):
        run(flow(define, rollback_on_error=True))
    assert effects[5:] == [
        *(["a", None], "undo a", "inner back", "undo inner", "undo nested"),
        *("pass 1 back", "undo pass 1", "pass 0 back", "undo pass 0"),
    ]


class Count(Action):
    def main(self):
        effects.append(1)

    def undo(self):
        effects.append(-1)


class Counting(Workflow):
    def define(self):
        def up(action=None):
            return lambda: effects.append(1) or action

        def down():
            effects.append(-1)

        self.next(up(Count())).rollback(down)
        self.next(up([Count(), Action.reject()])).rollback(down)
        self.next(up()).rollback(down)
        self.catch(up(Counting(self.argument - 1) if self.argument else None)).rollback(down)
        self.finally_(up(Count())).rollback(down)


def test_counting_through_failed_skipped_caught_and_self_nested_steps_is_back_at_zero(run, tmp_path):
    run(Counting(2))
    assert sum(effects) == 21
    Counting().roll_back(tmp_path)
    assert sum(effects) == 0


def test_an_undo_that_was_cut_off_is_repeated_with_the_same_key(run, tmp_path):
    class Stubborn(Do):
        def undo(self):
            keys.append(self.idempotency_key)
            if len(keys) == 4:
                die()

    def define(w):
        w.next(lambda: Do("a")).next(lambda: Stubborn("b")).next(lambda: Do("c"))

    run(flow(define))
    with pytest.raises(Killed):
        flow(define).roll_back(tmp_path)
    assert describe(tmp_path)["tables"][0]["rows"][0][2] == "rolling back"
    flow(define).roll_back(tmp_path)
    assert (effects[3:], keys[3:]) == (["undo c", "undo a"], [keys[1]] * 2)
    assert describe(tmp_path)["tables"][0]["rows"][0][2] == "rolled back"


@pytest.mark.parametrize("on_error", [True, False])
def test_a_retry_after_a_rollback_is_a_new_pass_with_new_keys(run, tmp_path, on_error):
    def define(w):
        w.next(lambda: w.bag.update(n=w.bag.get("n", 0) + 1) or Do("a")).next(lambda: FailOnce("b"))

    with pytest.raises(WorkflowFailed):
        run(flow(define, rollback_on_error=on_error))
    if not on_error:
        flow(define).roll_back(tmp_path)
    run(workflow := flow(define), retry=on_error)
    assert (effects, len(set(keys)), workflow.bag) == (["a", "b", "undo a", "a", "b"], 4, {"n": 1})


class Stuck(Do):
    def undo(self):
        assert "fixed" in effects, "the ledger is closed"
        super().undo()


def test_a_failed_undo_does_not_stop_the_rest_and_can_be_tried_again(run, tmp_path):
    def define(w):
        w.next(lambda: Do("a")).next(lambda: Stuck("b")).next(lambda: Do("c")).rollback(lambda: FailOnce("c back"))
        w.next(lambda: None).rollback(lambda: None if "fixed" in effects else 1 / 0)

    run(flow(define))
    with pytest.raises(RollbackFailed, match="the ledger is closed") as failed:
        flow(define).roll_back(tmp_path)
    assert len(failed.value.failed_undos) == 3 and effects[3:] == ["c back", "undo c", "undo a"]
    effects.append("fixed")
    flow(define).roll_back(tmp_path)
    assert effects[7:] == ["c back", "undo b"]


def test_no_new_pass_begins_while_something_of_the_last_is_not_undone(run):
    def workflow():
        return flow(lambda w: w.next(lambda: Stuck("a")).next(lambda: FailOnce("b")), rollback_on_error=True)

    for retry in False, True:
        with pytest.raises(WorkflowFailed, match="rollback is incomplete"):
            run(workflow(), retry=retry)
    effects.append("fixed")
    run(workflow(), retry=True)
    assert effects == ["a", "b", "fixed", "undo a", "a", "b"]


def test_an_action_in_progress_is_reported_and_undone_once_it_has_ended(run, tmp_path):
    def define(w):
        w.next(lambda: Do("a")).next(lambda: Slow("b"))

    with pytest.raises(Killed):
        run(flow(define), sleep=die)
    for _ in range(2):
        with pytest.raises(RollbackFailed, match="still in progress"):
            flow(define).roll_back(tmp_path)
    flow(define).roll_back(tmp_path)
    assert effects == ["a", "b", "undo a", "undo arrived"]


def test_a_changed_define_still_undoes_actions_but_runs_no_other_steps_rollback(run, tmp_path):
    run(flow(lambda w: w.next(lambda: Do("a")).rollback(lambda: Do("a back"))))
    with pytest.raises(RollbackFailed, match="has changed"):
        flow(lambda w: w.next(lambda: Do("z")).rollback(lambda: Do("z back"))).roll_back(tmp_path)
    assert effects == ["a", "undo a"]


def test_a_nested_workflow_may_roll_itself_back_before_its_error_is_caught(run):
    def define(w):
        w.next(lambda: flow(lambda n: n.next(lambda: Do("a")).next(lambda: Refuse("b")), rollback_on_error=True))
        w.catch(lambda error: Do(error))

    run(flow(define))
    assert effects == ["a", "b", "undo a", "b refused"]


class Late(Slow):
    timeout_seconds = 45

    def watcher(self):
        return "arrived" if "it arrives" in effects else None


def test_a_retry_does_not_send_again_what_has_only_timed_out(run):
    def pay(**options):
        return run(flow(lambda w: w.next(lambda: Late("send"))), **options)

    with pytest.raises(WorkflowFailed, match="timed out"):
        pay()
    with pytest.raises(WorkflowInDoubt, match="still cannot say"):
        pay(retry=True)
    with pytest.raises(WorkflowFailed, match="timed out"):
        pay(resolve="redo")
    effects.append("it arrives")
    assert pay(retry=True) == "arrived"
    assert effects == ["send", "send", "it arrives"]


def test_no_new_pass_begins_beside_an_action_that_has_only_timed_out(run):
    def pay(**options):
        return run(
            flow(lambda w: w.next(lambda: Do("hold")).next(lambda: Late("send")), rollback_on_error=True), **options
        )

    for retry in False, True:
        with pytest.raises(WorkflowFailed, match=r"timed out.*rollback is incomplete.*still in progress"):
            pay(retry=retry)
    effects.append("it arrives")
    assert pay(retry=True) == "arrived"
    assert effects == ["hold", "send", "undo hold", "it arrives", "undo arrived", "hold", "send"]


def test_a_rollback_on_error_names_what_it_could_not_undo(run):
    class Mail(Action):
        def main(self):
            return "sent"

    with pytest.raises(WorkflowFailed, match=r"rolled back\. Not undone, having no undo: Mail"):
        run(flow(lambda w: w.next(lambda: Mail()).next(lambda: Refuse("a")), rollback_on_error=True))
