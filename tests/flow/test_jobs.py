"""Jobs run side by side, within limits, and are stopped when their time is up."""

import itertools
import time

import psutil
import pytest

from lib_worker.flow.loading import step_finder
from lib_worker.flow.trial import try_out
from lib_worker.masking import Masker
from lib_worker.running import alone
from tests.support import until


def most_at_once(flows):
    steps = ({"start": 1, "done": -1}.get(event.kind, 0) for event in flows.events if event.job != "outer")
    return max(itertools.accumulate(steps))


def test_independent_stages_run_at_once(flows):
    flows.script(
        "meet", "def main(input):\n    open(f'at-{input}', 'w').close()\n    for n in range(8): until(f'at-{n}')"
    )
    stages = "".join(f"  s{n}: {{job: {{script: meet.py, input: {n}}}, timeout_seconds: 60}}\n" for n in range(8))
    assert flows.run(f"stages:\n{stages}")["status"] == "done"


@pytest.mark.parametrize(("flow", "each", "expected"), [(16, 3, 3), (2, 8, 2)])
@pytest.mark.parametrize("nested", [False, True])
def test_concurrency_limits_the_jobs_at_once(flows, flow, each, expected, nested):
    stages = f"{{a: {{each: {{items: {list(range(9))}, concurrency: {each}}}, job: echo.py}}}}"
    flows.write("inner.yaml", text := f"{{concurrency: {flow}, stages: {stages}}}")
    flows.run("stages: {outer: {job: inner.yaml}}" if nested else text)
    assert most_at_once(flows) == expected


def test_a_script_stuck_in_c_is_killed_with_its_child_and_another_stage_handles_that(flows):
    flows.script(
        "stuck",
        """
        import re, subprocess
        def main(emit, ctx):
            emit("pids", [os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
            with ctx.time_limit(0.1):
                re.match("(a+)+$", "a" * 99 + "b")
        """,
    )
    result = flows.run("""
        stages:
          a: {job: stuck.py}
          b: {job: hang.py, timeout_seconds: 0.2}
          tell:
            when: ${stages.a.failed and stages.b.failed}
            job: {script: echo.py, input: ["${stages.a.error}", "${stages.b.error}", "${stages.a.emitted[0]}"]}
        output: ${stages.tell.output}
        """)
    *errors, pids = result["output"]
    assert errors == ["timed out after 0.1 s", "timed out after 0.2 s"]

    def living():
        return {each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != psutil.STATUS_ZOMBIE}

    until(lambda: living().isdisjoint(pids))


def test_a_time_out_is_for_each_item_and_for_a_whole_nested_flow(flows):
    flows.write("inner.yaml", "stages: {a: {job: hang.py}, b: {job: {script: note.py, input: b}, follows: [a]}}")
    result = flows.run("""
        concurrency: 2
        stages:
          items: {each: [1, 2], job: hang.py, timeout_seconds: 0.1}
          nested: {job: inner.yaml, timeout_seconds: 0.3}
        output: ["${stages.items.output[1].error}", "${stages.nested.error}"]
        """)
    assert result["output"] == ["timed out after 0.1 s", "timed out after 0.3 s"]
    assert flows.calls() == []


def test_a_retried_job_keeps_its_key_and_does_not_emit_a_value_twice(flows):
    flows.script(
        "flaky",
        """
        def main(emit, ctx):
            for value in ctx.idempotency_key, "same", "same", ctx.attempt:
                emit("value", value)
            assert ctx.attempt == 3
        """,
    )
    result = flows.run("""
        stages:
          a: {job: flaky.py, retry: {attempts: 3, base_seconds: 0.01}}
        output: ${stages.a.emitted}
        """)
    assert result["output"][1:] == ["same", "same", 1, 2, 3]


def test_fail_is_not_retried(flows):
    flows.script("refuse", "from lib_worker import Fail\ndef main(): raise Fail('forged')")
    assert flows.run("stages: {a: {job: refuse.py, retry: 3}}")["error"] == "stage a failed: forged"
    assert flows.order() == ["start a", "failed a"]


