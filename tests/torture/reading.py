"""The guarantees, checked by reading the disk. Nothing here comes from fob, so a fault there cannot hide itself."""

import contextlib
import fcntl
import json
import os
import sqlite3
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.torture.line.papers import JOBS, PARTS, content
from tests.torture.plant import BACKENDS

ARCHIVE = "archive"


class Broken(Exception):
    """A guarantee does not hold."""


def require(holds, guarantee, detail):
    if not holds:
        raise Broken(f"{guarantee}: {detail}")


class Folder(NamedTuple):
    station: str
    bin: str
    path: str
    files: dict[str, bytes]

    @property
    def token(self):
        return self.files.get("doc.txt", b"").partition(b"\n")[0].decode(errors="replace")

    def json(self, name, lines=False):
        try:
            data = self.files[name]
            return [json.loads(line) for line in data.splitlines()] if lines else json.loads(data)
        except (KeyError, ValueError):
            raise Broken(f"2, nothing partial: {self.path}/{name} holds {self.files.get(name, 'nothing')!r}") from None


def way_of(token):
    """The stations that publish it, in order."""
    _, kind, *part = token.split(".")
    if part:
        return ["GATHER", "LAST"] if part == ["sum"] else ["SORT", "PART", "GATHER", "LAST"]
    return ["IN", "SORT", *([kind.upper()] if kind.upper() in BACKENDS else []), "LAST"]


def forms_of(token):
    """What a document may be at any one time. The last is what it ends as."""
    parts = {f"{token}.{part}" for part in range(PARTS)}
    return [{token}, *{"split": [parts, {f"{token}.sum"}], "bundle": [parts]}.get(token.split(".")[1], [])]


def struck(folder):
    """Whether it failed for being at hand in so many kills that fob took it for their cause."""
    return folder.bin == "failed" and folder.json("error.json")["name"] == "RunnerDied"


def _entries(folder):
    with contextlib.suppress(FileNotFoundError):
        return [entry for entry in os.scandir(folder) if entry.name[0] != "."]
    return []


def _read(path):
    with open(path, "rb", buffering=0) as file:
        return file.read()


