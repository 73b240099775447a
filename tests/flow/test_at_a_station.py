"""`lib-worker:flow` on real lines."""

import textwrap

import psutil

from lib_worker.flow.status import describe
from tests.flow.conftest import SCRIPTS, UNTIL
from tests.support import until

FLOW = "lib-worker:flow"


def line(site, text, given=None, **fields):
    for name, source in SCRIPTS.items():
        site.write(f"flows/{name}.py", textwrap.dedent(source))
    site.write("flows/flow.yaml", textwrap.dedent(text))
    site.line({"slug": FLOW, "config": {"file": "flows/flow.yaml", "input": given or {}}}, **fields)
    site.drop("one.txt", "a\nb\n")


def script(site, name, source):
    site.write(f"flows/{name}.py", UNTIL + textwrap.dedent(source))


def calls(site):
    return sorted((site.root / "calls.txt").read_text().split())


def output(site, address="L1/output/one"):
    return site.read(f"{address}/.outputs.json")[FLOW]


def test_the_example_line(site):
    site.copy_examples()
    site.fob("lines", "run", "FL", "--strict")
    assert site.bin("FL1/output") == ["CLAIM-1", "CLAIM-2"]
    assert output(site, "FL1/output/CLAIM-1") == {"euros": "250.10", "referred": False}
    assert "1395.00 is above the limit" in site.read("FL1/output/review/CLAIM-3/referral.json")["why"]
    graph = describe(min(site.path("FL1/.kept").glob("*/state/lib-worker_flow")))["graph"]
    assert {stage["name"]: stage["after"] for stage in graph} == {
        "rates": [],
        "convert": ["rates"],
        "total": ["convert"],
        "refer": ["total"],
    }
    site.audit("FL")


def test_the_example_line_killed_midway_resumes_without_its_finished_stages(site):
    site.copy_examples()
    for name in "CLAIM-2", "CLAIM-3":
        (site.root / f"examples/flows/claims/inbox/{name}.csv").unlink()
    for name in "rates", "convert", "total":
        path = site.root / f"examples/flows/claims/{name}.py"
        note = f"    with open('calls.txt', 'a') as calls: print({name!r}, file=calls)\n"
        hold = "    open('pid', 'w').write(str(os.getpid())); until('go')\n" if name == "total" else ""
        path.write_text(UNTIL + path.read_text().replace("):\n", f"):\n{note}{hold}", 1))
    site.fob("stations", "run", "FL0")
    daemon = site.start()
    job = psutil.Process(int(until(lambda: (site.root / "pid").exists() and (site.root / "pid").read_text())))
    daemon.kill()

    def gone():
        try:
            return job.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(gone)
    site.write("go", "")
    site.fob("lines", "run", "FL", "--strict")
    assert calls(site) == ["convert"] * 3 + ["rates"] + ["total"] * 2
    assert output(site, "FL1/output/CLAIM-1")["euros"] == "250.10"
    site.audit("FL")


def test_a_failed_flow_fails_the_workpiece_and_a_retry_runs_only_the_rest(site):
    text = """
        input: {file: blob}
        stages:
          rows: {each: {blob: "${input.file}"}, job: {script: note.py, input: "${item}"}}
          first: {job: {script: note.py, input: "run-${run.id}"}}
        output: ${run.station} ${run.workpiece}
        """
    line(site, text, {"file": "one.txt"}, retry={"attempts": 2, "base_seconds": 0})
    broken = site.write("break-b", "")
    site.run()
    error = site.read("L1/failed/one/error.json")
    assert error["message"] == "stage rows.1 failed: AssertionError: broken (note.py, line 6)"
    assert 'note.py", line 6' in error["stack"]
    assert "rows.1" in site.fob("workpieces", "show", "one").stdout
    broken.unlink()
    site.fob("workpieces", "retry", "one")
    site.run("--strict")
    assert [call[:4] for call in calls(site)] == ["a", "b", "b", "b", "run-"]
    assert output(site) == "L1 one"
    site.audit()


def test_with_no_conveyor_it_runs_once_per_run_and_can_take_workpieces_in(site):
    script(site, "seed", "def main(ctx, workpiece): ctx.create_workpiece(ctx.work_record.id, source=str(workpiece))")
    site.write("flows/flow.yaml", "stages: {a: {job: seed.py}}")
    site.station("L0", {"slug": FLOW, "config": {"file": "flows/flow.yaml"}})
    site.run()
    site.run()
    assert [site.read(f"L0/output/{name}/pointer.json")["source"] for name in site.bin("L0/output")] == ["None"] * 2


