"""A workflow with a bit of everything, whose effects are lines in a file.

As a script it takes a trip in a child for each line of its input, and answers with the child's exit code.
"""

import json
import os
import sys
from pathlib import Path

from lib_worker import faults, journal
from lib_worker.workflow import Action, Workflow, WorkflowFailed, WorkflowInDoubt
from lib_worker.workflow.history import History


class Book(Action):
    def write(self, what):
        with open(Path(self.argument["folder"], "effects"), "a") as file:
            file.write(f"{what} {self.argument['name']} {self.idempotency_key}\n")

    def main(self):
        self.write("main")
        return self.argument["name"]

    def undo(self):
        self.write("undo")


class Watched(Book):
    watch_seconds = 0

    def main(self):
        super().main()
        return Action.IN_PROGRESS

    def watcher(self):
        if ("main", self.argument["name"]) not in effects(self.argument["folder"]):
            super().main()
        return self.argument["name"]


class Leg(Workflow):
    def define(self):
        self.next(lambda: Book(self.argument))


class Trip(Workflow):
    def define(self):
        def book(name, kind=Book):
            self.bag["count"] = self.bag.get("count", 0) + 1
            return kind({"folder": self.argument["folder"], "name": name})

        def note(*results):
            self.bag["results"] = [*self.bag.get("results", []), *results]
            self.save_at_step_start("results.json", self.bag["results"])
            return self.go_to_step("again") if self.bag["count"] < 4 else None

        self.next(lambda: book("flight")).rollback(lambda: book("refund"))
        self.name("again").next(
            lambda: [book(f"hotel{self.bag['count']}", Watched), book(f"car{self.bag['count']}", Leg)]
        )
        self.next(note)
        self.next(lambda: Action.reject("sold out") if self.rollback_on_error else None)


def effects(folder):
    """Each effect as (main or undo, name)."""
    path = Path(folder, "effects")
    return [tuple(line.split()[:2]) for line in path.read_text().splitlines()] if path.exists() else []


def go(folder, how):
    """Take the trip to its end, resolving each doubt as someone would who looked at the effects."""
    resolution = {}
    while True:
        trip = Trip({"folder": str(folder)})
        trip.rollback_on_error = how == "failing"
        try:
            trip.roll_back(folder, **resolution) if how == "back" else trip.run(folder, **resolution)
            return trip.bag
        except WorkflowFailed as failure:
            if not isinstance(failure, WorkflowInDoubt) and "cut off" not in str(failure):
                assert str(failure).endswith("sold out. It was rolled back.")
                return trip.bag
        name = History(journal.read(Path(folder, "workflow.jsonl"))).doubts()[0].argument["name"]
        resolution = {"resolve": "done", "result": name} if ("main", name) in effects(folder) else {"resolve": "redo"}


if __name__ == "__main__":
    import lib_worker.workflow.standalone  # noqa: F401 (or each child would import it)

    for folder, how, fault, trace in map(json.loads, sys.stdin):
        if not os.fork():
            faults.arm(fault, trace)
            go(folder, how)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
