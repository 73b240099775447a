"""Once for each item, rule by rule."""

import io
import zipfile

import openpyxl
import pytest

from lib_worker.errors import DefinitionError

BLOB = """
    input: {file: blob}
    stages:
      a: {each: {blob: "${input.file}"}, job: echo.py}
    output: ${stages.a.output}
    """


def items(result):
    assert result["status"] == "done", result["error"]
    return [entry["item"] for entry in result["output"]]


@pytest.mark.parametrize(
    "each", ["{items: '${input.xs}'}", "'${input.xs}'", "{items: [1, 1, '${1 + 2}']}", "[1, 1, 3]"]
)
def test_items_are_a_list_or_an_expression_that_gives_one(flows, each):
    stages = f"{{a: {{each: {each}, job: {{script: odd.py, input: '${{item}}'}}}}}}"
    result = flows.run(f"{{input: {{xs: list}}, stages: {stages}, output: '${{stages.a.output}}'}}", xs=[1, 1, 3])
    assert result["output"] == [{"item": 1, "output": 10}, {"item": 1, "output": 10}, {"item": 3, "output": 30}]


def test_no_items_give_an_empty_list(flows):
    assert flows.run("{stages: {a: {each: [], job: fail.py}}, output: '${stages.a.output}'}")["output"] == []


def test_items_that_are_no_list_fail_the_stage(flows):
    assert "each needs a list" in flows.run("""{stages: {a: {each: "${'abc'}", job: echo.py}}}""")["error"]


def test_the_output_is_in_item_order_and_jobs_are_numbered(flows):
    flows.script("a", "def main(input):\n    if input == 'slow': until('other')\n    return input")
    flows.script("b", "def main(): open('other', 'w').close()")
    result = flows.run("""
        concurrency: 2
        stages:
          fetch: {each: [slow, quick], job: {script: a.py, input: "${item}"}}
          release: {job: b.py}
        output: ${stages.fetch.output}
        """)
    assert items(result) == ["slow", "quick"]
    assert flows.order().index("done fetch.1") < flows.order().index("done fetch.0")


@pytest.mark.parametrize("source", ["items: [1, 2, 3]", "emitted: source"])
def test_serial_runs_one_after_another_in_order(flows, source):
    flows.run(f"{{stages: {{source: {{job: count.py}}, a: {{each: {{{source}, serial: true}}, job: echo.py}}}}}}")
    assert [line for line in flows.order() if " a." in line] == [
        f"{kind} a.{n}" for n in range(3) for kind in ("start", "done")
    ]


def test_a_failed_item_does_not_fail_its_stage(flows):
    result = flows.run("""
        stages:
          a: {each: [1, 2], job: {script: odd.py, input: "${item}"}}
          check: {job: {script: echo.py, input: ["${stages.a.failed}", "${stages.a.output}"]}}
        output: ${stages.check.output}
        """)
    error = "AssertionError: even (odd.py, line 2)"
    assert result["output"] == [False, [{"item": 1, "output": 10}, {"item": 2, "error": error}]]


def test_a_failed_item_fails_the_flow_if_nothing_reads_the_list(flows):
    result = flows.run("""
        stages:
          a: {each: {items: [1, 2, 4], serial: true}, job: {script: odd.py, input: "${item}"}}
          tell: {when: "${stages.a.failed}", job: echo.py}
        """)
    assert result["error"].startswith("stage a.1 failed (and 1 more): AssertionError")
    assert result["stages"] == {"a": {"status": "done"}, "tell": {"status": "skipped"}}


def test_an_item_whose_input_has_no_value_fails_alone(flows):
    result = flows.run("""
        stages:
          a: {each: [{n: 1}, {}], job: {script: echo.py, input: "${item.n}"}}
        output: ${stages.a.output}
        """)
    assert [sorted(entry) for entry in result["output"]] == [["item", "output"], ["error", "item"]]


def test_an_emitted_item_is_the_value_without_its_name_and_starts_as_it_arrives(flows):
    flows.script("source", "def main(emit):\n    emit('page', 'seen')\n    until('seen')\n    emit('other', 'last')")
    flows.script("touch", "def main(input): open(input, 'w').close()")
    result = flows.run("""
        stages:
          source: {job: source.py}
          a: {each: {emitted: source}, job: {script: touch.py, input: "${item}"}}
        output: ["${stages.a.output}", "${stages.source.emitted}"]
        """)
    assert result["output"] == [[{"item": "seen", "output": None}, {"item": "last", "output": None}], ["seen", "last"]]


def test_what_nested_flows_emit_are_items_as_they_arrive(flows):
    flows.script("source", "def main(emit):\n    emit('page', 'seen')\n    until('seen')")
    flows.script("touch", "def main(input): open(input, 'w').close()")
    flows.write("deep/inner.yaml", "{stages: {s: {job: ../source.py}, quiet: {job: ../count.py}}, emit: s}")
    flows.write("middle.yaml", "{stages: {m: {job: deep/inner.yaml}}, emit: m}")
    result = flows.run("""
        stages:
          source: {job: middle.yaml}
          a: {each: {emitted: source}, job: {script: touch.py, input: "${item}"}}
        output: ${stages.a.output}
        """)
    assert items(result) == ["seen"]


