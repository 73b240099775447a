"""`python -m tests.stored.write` saves a project in mid-work as <version>.tar.gz, which later versions must open.

Write one for each release, and never change one that has been released.
"""

import gzip
import io
import os
import socket
import sys
import tarfile
import tempfile
import zlib
from importlib.metadata import version
from pathlib import Path

from fob_worker import control
from lib_worker.project import Project
from tests.support import REPO, Site, conveyor, intake

STEPS = """
from lib_worker.pipeline import DirectLink, Sink, define_pipeline
from lib_worker.workflow import Action, Workflow, define_workflow

def note(what, key="-"):
    with open("calls.txt", "a") as calls:
        print(what, key, file=calls)

@define_step(slug="sort")
def sort(workpiece, ctx):
    way = workpiece.id
    if holder := ctx.claim((workpiece.path / "doc.txt").read_text().strip()):
        raise Dismiss(f"a copy of {holder}")
    if way == "frail" and not Path("mended").exists():
        raise ValueError("not yet")
    if way == "split":
        for part in "first", "second":
            ctx.create_workpiece(part, files={"doc.txt": part})
    if way in ("flow", "pipeline", "workflow", "approval", "split"):
        workpiece.route(way)

@define_step(slug="job")
def job(workpiece, ctx, config):
    note(f"{workpiece.id}-{config['name']}", ctx.idempotency_key)
    if "waits" in (config["name"], config.get(workpiece.id)) and not ctx.signal:
        raise Wait()

@define_step(slug="gather")
def gather(workpieces, ctx):
    ctx.create_workpiece("whole", files={"doc.txt": " ".join(member.id for member in workpieces)})

@define_pipeline(slug="pipeline")
def pipeline(pipeline, workpiece):
    now, later = pipeline.queue("now"), pipeline.queue("later")
    DirectLink(now, later, delay=10).on_data(lambda item: note("pipeline-done"))
    Sink(later).on_data(lambda item: note("pipeline-later"))
    pipeline.seed(now, [{"row": 1}])

class Done(Action):
    def main(self):
        note("workflow-done")

class Watched(Action):
    watch_seconds = 10

    def main(self):
        note("workflow-waits", self.idempotency_key)
        return self.IN_PROGRESS

    def watcher(self):
        if Path("mended").exists():
            note("workflow-waits", self.idempotency_key)
            return True

@define_workflow(slug="workflow")
class Both(Workflow):
    def define(self):
        self.next(lambda: Done()).next(lambda: Watched())

@define_step(slug="mark")
def mark(workpiece):
    note("marked")
"""
FLOW = """
stages:
  done: { job: { step: job, input: { name: done } } }
  waits: { follows: [done], job: { step: job, input: { name: waits } } }
"""


def fill(site):
    site.steps(STEPS)
    site.write("flow.yaml", FLOW)
    site.station("L0", intake(save_as="doc.txt"))
    site.station("L1", conveyor("L0/output", "L1"), "sort")
    steps = {
        "flow": {"slug": "lib-worker:flow", "config": {"file": "flow.yaml"}},
        "pipeline": "pipeline",
        "workflow": "workflow",
        "approval": "lib-worker:approval",
        "split": {"slug": "job", "config": {"name": "part", "second": "waits"}},
    }
    for way, step in steps.items():
        site.station(way.upper(), conveyor(f"L1/output/{way}", way.upper()), step)
    site.station("GATHER", conveyor("SPLIT/output", "GATHER"), "gather", gather={"by": "parent"})
    for name in *steps, "plain", "frail":
        site.drop(f"{name}.txt", name)
    control.ask(Project(site.root), None, "run_line", line="L", given={}, sit_out=0)
    # Killed halfway through a commit, which leaves a manifest, and a run that only the outbox knows the end of.
    site.station("M1", "mark", line="M")
    site.write("temp/stations/M1/input/midway/pointer.json", {"workpiece_id": "midway", "uid": "midway"})
    site.fob("lines", "run", "M", env={"FOB_FAULT": "apply.move:2"}, code=-9)


def elsewhere(path, root):
    """The file's bytes, as if written on no machine in particular. Lengths stay, since some files hold offsets."""
    here = os.fsencode(root)
    data = path.read_bytes().replace(here, b"/project".ljust(len(here), b"_"))
    if path.name == "manifest":
        manifest = data.partition(b"\n")[0].partition(b" ")[2]
        data = b"%08x %b\n" % (zlib.crc32(manifest), manifest)
    for trace in str(REPO), sys.base_prefix, f'"{socket.gethostname()}"':
        if os.fsencode(trace) in data:
            sys.exit(f"{path.relative_to(root)} mentions {trace}")
    return data


def main():
    target = Path(__file__).with_name(f"{version('fob-lines')}.tar.gz")
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder).resolve())
        fill(site)
        # A kill leaves SQLite's log, whose checksums would not survive a change of paths. This folds it in.
        site.orc("work-records", "list")
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in sorted(site.root.rglob("*")):
                entry = tarfile.TarInfo(str(path.relative_to(site.root)))
                if path.is_dir():
                    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                    archive.addfile(entry)
                elif path.is_file() and path.suffix != ".lock":
                    entry.size = len(data := elsewhere(path, site.root))
                    archive.addfile(entry, io.BytesIO(data))
    target.write_bytes(gzip.compress(packed.getvalue(), mtime=0))
    print(f"wrote {target.relative_to(REPO)}, {target.stat().st_size} bytes")


if __name__ == "__main__":
    main()