def test_a_retried_nested_flow_repeats_only_what_failed(flows):
    flows.write("break-b", "")
    flows.write("inner.yaml", "stages: {a: {job: {script: note.py, input: a}}, b: {job: {script: note.py, input: b}}}")
    assert flows.run("stages: {n: {job: inner.yaml, retry: {attempts: 2, base_seconds: 0}}}")["status"] == "failed"
    assert flows.calls() == ["a", "b", "b"]


def test_every_job_has_a_key_and_a_folder_of_its_own(flows):
    flows.script("own", "async def main(ctx): return [ctx.idempotency_key, ctx.state_dir]")
    result = flows.run("""
        stages: {a: {each: [1, 1], job: own.py}, b: {job: own.py}}
        output: ${stages.a.output[0].output + stages.a.output[1].output + stages.b.output}
        """)
    assert len(set(result["output"])) == 6


def test_scripts_import_the_modules_beside_them(flows):
    for folder in "one", "two":
        flows.write(f"{folder}/beside.py", f"NAME = {folder!r}")
        flows.write(f"{folder}/email.py", "import beside, email.utils\ndef main(): return beside.NAME")
    result = flows.run("""
        stages: {a: {job: one/email.py}, b: {job: two/email.py, follows: [a]}}
        output: ${stages.a.output} ${stages.b.output}
        """)
    assert result["output"] == "one two"


def test_large_values_pass_between_stages(flows):
    flows.script("big", "def main(): return 'x' * 3_000_000")
    result = flows.run("""
        stages: {a: {job: big.py}, b: {job: {script: echo.py, input: "${stages.a.output}"}}}
        output: ${len(stages.b.output)}
        """)
    assert result["output"] == 3_000_000


def test_a_script_may_hand_the_worker_values_of_its_own_classes(flows):
    flows.script(
        "own",
        """
        import enum, pydantic
        Bin = enum.StrEnum("Bin", ["review"], module=__name__)
        class Total(pydantic.BaseModel):
            euros: int
        def main(workpiece):
            workpiece.log("summed", total=Total(euros=1))
            workpiece.route(Bin.review)
        """,
    )
    flow, sample = flows.write("flow.yaml", "stages: {a: {job: own.py}}"), flows.write("sample/a.txt", "").parent
    assert try_out(flow, {}, step_finder(None), sample=sample)["status"] == "done"


def test_time_spent_waiting_for_a_claim_is_not_held_against_any_job(flows, monkeypatch):
    def slow_claim(host, notes):
        clock = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 100)
        return {}

    monkeypatch.setattr(alone._Alone, "claim", slow_claim)
    flows.script("claim", "def main(ctx):\n    ctx.claim('key')\n    open('claimed', 'w').close()")
    flows.script("other", "def main(): until('claimed')")
    text = "stages: {a: {job: claim.py, timeout_seconds: 60}, b: {job: other.py, timeout_seconds: 60}}"
    assert flows.run(text)["error"] is None


def test_no_part_of_a_secret_is_left_in_what_a_job_says_or_raises(flows, monkeypatch, capfd):
    monkeypatch.setenv("BANK_TOKEN", "hunter2hunter2")
    flows.script(
        "leak",
        """
        from lib_worker import Fail
        def main():
            print("sent", token := os.environ["BANK_TOKEN"])
            raise Fail("x" * 3990 + token, sent=[token])
        """,
    )
    outcome = flows.resume("stages: {a: {job: leak.py}}", mask=Masker(["hunter2hunter2"]).text)
    assert (outcome.error[-4:], outcome.details) == ("x***", {"sent": ["***"]})
    assert "hunter" not in (flows.folder / "state/state/flow.jsonl").read_text()
    assert flows.run("stages: {a: {job: leak.py}}")["error"].endswith("x***")
    assert capfd.readouterr().out == "sent ***\n" * 2
