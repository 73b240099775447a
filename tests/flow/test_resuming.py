"""Another try of a flow runs only what did not finish."""

import pytest

from lib_worker import Wait
from lib_worker.errors import NewerFormatError
from lib_worker.flow.status import describe
from lib_worker.outcomes import InDoubt
from tests.support import until


def test_only_the_failed_stage_and_those_after_it_run_again(flows):
    text = """
        stages:
          a: {job: {script: note.py, input: a}}
          b: {job: {script: note.py, input: b}, follows: [a]}
          c: {job: {script: note.py, input: c}, follows: [b]}
        output: ${stages.a.output}${stages.c.output}
        """
    broken = flows.write("break-b", "")
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["a", "b"])
    broken.unlink()
    assert (flows.resume(text).output, flows.calls()) == ("ac", ["b", "c"])


def test_a_failure_that_a_finished_stage_handled_stays_as_it_was(flows):
    text = """
        stages:
          a: {job: {script: note.py, input: a}}
          instead: {when: "${stages.a.failed}", job: {script: note.py, input: instead}}
          items: {each: [1, 2], job: {script: note.py, input: "${item}"}}
          count: {job: {script: note.py, input: "n${len(stages.items.output)}"}}
          z: {job: {script: note.py, input: z}}
        """
    broken = [flows.write(f"break-{name}", "") for name in ("a", 2, "z")]
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["1", "2", "a", "instead", "n2", "z"])
    for path in broken:
        path.unlink()
    assert (flows.resume(text).status, flows.calls()) == ("done", ["z"])


def test_failed_items_run_again_if_their_reader_failed_also_in_nested_flows(flows):
    flows.script("check", "def main(input): assert not any('error' in entry for entry in input)")
    flows.write(
        "inner.yaml",
        """
        input: {n: number}
        stages:
          x: {job: {script: note.py, input: "x${input.n}"}}
          y: {job: {script: note.py, input: "y${input.n}"}, follows: [x]}
        """,
    )
    text = """
        stages:
          items: {each: [1, 2], job: {flow: inner.yaml, input: {n: "${item}"}}}
          check: {job: {script: check.py, input: "${stages.items.output}"}}
        """
    broken = flows.write("break-y2", "")
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["x1", "x2", "y1", "y2"])
    broken.unlink()
    assert (flows.resume(text).status, flows.calls()) == ("done", ["y2"])


def test_a_source_that_runs_again_in_another_order_doubles_and_loses_nothing(flows):
    text = """
        stages:
          source: {job: source.py}
          items: {each: {emitted: source}, job: {script: note.py, input: "${item}"}}
        output: ${stages.source.emitted}
        """
    flows.script("source", "def main(emit):\n    for x in 'ab': emit('x', x)\n    raise OSError")
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["a", "b"])
    flows.script("source", "def main(emit):\n    for x in 'cb': emit('x', x)")
    assert (flows.resume(text).output, flows.calls()) == (["a", "b", "c"], ["c"])


def test_a_blob_that_was_read_to_its_end_is_not_needed_again(flows):
    text = """
        input: {file: blob}
        stages:
          rows: {each: {blob: "${input.file}"}, job: {script: note.py, input: "${item}"}}
          z: {job: {script: note.py, input: z}, follows: [rows]}
        output: ${stages.rows.output}
        """
    blob, broken = flows.write("a.txt", "one"), flows.write("break-z", "")
    assert (flows.resume(text, file="a.txt").status, flows.calls()) == ("failed", ["one", "z"])
    blob.unlink()
    broken.unlink()
    assert (flows.resume(text, file="a.txt").output, flows.calls()) == ([{"item": "one", "output": "one"}], ["z"])


def test_with_no_workpiece_a_result_for_one_input_does_not_answer_another(flows):
    text = """
        input: {day: string}
        stages:
          fixed: {job: {script: note.py, input: fixed}}
          fetch: {job: {script: note.py, input: "${input.day}"}}
          post: {job: {script: note.py, input: "post-${stages.fetch.output}"}}
        """
    flows.write("break-post-mon", "")
    assert (flows.resume(text, day="mon").status, flows.calls()) == ("failed", ["fixed", "mon", "post-mon"])
    assert (flows.resume(text, day="tue").status, flows.calls()) == ("done", ["post-tue", "tue"])


