"""What a flow's jobs have done so far, kept in a journal.

| Entry | Says |
|---|---|
| `run`, `stages` | The flow began; each stage with those that it depends on |
| `stage`, `state` | Where a stage stands; only for those who look |
| `job`, `emit`, `value` | A job emitted a value |
| `job`, `status`, ... | How a job's last try ended: the fields of `Outcome` |
| `blob`, `file`, `count`, `items` | A blob was read to its end; with the items that resuming needs |
| `undo`, `of`, `step`, `config` | A job that can be rolled back is about to start |
| `again` | The flow was rolled back or came round again: all else so far is forgotten |
| `asks` | The job for which the next signal is meant |
| `redo` | These failures and readings of blobs no longer count |
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lib_worker.flow.outcome import Outcome
from lib_worker.journal import Entry, Journal

FILE = "flow.jsonl"
_COMMIT_SHARE = 0.1
_CHEAP_SECONDS = 0.01
_CANONICAL = json.JSONEncoder(sort_keys=True)
_DEFAULTS = tuple(Outcome._field_defaults.get(name) for name in Outcome._fields)


def digest(value: Any) -> str:
    return hashlib.blake2b(_CANONICAL.encode(value).encode(), digest_size=12).hexdigest()


class Past:
    """The journal's entries, folded."""

    def __init__(self) -> None:
        self.undoable: dict[str, Entry] = {}
        self._forget()

    def _forget(self) -> None:
        self.beginning: Entry | None = None
        self.outcomes: dict[str, Outcome] = {}
        self.emitted: dict[str, list[tuple[str, Any]]] = {}
        self.blobs: dict[str, Entry] = {}
        self.asks: str | None = None

    def take(self, entry: Entry) -> None:
        if "status" in entry:
            self.outcomes[entry["job"]] = Outcome(**{name: entry[name] for name in Outcome._fields if name in entry})
        elif "emit" in entry:
            self.emitted.setdefault(entry["job"], []).append((entry["emit"], entry["value"]))
        elif "redo" in entry:
            for key in entry["redo"]:
                self.outcomes.pop(key, None)
                self.blobs.pop(key, None)
        elif "blob" in entry:
            self.blobs[entry["blob"]] = entry
        elif "asks" in entry:
            self.asks = entry["asks"]
        elif "undo" in entry:
            self.undoable[entry["undo"]] = entry
        elif "again" in entry:
            self._forget()
        elif "run" in entry:
            self.beginning = entry


class History:
    def __init__(self, folder: Path, checkpoint: Callable[[], None]) -> None:
        self.past = Past()
        self._journal = Journal(folder / FILE, self.past.take, checkpoint)
        self.resumed = self.past.beginning is not None
        self.commit_at: float | None = None
        """When the entries in hand should be committed, on the monotonic clock."""
        self.is_urgent = False
        self._rest_until = self._last_took = 0.0

    def add(self, entry: Entry, keep: bool = False) -> None:
        """`keep` it in memory too, if it may be needed before the flow next resumes."""
        self._journal.add(entry)
        self.commit_at = self._rest_until
        if keep:
            self.past.take(entry)

    def add_outcome(self, key: str, name: str, outcome: Outcome, keep: bool) -> None:
        entry: Entry = {"job": key, "name": name}
        for field, value, default in zip(Outcome._fields, outcome, _DEFAULTS, strict=True):
            if value != default:
                entry[field] = value
        self.add(entry, keep)

    def begin_again(self) -> None:
        self.add({"again": True}, keep=True)
        self.resumed = False

    def forget_changed_blobs(self) -> None:
        """A file that changed after the flow had stopped was changed by none of its stages, so it is read again."""
        changed = []
        for key, blob in self.past.blobs.items():
            with contextlib.suppress(OSError):
                if os.stat(blob["file"]).st_ctime_ns > self._journal.path.stat().st_mtime_ns:
                    changed.append(key)
        if changed:
            self.redo(changed)

    def redo(self, keys: Sequence[str]) -> None:
        self.add({"redo": keys}, keep=True)

    def commit_before_next_job(self, *, surely: bool) -> None:
        """The next job builds on finished ones, which a crash should then not undo.

        A checkpoint visits every file of the working copy, so items have one each only while that is cheap.
        """
        self.is_urgent |= surely or self._last_took < _CHEAP_SECONDS

    def commit(self) -> None:
        """Slow jobs are committed one by one, and quick ones in groups large enough to make the syncs cheap."""
        self.is_urgent = False
        if self.commit_at is not None:
            started = time.monotonic()
            self._journal.commit()
            self._last_took = time.monotonic() - started
            self._rest_until = time.monotonic() + min(self._last_took / _COMMIT_SHARE, 1)
            self.commit_at = None
