"""Mistakes in a flow file are reported with line and column before any job starts."""

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from lib_worker.errors import DefinitionError
from lib_worker.flow.schema import json_schema
from tests.support import REPO

START = "input: {urls: list}\nstages:\n  first: {job: {script: note.py, input: ran}}\n"


@pytest.mark.parametrize(
    ("line", "at", "message"),
    [
        ("  a: {job: echo.py, follows: [a]}", "a:", "the stages a -> a are a cycle"),
        ("  a: {job: echo.py, each: {emitted: b}}\n  b: {job: echo.py, follows: [a]}", "a:", "a -> b -> a"),
        ("  a: {job: echo.py, follows: [frist]}", "frist", "unknown stage 'frist'. Did you mean 'first'?"),
        ("  a: {job: echo.py, when: '${stages.b.failed}'}", "'$", "unknown stage 'b'"),
        ("  a: {job: echo.py, when: '${stages.first.ouput}'}", "'$", "no field 'ouput'. Did you mean 'output'?"),
        ("  a: {job: echo.py, when: '${stages[input.urls[0]].failed}'}", "'$", "name a stage and one of its fields"),
        ("  a: {job: echo.py, when: '${input.url}'}", "'$", "unknown input 'url'"),
        ("  a: {job: echo.py, when: '${run.name}'}", "'$", "run has no field 'name'"),
        ("  a: {job: echo.py, when: stages.first.failed}", "stages", "one whole expression"),
        ("  a: {job: echo.py, when: '${!true}'}", "'$", "invalid syntax"),
        ("  a: {job: echo.py, when: '${{ true }}'}", "'$", "one pair of braces"),
        ("  a: {job: echo.py, each: '${[1e999]}'}", "'$", "too large"),
        ("  a: {job: {script: echo.py, input: '{{env.KEY}}'}}", "'{{", "{{env.KEY}} works only in a station's config"),
        ("  a: {job: echo.py, when: '${true'}", "'$", "no closing }"),
        ("  a: {job: echo.py, when: '${input.urls.pop()}'}", "'$", "the only function is len"),
        ("  a: {job: echo.py, when: '${9 ** 9}'}", "'$", "an expression has only"),
        ("  a: {job: echo.py, when: '${" + "-" * 900 + "1}'}", "'$", "nested more than"),
        ("  a-b: {job: echo.py, when: '${stages.a-b.failed}'}", "'$", "write stages['a-b']"),
        ("  a: {job: {script: echo.py, input: [1, '${item}']}}", "'$", "item can be read only"),
        ("  a: {job: echo.py, each: [1], when: '${item}'}", "'$", "item can be read only"),
        ("  a: {job: {script: echo.py, input: {url: ${item} }}}", "{item", "put quotes round"),
        ("  a: {jbo: echo.py}", "jbo", "unknown field 'jbo'. Did you mean 'job'?"),
        ("  a: {job: {script: echo.py, inptu: 1}}", "inptu", "Did you mean 'input'?"),
        ("  a: {follows: [first]}", "a:", "job is missing"),
        ("  a: {job: ./gone.py}", "./", "the script ./gone.py is missing"),
        ("  a: {job: ./fetch.js}", "./", "not a .py script"),
        ("  a: {job: no_main.py}", "no_main", "it has no main"),
        ("  a: {job: typo.py}", "typo", "the parameter 'inptu'"),
        ("  a: {job: syntax.py}", "syntax", "syntax.py:1:"),
        ("  a: {job: flow.yaml}", "flow", "a flow includes itself: flow.yaml -> flow.yaml"),
        ("  a: {job: {flow: inner.yaml, input: {m: 1}}}", "{m", "has no input 'm'"),
        ("  a: {job: {step: pay}}", "pay", "belongs to a project"),
        ("  a: {job: {script: echo.py, step: pay}}", "{script", "exactly one of script, step and flow"),
        ("  a: {job: {script: echo.py, allow: [example.com]}}", "example", "is not net:HOST"),
        ("  a: {job: echo.py, each: {items: [], blob: a}}", "{items", "exactly one of items, emitted and blob"),
        ("  a: {job: echo.py, each: {items: [], serial: yes}}", "yes", "valid boolean"),
        ("  a: {job: echo.py, timeout_seconds: 0}", "0", "greater than 0"),
        ("  a: {job: echo.py, retry: {atempts: 2}}", "{atempts", "Did you mean 'attempts'?"),
        ("  first: {job: echo.py}", "first", "duplicate key 'first'"),
        ("\ta: {job: echo.py}", "\t", "Indent with spaces"),
        ("```", "```", "Remove the ``` lines"),
        ("emit: second", "second", "unknown stage 'second'"),
        ("output: !!python/name:os.getcwd ''", "!!", "only JSON values"),
        ("output: .nan", ".nan", "not a JSON value"),
        ("output: &a [*a]", "*a", "inside its own anchor"),
        ("output: *nothing", "*", "undefined alias"),
    ],
    ids=lambda value: value[:50],
)
def test_a_mistake_is_named_with_its_place(flows, line, at, message):
    flows.write("no_main.py", "x = 1")
    flows.write("typo.py", "def main(inptu): pass")
    flows.write("syntax.py", "def main(:")
    flows.write("inner.yaml", "{input: {n: number}, stages: {a: {job: echo.py}}}")
    with pytest.raises(DefinitionError) as caught:
        flows.run((START + line).encode(), urls=[])
    assert f"flow.yaml:4:{line.index(at) + 1}: " in str(caught.value)
    assert message in str(caught.value)
    assert flows.calls() == []


