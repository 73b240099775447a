"""Group commit: sync what is staged, make one manifest durable, apply it, sync, report, drop it."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from lib_worker import faults
from lib_worker.bins import disk
from lib_worker.bins.manifest import Entry, Manifest, ManifestFile
from lib_worker.errors import FobError
from lib_worker.reports import Reporter, RunReport

log = logging.getLogger("fob.bins")

_LARGEST_GROUP = 2000  # entries
_BUSY_FROM = 8  # entries in a group, from which the next is given time to fill
_LINGER = 0.04  # seconds from one commit to the next, unless someone waits
_PAUSE = 0.5


class Party(Protocol):
    """Whoever hands in entries. Called on the committer's thread."""

    def tally(self, entries: Sequence[Entry]) -> RunReport | None:
        """The run's report as it will stand once these are committed."""

    def settled(self, entries: Sequence[Entry], error: Exception | None) -> None:
        """These are on stable storage or, with an error, were not committed."""


class InputGone(FobError):
    """Someone moved a workpiece away while it was being worked on."""


class Abandoned(FobError):
    """The worker stopped with a manifest half applied. Nothing staged may be touched until recovery."""


def finish(manifest: Manifest, changed: set[str], file: ManifestFile, reporter: Reporter) -> None:
    """The end of a commit, after its manifest was applied."""
    faults.point("commit.applied")
    disk.sync_all(changed)
    faults.point("commit.synced")
    for tally in manifest.tallies:
        reporter.write(tally)
    reporter.sync()
    faults.point("commit.reported")
    file.drop()
    faults.point("commit.dropped")


class Committer:
    """One thread that commits everything finished so far, beside the steps that are running."""

    def __init__(
        self, root: str, file: ManifestFile, reporter: Reporter, on_moved: Callable[[list[tuple[str, str]]], None]
    ) -> None:
        self._root = root
        self._file = file
        self._reporter = reporter
        self._on_moved = on_moved
        self._queue: list[tuple[Party, Entry]] = []
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        self._closing = False
        self._giving_up = threading.Event()
        self._abandoned: Abandoned | None = None
        self.problem: str | None = None
        self._thread = threading.Thread(target=self._serve, name="commit", daemon=True)
        self._thread.start()

    def submit(self, party: Party, entries: Sequence[Entry]) -> None:
        with self._changed:
            self._queue += [(party, entry) for entry in entries]
            self._changed.notify()

    def hurry(self) -> None:
        """Someone has nothing more to hand in, and waits."""
        self._hurry.set()

    def give_up(self) -> None:
        """Stop waiting for room on the disk; the next start will finish the commit."""
        self._giving_up.set()

    def close(self) -> None:
        self.give_up()
        self.hurry()
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        self._file.close()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing)
                if not self._queue:
                    return
                group, self._queue = self._queue[:_LARGEST_GROUP], self._queue[_LARGEST_GROUP:]
                self._hurry.clear()
            began = time.monotonic()
            self._commit_group(group)
            if (len(group) >= _BUSY_FROM or self._queue) and len(group) < _LARGEST_GROUP:
                # A sync costs much the same for ten as for a hundred, and a fast disk would only ever see tens.
                self._hurry.wait(began + _LINGER - time.monotonic())

    def _commit_group(self, group: list[tuple[Party, Entry]]) -> None:
        parties: dict[Party, list[Entry]] = {}
        error: Exception | None = self._abandoned
        if not error:
            try:
                disk.sync_trees([folder for _, entry in group for folder in entry.staged])
                faults.point("commit.staged")
            except OSError as failure:
                error = failure  # a failed sync may have dropped the data, so it is never tried again
        for party, entry in group:
            if refusal := error or _input_gone(entry):
                party.settled([entry], refusal)
            else:
                parties.setdefault(party, []).append(entry)
        if parties:
            self._insist(parties)
        for party, entries in parties.items():
            party.settled(entries, self._abandoned)

    def _insist(self, parties: dict[Party, list[Entry]]) -> None:
        """Finished work is not thrown away for a full disk: the commit waits until it can go on."""
        entries = [entry for own in parties.values() for entry in own]
        tallies = [tally for party, own in parties.items() if (tally := party.tally(own))]
        manifest, again = None, False
        while True:
            moved: list[tuple[str, str]] = []
            try:
                if manifest is None:
                    draft = Manifest.of(self._root, entries, tallies)
                    self._file.write(draft)
                    manifest = draft
                    faults.point("commit.manifest")
                try:
                    changed = manifest.apply(moved, again=again)
                finally:
                    again = True
                    self._on_moved(moved)  # the manifest is durable, so the next station need not wait for the rest
                finish(manifest, changed, self._file, self._reporter)
                break
            except Exception as error:
                if not self.problem:
                    self.problem = "the disk is full" if disk.is_full(error) else f"a commit cannot finish: {error}"
                    log.error("Work is paused: %s. It resumes by itself.", self.problem, extra={"event": "paused"})
                if self._giving_up.wait(_PAUSE):
                    self._abandoned = Abandoned(f"The worker stopped while {self.problem}.")
                    return
        if self.problem:
            self.problem = None
            log.info("Work resumes.", extra={"event": "resumed"})


def _input_gone(entry: Entry) -> InputGone | None:
    for folder, _, inode in entry.inputs:
        if disk.inode(folder) != inode:
            return InputGone(f"{os.path.basename(folder)} was moved away while it was being worked on.")
    return None