def test_a_mistake_in_the_flow_stops_the_station_before_anything_moves(site):
    line(site, "stages:\n  a: {job: gone.py}")
    result = site.run(code=None)
    assert result.returncode != 0
    assert "flows/flow.yaml:2:12: the script gone.py is missing" in result.stdout + result.stderr
    assert site.bin("L1/failed") == []


def test_a_job_has_the_stations_time_out_and_the_flow_as_a_whole_has_none(site):
    text = """
        stages:
          a: {job: hang.py}
          b: {when: "${stages.a.failed}", job: {script: echo.py, input: "${stages.a.error}"}, timeout_seconds: 60}
        output: ${stages.b.output}
        """
    line(site, text, timeout_seconds=1)
    site.run("--strict")
    assert output(site) == "timed out after 1 s"


def test_jobs_reach_the_worker_and_their_secrets_are_masked(site):
    script(
        site,
        "busy",
        """
        def main(input, ctx, workpiece, log):
            print("printed", input)
            log("logged", input)
            workpiece.log("noted", token=input)
            ctx.attach_report("the report")
            assert ctx.claim("number-1") is None
            ctx.create_workpiece("child", files={"a.txt": input})
            assert ctx.attempt == 2, input
        """,
    )
    text = """
        input: {token: string}
        stages:
          a: {job: {script: busy.py, input: "${input.token}"}, retry: {attempts: 2, base_seconds: 0}}
        """
    line(site, text, {"token": "{{env.TOKEN}}"})
    site.write(".env", "TOKEN=hunter2hunter2")
    result = site.run("--strict")
    assert site.bin("L1/output") == ["child"]
    assert "printed ***" in result.stdout + result.stderr
    assert "logged ***" in result.stdout + result.stderr
    holders = [path for path in site.path("").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert holders == [site.path("L1/output/child/a.txt")]
    site.audit()


def test_a_blob_outside_the_workpiece_is_refused(site):
    line(site, "stages: {a: {each: {blob: ../../../../../.env}, job: {script: note.py, input: '${item}'}}}")
    site.write(".env", "A=b")
    site.run()
    assert "is outside the workpiece" in site.read("L1/failed/one/error.json")["message"]


def test_each_waiting_job_needs_a_signal_of_its_own_and_others_go_on_meanwhile(site):
    site.steps("""
        @define_step(slug="ask")
        def ask(ctx, config):
            if ctx.signal is None:
                raise Wait(reason=config["what"])
            return ctx.signal
        """)
    text = """
        stages:
          left: {job: {step: ask, input: {what: left}}}
          right: {job: {step: ask, input: {what: right}}}
          last: {job: {step: ask, input: {what: last}}, follows: [left, right]}
          meanwhile: {job: {script: note.py, input: meanwhile}}
        output: ["${stages.left.output + stages.right.output}", "${stages.last.output}"]
        """
    line(site, text)
    site.run()
    assert calls(site) == ["meanwhile"]
    for number in 1, 2, 2:
        assert site.bin("L1/input") == ["one"]
        site.fob("workpieces", "signal", "one", "--data", number)
        site.run()
    assert (output(site), calls(site)) == ([3, 2], ["meanwhile"])


def test_fail_dismiss_and_in_doubt_from_a_step(site):
    site.steps("""
        from lib_worker.outcomes import InDoubt

        @define_step(slug="judge")
        def judge(workpiece):
            with open("calls.txt", "a") as calls:
                print(workpiece.id, file=calls)
            raise {"spam": Dismiss("spam"), "doubt": InDoubt("paid?")}.get(workpiece.id, Fail("forged", page=2))
        """)
    text = """
        stages:
          a: {job: {step: judge}, retry: {attempts: 3, base_seconds: 0}}
          tell:
            when: ${stages.a.failed and run.workpiece != "forged"}
            job: {script: note.py, input: "told-${run.workpiece}"}
        """
    line(site, text, retry={"attempts": 3, "base_seconds": 0})
    for name in "spam", "doubt", "forged":
        site.drop(f"{name}.txt", name)
    site.run()
    assert calls(site) == ["doubt", "forged", "one", "spam", "told-one"]
    assert (site.bin("L1/output"), site.bin("L1/dismissed")) == (["one"], ["spam"])
    assert site.read("L1/failed/doubt/error.json")["name"] == "InDoubt"
    forged = site.read("L1/failed/forged/error.json")
    assert (forged["message"], forged["page"]) == ("stage a failed: forged", 2)
    site.audit()
