"""Handling a failure, rule by rule."""

import pytest


@pytest.mark.parametrize("field", ["failed", "error"])
def test_a_stage_whose_when_reads_the_failure_and_which_runs_handles_it(flows, field):
    result = flows.run(f"""
        stages:
          a: {{job: fail.py}}
          tell: {{when: "${{stages.a.{field}}}", job: {{script: echo.py, input: "${{stages.a.error}}"}}}}
        output: ${{stages.tell.output}}
        """)
    assert (result["status"], result["output"]) == ("done", "ValueError: no good (fail.py, line 1)")


def test_a_failed_stage_fails_the_flow_once_those_apart_from_it_have_finished(flows):
    result = flows.run("""
        stages:
          a: {job: fail.py}
          b: {job: echo.py}
          c: {job: echo.py, follows: [b]}
        """)
    assert result["error"] == "stage a failed: ValueError: no good (fail.py, line 1)"
    assert [stage["status"] for stage in result["stages"].values()] == ["failed", "done", "done"]


def test_a_handler_that_does_not_run_handles_nothing(flows):
    assert flows.states("""
        stages:
          a: {job: fail.py}
          tell: {when: "${stages.a.failed and 1 > 2}", job: echo.py}
        """) == ("failed", {"a": "failed", "tell": "skipped"})


def test_a_handler_that_fails_is_a_failure_of_its_own(flows):
    result = flows.run("""
        stages:
          a: {job: fail.py}
          tell: {when: "${stages.a.failed}", job: fail.py}
        """)
    assert result["error"].startswith("stage tell failed: ")


def test_reading_the_error_in_an_input_handles_nothing(flows):
    assert flows.states("""
        stages:
          a: {job: fail.py}
          tell: {job: {script: echo.py, input: "${stages.a.error}"}}
        """) == ("failed", {"a": "failed", "tell": "done"})


def test_reading_or_following_a_failed_stage_skips_unless_when_reads_the_failure(flows):
    assert flows.states("""
        stages:
          a: {job: fail.py}
          reads: {job: {script: echo.py, input: "${stages.a.output}"}}
          follows: {job: echo.py, follows: [a]}
          reads_anyway: {when: "${stages.a.failed}", job: {script: echo.py, input: "${stages.a.output}"}}
          follows_anyway: {when: "${stages.a.error != null}", job: echo.py, follows: [a]}
        """) == (
        "done",
        {"a": "failed", "reads": "skipped", "follows": "skipped", "reads_anyway": "done", "follows_anyway": "done"},
    )


def test_reading_or_following_a_skipped_stage_skips_unless_when_reads_skipped(flows):
    _, states = flows.states("""
        stages:
          a: {job: echo.py, when: "${false}"}
          reads: {job: {script: echo.py, input: "${stages.a.skipped}"}}
          follows: {job: echo.py, follows: [a]}
          streams: {job: echo.py, each: {emitted: a}}
          instead: {when: "${stages.a.skipped}", job: {script: echo.py, input: "${stages.a.output}"}}
        """)
    assert [name for name, state in states.items() if state != "skipped"] == ["instead"]


@pytest.mark.parametrize("field", ["failed", "error"])
def test_output_that_reads_the_failure_handles_it(flows, field):
    result = flows.run(f"{{stages: {{a: {{job: fail.py}}}}, output: '${{stages.a.{field}}}'}}")
    assert result["status"] == "done"
    assert result["output"]


def test_output_that_needs_a_failed_or_skipped_stage_is_null(flows):
    result = flows.run("""
        stages:
          a: {job: fail.py}
          b: {job: echo.py, follows: [a]}
          spare: {when: "${stages.a.failed}", job: {script: echo.py, input: 7}}
        output:
          - ${stages.a.output}
          - ${stages.b.output.total + 1}
          - total ${stages.b.output}
          - ${stages.a.output or stages.spare.output}
        """)
    assert result["output"] == [None, None, None, 7]


@pytest.mark.parametrize(
    "stage",
    [
        "{job: echo.py, when: '${input.x.nope}'}",
        "{job: {script: echo.py, input: '${input.x.nope}'}}",
        "{job: echo.py, each: '${input.x.nope}'}",
    ],
)
def test_an_expression_with_no_value_fails_its_stage(flows, stage):
    result = flows.run(f"{{input: {{x: object}}, stages: {{a: {stage}}}}}", x={"note": 1})
    assert result["error"] == "stage a failed: ${input.x.nope}: there is no field 'nope'. Did you mean 'note'?"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("os._exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "was killed"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return {1}", "returned something that is not JSON"),
        ("emit('x', float('nan'))", "emitted something that is not JSON"),
    ],
)
def test_however_a_script_ends_badly_it_is_a_failure_that_can_be_handled(flows, body, error):
    flows.script("bad", f"def main(emit): {body}")
    result = flows.run("""
        stages:
          a: {job: bad.py}
          b: {when: "${stages.a.failed}", job: {script: echo.py, input: "${stages.a.error}"}}
        output: ${stages.b.output}
        """)
    assert error in result["output"]
