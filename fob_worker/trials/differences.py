"""How two copies of a workpiece differ."""

import filecmp
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lib_worker import jsonio
from lib_worker.terminal import cut
from lib_worker.testing.scratch import contents

_ABSENT = object()
_LARGEST_JSON = 1 << 20


def in_values(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from in_values(f"{name}.{key}" if name else key, before.get(key, _ABSENT), now.get(key, _ABSENT))
    elif before != now or isinstance(before, bool) != isinstance(now, bool):
        yield f"{name}: " * bool(name) + f"{_shown(before)} -> {_shown(now)}"


def _shown(value: Any) -> str:
    return "nothing" if value is _ABSENT else cut(jsonio.encode(value).decode(), 80)


def in_files(before: Path, now: Path) -> Iterator[str]:
    old, new = contents(before), contents(now)
    for name in sorted(old | new):
        if name not in old or name not in new:
            yield f"{name} is {'new' if name in new else 'gone'}"
        elif not filecmp.cmp(old[name], new[name], shallow=False):
            yield from _in_json(name, old[name], new[name]) or [f"{name} differs"]


def _in_json(name: str, *paths: Path) -> list[str]:
    if not name.endswith(".json") or any(path.stat().st_size > _LARGEST_JSON for path in paths):
        return []
    try:
        return [
            f"{name}: {each}"
            for each in in_values("", *(json.loads(p.read_bytes(), parse_constant=str) for p in paths))
        ]
    except (ValueError, RecursionError):
        return []
