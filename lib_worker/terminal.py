"""How both commands print: text from users stays text, and errors are a line or two."""

import atexit
import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

from lib_worker import jsonio
from lib_worker.errors import FobError

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(value: object, *, lines: bool = False) -> str:
    """Text with its control characters spelt out; `lines` lets line breaks and tabs through."""
    return _CONTROL.sub(lambda found: found[0] if lines and found[0] in "\n\t" else ascii(found[0])[1:-1], str(value))


def say(text: object = "") -> None:
    print(inert(text, lines=True))


def warn(text: object) -> None:
    print(inert(text, lines=True), file=sys.stderr)


def print_json(value: Any) -> None:
    text = jsonio.encode(value, indent=True).decode()
    if (sys.stdout.encoding or "").lower() != "utf-8":
        text = json.dumps(json.loads(text), indent=2)
    print(_CONTROL.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns two spaces apart under a rule. None shows as a dash."""
    cells = [list(header), *(["—" if cell is None else inert(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:]])


def cut(value: object, width: int = 100) -> str:
    text = str(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few, and how many more there are."""
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def local_time(iso: str | None) -> str | None:
    """An ISO 8601 time in the local zone, with the zone named."""
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if iso else None


def duration(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def confirm(question: str, yes: bool) -> None:
    """Go on only if `--yes` was given or the user agrees."""
    if not yes:
        print(f"{inert(question, lines=True)} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise FobError("Nothing was changed. Answer y, or give --yes.")


def run_command(app: Callable[[], object]) -> None:
    """Run a command line, turning an error that the user can put right into its message and exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale that is not UTF-8 must not end a command
    gc.set_threshold(20_000)  # at the usual 700, imports spend much of their time in collections that free nothing
    atexit.register(gc.freeze)  # and so would the exit
    try:
        app()
    except FobError as error:
        warn(f"error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        warn(f"error: {error}")
        sys.exit(1)