def test_a_long_retry_delay_is_a_wait_that_keeps_its_time(flows):
    text = """
        stages:
          a: {job: {script: note.py, input: a}, retry: {attempts: 2, base_seconds: 3600}}
          b: {job: {script: note.py, input: b}}
          after: {job: echo.py, follows: [a]}
        """
    flows.write("break-a", "")
    with pytest.raises(Wait) as first:
        flows.resume(text)
    with pytest.raises(Wait) as second:
        flows.resume(text)
    assert (first.value.until, flows.calls()) == (second.value.until, ["a", "b"])

    [state] = {journal.parent for journal in flows.folder.rglob("flow.jsonl")}
    stages, jobs = describe(state)["tables"]
    assert [row[:3] for row in stages["rows"]] == [["a", "running", 0], ["b", "done", 1], ["after", "pending", 0]]
    assert jobs["rows"] == [["a", "retrying", "AssertionError: broken (note.py, line 5)"]]
    assert describe(flows.folder) is None

    (state / "flow.jsonl").write_text('{"format": 99}\n')
    with pytest.raises(NewerFormatError):
        flows.resume(text)


def test_a_job_that_polls_gives_its_runner_back(flows):
    flows.script("poll", "from lib_worker import Wait\ndef main(): raise Wait(0, reason='not there yet')")
    with pytest.raises(Wait, match="not there yet"):
        flows.resume("stages: {a: {job: poll.py}, b: {job: poll.py}}")


def test_a_wait_ends_on_time_while_other_jobs_run(flows):
    flows.script("slow", "def main(): until('second')")
    flows.script(
        "twice",
        """
        from lib_worker import Wait
        def main():
            open("second" if os.path.exists("first") else "first", "w").close()
            if not os.path.exists("second"):
                raise Wait(0.01)
        """,
    )
    assert flows.resume("stages: {a: {job: slow.py, timeout_seconds: 60}, b: {job: twice.py}}").status == "done"


def test_a_wait_for_the_whole_station_starts_no_more_jobs(flows):
    flows.script("busy", "from lib_worker import Wait\ndef main(): raise Wait(60, scope='station')")
    with pytest.raises(Wait) as caught:
        flows.resume("{concurrency: 1, stages: {a: {job: busy.py}, b: {job: {script: note.py, input: b}}}}")
    assert (caught.value.scope, flows.calls()) == ("station", [])


def test_a_full_disk_is_not_the_jobs_failure(flows):
    text = "stages: {a: {job: full.py}, tell: {when: '${stages.a.failed}', job: {script: note.py, input: told}}}"
    flows.script("full", "import errno\ndef main(): raise OSError(errno.ENOSPC, 'No space left on device')")
    with pytest.raises(OSError, match="No space left"):
        flows.resume(text)
    flows.script("full", "def main(): pass")
    assert (flows.resume(text).status, flows.calls()) == ("done", [])


def test_a_failed_item_runs_again_if_the_item_made_of_it_failed_too(flows):
    text = """
        stages:
          get: {each: [1, 2, 3], job: {script: note.py, input: "${item}"}}
          put:
            each: ${stages.get.output}
            job: {script: note.py, input: "put${item.output if item.item != 3 else '-by-hand'}"}
        """
    broken = [flows.write(f"break-{n}", "") for n in (2, 3)]
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["1", "2", "3", "put-by-hand", "put1"])
    for path in broken:
        path.unlink()
    assert (flows.resume(text).status, flows.calls()) == ("done", ["2", "put2"])
    assert [row[:4] for row in describe(flows.folder / "state/state")["tables"][0]["rows"]] == [
        ["get", "done", 2, 1],
        ["put", "done", 3, 0],
    ]