def test_a_flow_as_the_job_runs_several_jobs_for_each_item(flows):
    flows.write(
        "inner.yaml",
        """
        input: {n: number}
        stages:
          first: {job: {script: odd.py, input: "${input.n}"}}
          second: {job: {script: odd.py, input: "${stages.first.output + 1}"}}
        output: ${stages.second.output}
        """,
    )
    result = flows.run("""
        concurrency: 1
        stages:
          a: {each: [1, 2, x], job: {flow: inner.yaml, input: {n: "${item}"}}}
        output: ${stages.a.output}
        """)
    good, even, text = result["output"]
    assert good == {"item": 1, "output": 110}
    assert even["error"].startswith("stage first failed: AssertionError")
    assert "must be of type number" in text["error"]


@pytest.mark.parametrize("handled", [False, True])
def test_when_a_source_fails_its_items_finish_and_the_short_list_is_used_only_if_that_is_handled(flows, handled):
    flows.script("source", "def main(emit):\n    emit('n', 1)\n    raise OSError('cut off')")
    status, states = flows.states(f"""
        stages:
          source: {{job: source.py}}
          a: {{each: {{emitted: source}}, job: {{script: note.py, input: "${{item}}"}}}}
          total: {{job: {{script: echo.py, input: "${{stages.a.output}}"}}}}
          tell: {{when: "${{stages.source.failed and {handled}}}", job: echo.py}}
        """)
    assert flows.calls() == ["1"]
    assert (status, states["a"], states["total"]) == (("done",) * 3 if handled else ("failed", "done", "skipped"))


def archive():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.mkdir("scans")
        file.writestr("scans/a.pdf", "12345")
        file.writestr("__MACOSX/scans/._a.pdf", "")
    return data.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["id", "name"])
    book.active.append(["007", "Zoë"])
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "\ufeffone\r\n\r\n twö\nthree".encode, ["one", " twö", "three"]),
        ("a.CSV", "id;name\r\n007;Zoë\r\n".encode, [{"id": "007", "name": "Zoë"}]),
        ("a.xlsx", workbook, [{"id": "007", "name": "Zoë"}]),
        ("a.jsonl", '{"n": 1}\n'.encode, [{"n": 1}]),
        ("a.json", f'\ufeff[1.5, {{"item": [{10**30}]}}, [null]]'.encode, [1.5, {"item": [10**30]}, [None]]),
        ("a.zip", archive, [{"name": "scans/a.pdf", "size": 5}]),
    ],
)
def test_a_blob_gives_its_lines_rows_or_entries(flows, name, content, expected):
    flows.write(name, content())
    assert items(flows.run(BLOB, file=name)) == expected


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.json", b'{"rows": [1]}', "must hold one JSON array"),
        ("a.json", b"[1, 2", "not valid JSON"),
        ("a.json", b"", "not valid JSON"),
        ("a.json", b"[" * 5000 + b"]" * 5000, "nested too deeply"),
        ("a.zip", b"text", "not a zip file"),
        ("a.pdf", b"%PDF\0\1", "binary"),
    ],
    ids=range(6),
)
def test_a_blob_that_cannot_be_read_fails_the_stage(flows, name, content, error):
    flows.write(name, content)
    result = flows.run(BLOB, file=name)
    assert result["error"].startswith(f"stage a failed: {name}: ")
    assert error in result["error"]


def test_a_blob_takes_the_settings_that_its_errors_ask_for(flows):
    flows.write("a.csv", "Wypłaty;maj\nID;name\n1;Łukasz\n".encode("cp1250"))
    assert "Set `encoding`" in flows.run(BLOB, file="a.csv")["error"]
    told = BLOB.replace('file}"}', 'file}", encoding: cp1250, columns: [id]}')
    assert items(flows.run(told, file="a.csv")) == [{"id": "1", "name": "Łukasz"}]
    with pytest.raises(DefinitionError, match="only a blob"):
        flows.run("stages: {a: {each: {items: [1], sheet: S}, job: echo.py}}")


def test_a_missing_blob_is_refused_before_any_job(flows):
    with pytest.raises(DefinitionError, match=r"The blob 'gone\.csv' is not a file"):
        flows.run(BLOB, file="gone.csv")


def test_a_blob_whose_name_is_too_long_for_a_file_is_refused(flows):
    with pytest.raises(DefinitionError, match="is not a file"):
        flows.run(BLOB, file="id;name\n" * 100)


@pytest.mark.parametrize(("when", "status"), [("false", "failed"), ("len(stages.a.output) > 5", "done")])
def test_a_reader_that_is_skipped_unseen_does_not_hide_a_failed_item(flows, when, status):
    reader = f"{{when: '${{{when}}}', job: {{script: echo.py, input: '${{stages.a.output}}'}}}}"
    assert flows.run(f"stages: {{a: {{each: [1], job: fail.py}}, reader: {reader}}}")["status"] == status