def bomb(first, template):
    return f"output:\n  - &a0 {first}\n" + "".join(
        f"  - &a{n + 1} {template.replace('@', f'*a{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (bomb("[x]", "[@, @, @, @]"), "with its aliases written out"),
        (bomb("{x: 1}", "{<<: [@, @, @, @]}"), "with its aliases written out"),
        (bomb("x" * 100_000, "[@, @]"), "with its aliases written out"),
        (bomb("[x]", "[@]"), "nested more than 40 deep"),
        ("output: " + "[" * 100_000, "nested more than 40 deep"),
        ("#" * 300_000, "over the limit of 256 KB"),
        ("", "must be a mapping"),
        ("%YAML 1.3\n---\na: 1", "not valid YAML"),
        ('a: "\\U99999999"', "not valid YAML"),
    ],
    ids=range(9),
)
def test_bombs_endless_nesting_and_what_trips_the_parser_are_refused(flows, text, message):
    with pytest.raises(DefinitionError, match=rf"flow\.yaml:\d+:\d+: .*{message}"):
        flows.run(text)


def test_flows_nest_only_so_deep(flows):
    for n in range(20):
        flows.write(f"{n}.yaml", f"stages: {{a: {{job: {n + 1}.yaml}}, b: {{job: {n + 1}.yaml}}}}")
    with pytest.raises(DefinitionError, match="nested more than 16 deep"):
        flows.run("stages: {a: {job: 0.yaml}}")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs the input 'n', of type number"),
        ({"n": True}, "must be of type number, not boolean"),
        ({"n": "1"}, "must be of type number, not string"),
        ({"n": 1, "m": 2}, "has no input 'm'"),
    ],
)
def test_input_is_held_to_its_types(flows, given, message):
    with pytest.raises(DefinitionError, match=message):
        flows.run("{input: {n: number}, stages: {a: {job: echo.py}}}", **given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_means_what_it_says_however_it_was_saved(flows, encoding):
    text = "stages:\r\n  a: &a {job: echo.py}\r\n  b: {<<: *a, follows: [a]}\r\noutput: [no, 2027-01-31, 007, é, 1.5]"
    assert flows.run(text.encode(encoding))["output"] == ["no", "2027-01-31", "007", "é", 1.5]


def test_the_schema_takes_the_examples_and_refuses_a_misspelling():
    validator = jsonschema_rs.validator_for(json_schema())
    examples = [YAML(typ="safe").load(path) for path in REPO.glob("examples/flows/*/*.yaml")]
    assert len(examples) == 4
    assert all(map(validator.is_valid, examples))
    assert not validator.is_valid({"stages": {"a": {"job": "a.py", "folows": []}}})