@pytest.mark.parametrize(
    ("reader", "again"),
    [
        ("when: '${stages.a.failed}', job: {flow: inner.yaml, input: {used: x, other: x}}", ["last"]),
        ("job: {flow: inner.yaml, input: {used: '${stages.rows.output[0].error[0]}', other: x}}", ["a", "last"]),
        ("job: {flow: inner.yaml, input: {used: x, other: '${stages.rows.output}x'}}", ["1", "a", "last"]),
    ],
)
def test_a_failure_stays_if_half_a_nested_flow_was_built_on_it(flows, reader, again):
    flows.write(
        "inner.yaml",
        """
        input: {used: string, other: string}
        stages:
          first: {job: {script: note.py, input: "${input.used}"}}
          last: {job: {script: note.py, input: last}, follows: [first]}
        """,
    )
    first = "" if "when" in reader else "rows: {each: [1], job: {script: note.py, input: 1}}, "
    text = f"stages: {{{first}a: {{job: {{script: note.py, input: a}}}}, reader: {{{reader}}}}}"
    broken = [flows.write(f"break-{name}", "") for name in (1, "a", "last")]
    assert flows.resume(text).status == "failed"
    assert "last" in flows.calls()
    for path in broken:
        path.unlink()
    assert (flows.resume(text).status, flows.calls()) == ("done", again)


ROWS = """
    stages:
      rows: {each: {blob: a.txt}, job: {script: note.py, input: "${item}"}}
      z: {job: {script: note.py, input: z}, follows: [rows]}
    """


def replace_later(flows, content):
    """File times are coarse, so write until the blob is newer than the journal."""
    stopped = (flows.folder / "state/state/flow.jsonl").stat().st_mtime_ns
    until(lambda: flows.write("a.txt", content).stat().st_ctime_ns > stopped)


@pytest.mark.parametrize(("content", "again"), [("one\nbad", ["bad", "z"]), ("", ["z"])])
@pytest.mark.parametrize("clearing", ["os.remove('a.txt')", "open('a.txt', 'w').write('other')"])
def test_a_blob_that_a_later_stage_cleared_away_still_gives_its_failed_items(flows, content, again, clearing):
    flows.script("clear", f"def main(): {clearing}")
    text = ROWS + "  clear: {job: clear.py, follows: [rows]}"
    flows.write("a.txt", content)
    broken = [flows.write(f"break-{name}", "") for name in ("bad", "z")]
    assert flows.resume(text).status == "failed"
    flows.calls()
    for path in broken:
        path.unlink()
    assert (flows.resume(text).status, flows.calls()) == ("done", again)


@pytest.mark.parametrize("broken", ["bad", "z"])
def test_with_no_workpiece_an_edited_blob_gives_its_new_rows_and_no_others(flows, broken):
    flows.write("a.txt", "bad\nsame\nsame\nlast")
    mark = flows.write(f"break-{broken}", "")
    assert (flows.resume(ROWS).status, flows.calls()) == ("failed", ["bad", "last", "same", "same", "z"])
    mark.unlink()
    replace_later(flows, "same\nsame\nlast\nsame\nnew")
    assert flows.resume(ROWS).status == "done"
    assert [call for call in flows.calls() if call != "z"] == ["new", "same"]


def test_a_value_is_the_same_whatever_the_order_of_its_fields(flows):
    text = "stages: {source: {job: source.py}, a: {each: {emitted: source}, job: {script: note.py, input: paid}}}"
    flows.script("source", "def main(emit):\n    emit('x', {'a': 1, 'b': 2})\n    raise OSError")
    assert (flows.resume(text).status, flows.calls()) == ("failed", ["paid"])
    flows.script("source", "def main(emit): emit('x', {'b': 2, 'a': 1})")
    assert (flows.resume(text).status, flows.calls()) == ("done", [])


def test_the_retry_that_settles_a_doubt_also_runs_what_failed_beside_it(flows):
    text = "stages: {pay: {job: pay.py}, a: {job: {script: note.py, input: a}}}"
    flows.script("pay", "from lib_worker.outcomes import InDoubt\ndef main(): raise InDoubt('paid?')")
    broken = flows.write("break-a", "")
    with pytest.raises(InDoubt):
        flows.resume(text)
    broken.unlink()
    flows.script("pay", "def main(): pass")
    assert (flows.resume(text).status, flows.calls()) == ("done", ["a", "a"])
