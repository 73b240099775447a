"""`flows check` and `flows test`, with the three small examples."""

import json
import shutil
import subprocess

from tests.support import BIN, REPO


def fob(folder, *args, code=0):
    result = subprocess.run([BIN / "fob-worker", "flows", *args], cwd=folder, capture_output=True, text=True)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def example(name, folder):
    return shutil.copytree(REPO / "examples/flows" / name, folder / name)


def test_digest(tmp_path, web):
    file = example("digest", tmp_path) / "digest.yaml"
    file.write_text(file.read_text().replace("net:example.com", "net:127.0.0.1"))

    def digest(*pages):
        return fob(tmp_path, "test", file, "--input", json.dumps({"urls": [f"{web.url}/{page}" for page in pages]}))

    assert digest("news").stdout == 'output: "News"\n'
    failed = digest("news", "missing")
    assert failed.stdout == "output: null\n"
    assert "the digest failed: RuntimeError: 1 pages failed" in failed.stderr


def test_report(tmp_path):
    folder = example("report", tmp_path)
    assert fob(folder, "test", "report.yaml", "--input", '{"fail": false}', "--watch").stdout.splitlines() == [
        "-> job summarise",
        '<- done from summarise "the summary"',
        "-- skipped tell_someone",
        'output: "the summary"',
    ]
    assert json.loads(fob(folder, "test", "report.yaml", "--input", '{"fail": true}', "--json").stdout) == {
        "status": "done",
        "output": None,
        "error": None,
        "stages": {"summarise": {"status": "failed"}, "tell_someone": {"status": "done"}},
    }


def test_pages(tmp_path):
    lines = fob(example("pages", tmp_path), "test", "pages.yaml", "--watch").stdout.splitlines()
    assert lines[1:3] == ['<- page from list_pages "a"', "-> job fetch.0"]
    assert lines.index('<- done from fetch.0 "fetched a"') < lines.index('<- done from list_pages "listed 3"')
    assert json.loads(lines[-1].removeprefix("output: ")) == [{"item": x, "output": f"fetched {x}"} for x in "abc"]


def test_a_failed_flow_exits_1_and_its_json_is_clean_of_what_jobs_print(flows):
    flows.script("noisy", "def main():\n    print('one')\n    os.system('echo two')\n    raise OSError('\\x1b[2J')")
    flows.write("flow.yaml", "stages: {a: {job: noisy.py}}")
    result = fob(flows.folder, "test", "flow.yaml", "--json", "--watch", code=1)
    assert json.loads(result.stdout)["stages"] == {"a": {"status": "failed"}}
    assert {"one", "two", "error: stage a failed: OSError: \\x1b[2J (noisy.py, line 7)"} < set(
        result.stderr.split("\n")
    )


def test_check_runs_nothing_and_exits_2_for_a_mistake(flows):
    flows.write("note.py", "open('calls.txt', 'w').write('imported')\ndef main(): pass")
    flows.write("flow.yaml", "stages:\n  a: {job: note.py}")
    assert fob(flows.folder, "check", "flow.yaml").stdout.startswith("flow.yaml: ok")
    assert flows.calls() == []
    flows.write("flow.yaml", "stages:\n  a: {job: note.py, follows: [b]}")
    assert fob(flows.folder, "check", "flow.yaml", code=2).stderr.startswith("error: flow.yaml:2:31: unknown stage 'b'")


def test_inside_a_project_a_flow_calls_its_steps_on_a_copy_of_a_sample(site):
    site.steps("""
        @define_step(slug="stamp")
        def stamp(workpiece, config):
            workpiece.write_json("stamp.json", 1)
            return [workpiece.id, workpiece.read_json("a.json") * config["by"], os.environ["REGION"]]
        """)
    site.write(".env", "REGION=north")
    site.write("sample/a.json", "21")
    site.write("flow.yaml", "{stages: {a: {job: {step: stamp, input: {by: 2}}}}, output: '${stages.a.output}'}")
    assert "needs a workpiece" in site.fob("flows", "test", "flow.yaml", code=2).stderr
    assert site.fob("flows", "test", "flow.yaml", "--workpiece", "sample").stdout == 'output: ["sample",42,"north"]\n'
    assert not (site.root / "sample/stamp.json").exists()
