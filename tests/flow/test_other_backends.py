"""Workflows, pipelines and approvals as a flow's jobs."""

from tests.flow.test_at_a_station import calls, line, output

STEPS = """
    from lib_worker.pipeline import Sink, define_pipeline
    from lib_worker.workflow import Action, Workflow, define_workflow

    def note(text):
        with open("calls.txt", "a") as calls:
            print(text, file=calls)

    class Transfer(Action):
        def main(self):
            note(f"pay-{self.argument['to']}")
            if self.argument["to"] == "crash":
                os._exit(1)
            return "paid"

        def undo(self):
            note(f"undo-{self.argument['to']}")

    @define_workflow(slug="pay")
    class Pay(Workflow):
        def define(self):
            self.next(lambda: Transfer(self.argument))

    @define_workflow(slug="sign_in")
    class SignIn(Workflow):
        def define(self):
            self.next(lambda: Action.resolve()).rollback(lambda _: Transfer({"to": self.argument["header"][::-1]}))

    @define_pipeline(slug="book")
    def book(pipeline):
        def post(item):
            note(f"row-{item.payload}")
            assert not Path(f"break-{item.payload}").exists()

        rows = pipeline.queue("rows", max_tries=1)
        Sink(rows).on_data(post)
        pipeline.seed(rows, [1, 2])
    """


def test_a_workflow_killed_in_an_action_is_in_doubt_and_no_stage_handles_or_retries_that(site):
    site.steps(STEPS)
    text = """
        stages:
          pay: {job: {step: pay, input: {to: crash}}, retry: {attempts: 3, base_seconds: 0}}
          tell: {when: "${stages.pay.failed}", job: {script: note.py, input: told}}
          after: {job: {script: note.py, input: after}, follows: [pay]}
        """
    line(site, text)
    site.run()
    assert (site.read("L1/failed/one/error.json")["name"], calls(site)) == ("InDoubt", ["pay-crash"])
    site.fob("workpieces", "retry", "one", "--resolve", "done")
    site.run("--strict")
    assert (site.bin("L1/output"), calls(site)) == (["one"], ["after", "pay-crash"])


def test_rolling_back_undoes_the_workflows_latest_first_without_storing_their_secrets(site):
    site.steps(STEPS)
    text = """
        input: {token: string}
        stages:
          sign_in: {job: {step: sign_in, input: {header: "Bearer-${input.token}"}}}
          pay: {each: {items: [a, b], serial: true}, job: {step: pay, input: {to: "${item}"}}, follows: [sign_in]}
        """
    line(site, text, {"token": "{{env.TOKEN}}"})
    site.write(".env", "TOKEN=hunter2hunter2")
    site.run("--strict")
    assert not any(path.is_file() and b"hunter2" in path.read_bytes() for path in site.path("").rglob("*"))
    site.fob("workpieces", "rollback", "one", "--yes")
    signed_out = "pay-" + "Bearer-hunter2hunter2"[::-1]
    assert (site.root / "calls.txt").read_text().split() == ["pay-a", "pay-b", "undo-b", "undo-a", signed_out]


def test_a_workpiece_that_comes_round_again_runs_its_scripts_again_and_is_not_paid_twice(site):
    site.steps(STEPS)
    line(site, "stages: {pay: {job: {step: pay, input: {to: a}}}, script: {job: {script: note.py, input: script}}}")
    site.run("--strict")
    site.path("L1/output/one").rename(site.path("L1/input/one"))
    site.run("--strict")
    assert calls(site) == ["pay-a", "script", "script"]


def test_a_pipelines_dead_letters_fail_the_flow_and_alone_are_retried(site):
    site.steps(STEPS)
    line(site, "stages: {book: {job: {step: book}}}")
    broken = site.write("break-2", "")
    site.run()
    assert site.read("L1/failed/one/error.json")["dead_letter_count"] == 1
    broken.unlink()
    site.path("L1/failed/one").rename(site.path("L1/input/one"))
    site.run("--strict")
    assert (site.bin("L1/output"), calls(site)) == (["one"], ["row-1", "row-2", "row-2"])


def test_one_approval_does_not_answer_the_next_even_across_a_crash(site):
    text = """
        stages:
          clerk: {job: {step: "lib-worker:approval", input: {prompt: Clerk}}}
          chief: {job: {step: "lib-worker:approval", input: {prompt: Chief}}, follows: [clerk]}
        output: ["${stages.clerk.output.note}", "${stages.chief.output.note}"]
        """
    line(site, text)
    site.run()
    site.fob("workpieces", "approve", "one", "--note", "first")
    assert site.run(code=None, env={"FOB_FAULT": "flow.hindered"}).returncode < 0
    site.run()
    assert site.bin("L1/input") == ["one"]
    site.fob("workpieces", "approve", "one", "--note", "second")
    site.run("--strict")
    assert output(site) == ["first", "second"]
