"""A runner: takes tasks from the worker, one at a time, and calls the steps.

| The worker sends | The runner answers |
|---|---|
| `assign`, Assignment | |
| `step`, place | `commit` entries as it takes workpieces in; then `ended` |
| `work`, places, names | `result` for each workpiece, as soon as it has one; then `ended` |
| `gather`, place, Gathering | `commit` entries; then `ended` |
| `roll_back`, folder, progress | `ended` |

At any time it may also send `attach`, `print` and `ask`, the last of which waits for an `answer`.
"""

import os
import sys
from typing import Any, Literal, NamedTuple

from lib_worker.errors import FobError
from lib_worker.outcomes import Fail, Wait
from lib_worker.running.channel import Assignment
from lib_worker.running.gather_try import Gathering, GatherTry
from lib_worker.running.rollback_try import RollbackTry
from lib_worker.running.run_try import RunTry
from lib_worker.running.trying import Bench, Try, Unavailable, failure_of
from lib_worker.running.workpiece_try import WorkpieceTry


class Ending(NamedTuple):
    how: Literal["ok", "error", "wait", "full", "died", "timeout"]
    value: Any = None
    """For `ok` the output, for `error` a Failure, for `wait` a Waiting, otherwise a message."""
    raised: type[FobError | Fail] | None = None
    """The base class of an error that was raised on purpose, and whose message says it all."""


class Runner:
    def __init__(self, bench: Bench, *, all_local: bool = False) -> None:
        """With `all_local`, steps are called here whatever a station's `executor` says."""
        self.bench = bench
        self._all_local = all_local
        self.assignment: Assignment

    def serve(self) -> None:
        """Until the worker closes the channel."""
        channel = self.bench.channel
        try:
            while True:
                task, *arguments = channel.receive()
                if task == "assign":
                    self.assignment = arguments[0]
                    continue
                ending = getattr(self, task)(*arguments)
                self._tidy()
                timings, self.bench.timings = self.bench.timings, {}
                channel.send("ended", ending, timings)
        except (EOFError, ConnectionError):
            pass
        finally:
            for registry in self.bench.registries.values():
                registry.close()
            channel.close()

    def _tidy(self) -> None:
        """Leave nothing of one step for the next."""
        sys.stdout.flush()
        os.chdir(self.bench.project.root)

    def step(self, place: int) -> Ending:
        return self._attempt(RunTry(self.bench, self.assignment, place))

    def gather(self, place: int, gathering: Gathering) -> Ending:
        return self._attempt(GatherTry(self.bench, self.assignment, place, gathering))

    def roll_back(self, folder: str, progress: str) -> Ending:
        return self._attempt(RollbackTry(self.bench, self.assignment, folder, progress))

    def _attempt(self, attempt: RunTry | GatherTry | RollbackTry) -> Ending:
        try:
            return Ending("ok", attempt.run())
        except Wait as wait:
            return Ending("wait", attempt.waiting(wait))
        except BaseException as error:
            return _failed(attempt, error)

    def work(self, places: list[int], names: list[str]) -> Ending:
        for name in names:
            if self.bench.gauge.stop:
                break
            try:
                attempt = self.workpiece_try(places, name)
                entry = attempt.run()
            except Unavailable as error:
                if self.bench.gauge.stop:
                    break
                return Ending("error", failure_of(error, self.assignment.station.steps[places[0]].slug))
            except Exception as error:  # not even its failure could be staged
                ending = _failed(attempt, error)
                if failure := ending.value:
                    failure["message"] = f"A workpiece could be neither worked on nor failed: {failure['message']}"
                return ending
            self._tidy()
            self.bench.channel.send("result", entry and tuple(entry))  # a plain tuple pickles faster
            if entry and entry.hold_until:
                break
        return Ending("ok")

    def workpiece_try(self, places: list[int], name: str) -> WorkpieceTry:
        if self.assignment.station.executor == "local" or self._all_local:
            return WorkpieceTry(self.bench, self.assignment, places, name)
        try:
            from lib_worker.remote.cluster_try import ClusterTry
        except Exception as error:
            raise Unavailable(f"Dask cannot be loaded ({error}). Reinstall 'fob-lines[dask]'.") from None
        return ClusterTry(self.bench, self.assignment, places, name)


def _failed(attempt: Try, error: BaseException) -> Ending:
    if attempt.out_of_room(error):
        return Ending("full")
    raised = Fail if isinstance(error, Fail) else FobError if isinstance(error, FobError) else None
    return Ending("error", attempt.failure(error), raised)
