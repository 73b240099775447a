"""A workpiece's identity and its log."""

import functools
import hashlib
import json
import os
import re
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk, names
from lib_worker.errors import FobError
from lib_worker.reports import timestamp

Pointer = dict[str, Any]
_OWN_FIELDS = ("ts", "station", "wr", "event")
_CLASH = re.compile(r"~\d+$")
_UID = re.compile(r"[\w-]{1,64}")


class Damaged(FobError):
    """A workpiece that cannot be worked on as it is."""


def is_workpiece(folder: str) -> bool:
    return disk.exists(f"{folder}/{names.POINTER}") and not os.path.islink(folder)


def new_uid() -> str:
    return os.urandom(12).hex()


def new_pointer(id: str, source: Any) -> Pointer:
    return {"workpiece_id": id, "uid": new_uid(), "source": source, "seeded_at": timestamp()}


def read_pointer(folder: str) -> tuple[Pointer, bytes]:
    """The pointer and its bytes, both with an id and a uid even if it was made by hand."""
    try:
        data = disk.read(f"{folder}/{names.POINTER}")
        pointer = json.loads(data)
        if not isinstance(pointer, dict):
            raise ValueError("it is not a JSON object")
        id, uid = pointer.get("workpiece_id"), pointer.get("uid")
        if not (isinstance(id, str) and isinstance(uid, str) and _UID.fullmatch(uid)):
            pointer["workpiece_id"] = id_from_name(folder) if id is None else str(id)
            pointer["uid"] = _derived_uid(folder, pointer["workpiece_id"], data)
            data = jsonio.encode(pointer) + b"\n"
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Damaged(f"{names.POINTER} cannot be read: {cause}. Mend it, then retry.") from None
    return pointer, data


def identify(folder: str) -> Pointer:
    """The pointer, or a stand-in that is as stable when the pointer is damaged."""
    try:
        return read_pointer(folder)[0]
    except Damaged:
        id = id_from_name(folder)
        return {"workpiece_id": id, "uid": _derived_uid(folder, id, b"")}


def id_from_name(folder: str) -> str:
    return _CLASH.sub("", os.path.basename(folder))


def _derived_uid(folder: str, id: str, data: bytes) -> str:
    # The time of writing survives `mv`, and tells apart two that were made by hand alike.
    try:
        written = os.lstat(f"{folder}/{names.POINTER}").st_mtime_ns
    except OSError:
        written = 0
    return hashlib.sha256(ascii((id, written, data)).encode()).hexdigest()[:24]


def log_line(station: str, run: str | None, event: str, fields: dict[str, Any] | None = None) -> bytes:
    own = b'{"ts": "%b", %b' % (timestamp().encode(), _log_fields(station, run, event))
    if more := fields and {name: value for name, value in fields.items() if name not in _OWN_FIELDS}:
        return b"%b, %b\n" % (own, jsonio.encode(more)[1:])
    return own + b"}\n"


@functools.lru_cache(16)
def _log_fields(station: str, run: str | None, event: str) -> bytes:
    """Without braces. They are the same for every workpiece of a run."""
    return jsonio.encode({"station": station, "wr": run, "event": event})[1:-1]


def read_log(folder: str) -> bytes:
    """The log's bytes, ready to be added to even if its last line is torn."""
    try:
        data = disk.read(f"{folder}/{names.LOG}")
    except FileNotFoundError:
        return b""
    return data if data.endswith(b"\n") or not data else data + b"\n"


def continued(log: bytes, folder: str) -> bytes:
    """`log`, with what a copy of it in `folder` has added. That copy was never committed, so it is not trusted.

    A fault can leave it short, torn or with a hole, or saying that a station completed which then did not.
    """
    known = set(log.splitlines(keepends=True))
    added = [line for line in read_log(folder).splitlines(keepends=True) if line not in known and b"\0" not in line]
    while added and _event_of(added[-1]) in (None, "station_complete"):
        added.pop()
    return log + b"".join(added)


def _event_of(line: bytes) -> Any:
    try:
        return json.loads(line)["event"]
    except (ValueError, TypeError, KeyError):
        return None
