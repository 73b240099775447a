"""The files that fob keeps in a workpiece, and names that are safe on disk."""

import re
import unicodedata

POINTER = "pointer.json"
LOG = "log.jsonl"
OUTPUTS = ".outputs.json"
ERROR_JSON = "error.json"
ERROR_TEXT = "error.txt"
PROGRESS = ".progress"
RESERVED = frozenset({POINTER, LOG, OUTPUTS, ERROR_JSON, ERROR_TEXT, PROGRESS})

# In a station's folder, beside its bins.
REGISTRY = "intake-registry.jsonl"
CLAIMS = ".ledger/claims.jsonl"
STAGING = ".staging"
KEPT = ".kept"
STATION_STATE = ".state"
DUPLICATES = "duplicates"
# In temp/stations.
LINEAGE = ".ledger/lineage.jsonl"

MAX_ID_BYTES = 200
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def _cut(text: str, limit: int) -> str:
    return text.encode()[:limit].decode(errors="ignore")


def _clean(text: str) -> str:
    return _UNSAFE.sub("_", unicodedata.normalize("NFC", text)).strip().lstrip(". ")


def safe_id(text: str) -> str:
    """Any text as an id that `check_id` accepts."""
    return _cut(_clean(text), MAX_ID_BYTES).rstrip() or "_"


def safe_file_name(text: str) -> str:
    """Any text as the name of a file in a workpiece, keeping its extension."""
    name = _clean(text) or "_"
    if name.lower() in RESERVED:
        return f"_{name}"
    if len(name.encode()) <= 255:
        return name
    stem, dot, extension = name.rpartition(".")
    return _cut(stem, 230) + dot + extension if stem and len(extension.encode()) < 16 else _cut(name, 240)


def check_id(text: str) -> str:
    if not text or text.startswith(".") or _UNSAFE.search(text) or len(text.encode()) > MAX_ID_BYTES:
        raise ValueError(
            f"{text[:80]!r} cannot be a workpiece id, which names a folder: "
            f"1 to {MAX_ID_BYTES} bytes, with no leading dot, slash or control character"
        )
    return text


def check_inside(name: str) -> str:
    """A relative path that stays inside the workpiece."""
    if not name or name.startswith("/") or (".." in name and ".." in name.split("/")):
        raise ValueError(f"{name!r} is not a path inside the workpiece")
    return name


def check_writable(name: str) -> str:
    if check_inside(name).removeprefix("./").partition("/")[0].lower() in RESERVED:
        raise ValueError(f"{name!r} is a name that fob keeps for itself in a workpiece; choose another")
    return name
