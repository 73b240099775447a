"""The torture line's steps. A document's kind decides its way."""

from papers import JOBS, PARTS, content, do, note_call, token_in

from lib_worker import Dismiss, Fail, Wait, define_step
from lib_worker.pipeline import DirectLink, Sink, define_pipeline
from lib_worker.workflow import Action, Workflow, define_workflow


def wait_once(ctx):
    if not (ctx.state_dir / "waited").exists():
        (ctx.state_dir / "waited").touch()
        raise Wait(seconds=0.02)


@define_step(slug="stamp")
def stamp(workpiece, ctx):
    (workpiece.path / "last.txt").write_text(ctx.station)  # over a file that the receipt must keep
    return {ctx.station: do(workpiece, ctx.station, "stamp", ctx.idempotency_key)} | workpiece.outputs.get("stamp", {})


@define_step(slug="sort")
def sort(workpiece, ctx):
    token = token_in(workpiece.path)
    kind = token.split(".")[1]
    workpiece.log("sorted", kind=kind)
    if holder := ctx.claim(token):
        raise Fail(f"{holder} holds its claim")
    if kind == "bad":
        raise Fail("bad on purpose")
    if kind == "junk":
        raise Dismiss("junk")
    if kind == "flaky" and ctx.attempt == 1:
        raise ConnectionError("not this time")
    if kind in ("slow", "bundle"):
        wait_once(ctx)
    if kind in ("split", "bundle"):
        for part in range(PARTS):
            ctx.create_workpiece(f"{workpiece.id}-{part}", files={"doc.txt": content(f"{token}.{part}")})
        workpiece.route("parts")
    if kind in ("flow", "pipeline", "workflow"):
        workpiece.route(kind)


@define_step(slug="gather")
def gather(workpieces, ctx):
    """A split comes back as one workpiece. A bundle's parts go on themselves."""
    tokens = sorted(token_in(member.path) for member in workpieces)
    parent = tokens[0].rpartition(".")[0]
    if tokens != [f"{parent}.{part}" for part in range(PARTS)]:
        raise Fail(f"not one whole family: {tokens}")
    for token in tokens:
        note_call(ctx.station, token, "gather", ctx.idempotency_key)
    if parent.endswith("split"):
        ctx.create_workpiece(f"{workpieces.parent}-sum", files={"doc.txt": content(f"{parent}.sum")})


@define_step(slug="job")
def job(workpiece, ctx, config):
    if config["name"] == JOBS[1]:
        wait_once(ctx)
    return do(workpiece, ctx.station, config["name"], ctx.idempotency_key)


@define_pipeline(slug="pipeline")
def pipeline(pipeline, workpiece, ctx):
    first, second = pipeline.queue("first"), pipeline.queue("second")
    DirectLink(first, second, delay=0.02).on_data(lambda item: None)
    Sink(second).on_data(lambda item: do(workpiece, ctx.station, item.payload["name"], "-") and None)
    pipeline.seed(first, [{"name": name} for name in JOBS])


class Job(Action):
    repeatable = True
    watch_seconds = 0.02

    def main(self):
        token = do(self.workpiece, self.ctx.station, self.argument, self.idempotency_key)
        return self.IN_PROGRESS if self.argument == JOBS[1] else token


class WatchedJob(Job):
    def watcher(self):
        return do(self.workpiece, self.ctx.station, self.argument, self.idempotency_key)


@define_workflow(slug="workflow")
class Jobs(Workflow):
    def define(self):
        self.next(lambda: Job(JOBS[0])).next(lambda: WatchedJob(JOBS[1])).next(lambda: Job(JOBS[2]))


@define_step(slug="finish")
def finish(workpiece):
    if int(token_in(workpiece.path).split(".")[0]) % 2:
        workpiece.route("shelf")