class Reader:
    def __init__(self, plant):
        self._plant = plant
        self._receipts = {}
        self._whole = {}
        self._keys = {}
        self._calls_read = 0
        self._finished = set()

    def _places(self):
        for station in _entries(self._plant.path("")):
            for bin in "input", "output", "failed", "dismissed", "done":
                for entry in _entries(f"{station.path}/{bin}"):
                    sub_bin = bin == "output" and entry.name in ("parts", "shelf", *map(str.lower, BACKENDS))
                    for each in _entries(entry.path) if sub_bin else [entry]:
                        yield station.name, bin, each.path
        for entry in _entries(self._plant.archive):
            yield "LAST", ARCHIVE, entry.path

    def _folders(self):
        return [
            Folder(station, bin, path, {e.name: _read(e.path) if e.is_file() else b"" for e in os.scandir(path)})
            for station, bin, path in self._places()
        ]

    def after_fault(self):
        """What must hold at any instant, even before recovery."""
        folders = self._folders()
        for folder in folders:
            if self._whole.get(folder.path) != folder:
                self._check_whole(folder)
                self._whole[folder.path] = folder
        receipts = {folder.path: folder for folder in folders if folder.bin == "done"}
        for path, receipt in self._receipts.items():
            require(receipts.get(path) == receipt, "5, nothing overwritten", f"{path} has changed or gone")
        self._receipts = receipts
        passes = Counter((receipt.station, receipt.token) for receipt in receipts.values())
        require(max(passes.values(), default=1) == 1, "3, published once", f"receipts: {passes.most_common(1)}")
        self._check_calls()
        self._finished = set(passes)
        return folders

    def _check_whole(self, folder):
        token, guarantee = folder.token, "4, receipts untouched" if folder.bin == "done" else "2, nothing partial"
        require(folder.files.get("doc.txt") == content(token), "2, nothing partial", f"{folder.path}/doc.txt is torn")
        require("uid" in folder.json("pointer.json"), guarantee, f"{folder.path} has no uid")
        way = way_of(token)
        passed = way[: way.index(folder.station) + (folder.bin in ("output", ARCHIVE))]
        stamped = [station for station in passed[1:] if station != "GATHER"]
        made = [f"{code}.{job}" for code in stamped for job in ("stamp", *(JOBS if code in BACKENDS else ()))]
        expected = {name: content(token, name) for name in ("doc.txt", *made)}
        if stamped:
            expected["last.txt"] = stamped[-1].encode()
            told = folder.json(".outputs.json")["stamp"]
            require(told.keys() >= set(stamped), guarantee, f"{folder.path} has the outputs of only {told}")
        own = {"pointer.json", "log.jsonl", ".outputs.json"}
        if folder.bin in ("input", "failed", "dismissed"):
            own |= {".progress", "error.json", "error.txt"}
        wrong = [name for name in {*folder.files, *expected} - own if folder.files.get(name) != expected.get(name)]
        require(not wrong, guarantee, f"{folder.path} differs in {wrong}")
        events = folder.json("log.jsonl", lines=True)
        require(events and events[0]["event"] == "workpiece_created", guarantee, f"{folder.path} lost its log")
        completed = [event["station"] for event in events if event["event"] == "station_complete"]
        require(completed == passed[1:], "3, published once", f"the log of {folder.path} completes {completed}")
        if folder.bin == "failed":
            error = folder.json("error.json")
            deserved = struck(folder) or error["message"] == "bad on purpose"
            require(deserved, "no good workpiece fails", f"{folder.path}: {error['message']}\n{error['stack']}")

    def _check_calls(self):
        with self._plant.calls.open() as calls:
            calls.seek(self._calls_read)
            lines, self._calls_read = calls.read().splitlines(), calls.tell()
        for station, token, job, key in map(str.split, lines):
            require((station, token) not in self._finished, "3, published once", f"{station} ran {token} again")
            first = self._keys.setdefault((station, token, job), key)
            require(key == first, "one idempotency key", f"{job} of {token} at {station} had two")

    def after_recovery(self, folders=None):
        """Each document is in exactly one form, and each of those at one place. Returns those places."""
        places = defaultdict(list)
        for folder in folders or self.after_fault():
            if folder.bin != "done":
                places[".".join(folder.token.split(".")[:2])].append(folder)
        in_inbox = {_read(entry.path) for entry in _entries(self._plant.root / "inbox")}
        for token in self._plant.fed:
            found = [folder.token for folder in places[token]]
            once = len(set(found)) == len(found) and set(found) in forms_of(token)
            paths = [folder.path for folder in places[token]]
            require(once if found else content(token) in in_inbox, "1, nothing lost or doubled", f"{token} is {paths}")
        return [folder for found in places.values() for folder in found]

    def worker_is_locked(self):
        with (self._plant.root / "temp/.worker/worker.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return
        raise Broken("6, one worker: a running worker does not hold its lock")

    def unfinished(self):
        """A quick look, by names alone, that is safe beside a running worker."""
        moving = [entry.path for entry in _entries(self._plant.root / "inbox")]
        for station, bin, path in self._places():
            if bin == "input" or (bin == "output" and (station != "LAST" or "/output/shelf/" in path)):
                moving.append(path)
        return moving

    def at_the_end(self):
        """Nothing is left over, and the work records agree with the disk."""
        ends = self.after_recovery()
        wanted = sorted(form for token in self._plant.fed for form in forms_of(token)[-1])
        require(sorted(folder.token for folder in ends) == wanted, "1, nothing lost or doubled", "some did not finish")
        for folder in ends:
            serial, kind, *_ = folder.token.split(".")
            bin = {"bad": "failed", "junk": "dismissed"}.get(kind, ARCHIVE if int(serial) % 2 else "output")
            require(folder.bin == bin, "1, nothing lost or doubled", f"{folder.token} ended in {folder.path}")
        left = [*self._plant.path("").glob("*/doing/*"), *self._plant.root.glob("inbox/.fob*")]
        require(not left, "nothing left over", left)
        done = Counter(receipt.station for receipt in self._receipts.values())
        done.update(IN=len(self._plant.fed), SHELF=sum(folder.bin == ARCHIVE for folder in ends))
        query = "SELECT short_code, status, done_count FROM work_records JOIN stations ON stations.id = station_id"
        recorded = Counter()
        with contextlib.closing(sqlite3.connect(Path(self._plant.root, "temp/orchestrator.db"))) as database:
            for station, status, count in database.execute(query):
                require(status != "running", "records agree", f"a run of {station} is still running")
                recorded[station] += count
        require(recorded == done, "records agree", f"they count {dict(recorded)}, and the disk {dict(done)}")
