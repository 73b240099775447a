"""Run overrides: config values that hold for one run."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lib_worker.errors import DefinitionError, did_you_mean


def from_flags(flags: Sequence[str]) -> dict[str, Any]:
    """`--limit=50 --source_dir=in` as a mapping."""
    found = {}
    for flag in flags:
        key, equals, text = flag.removeprefix("--").partition("=")
        if not (flag.startswith("--") and key and equals):
            raise DefinitionError(f"Unexpected {flag!r}. Write a run override as --key=value.")
        found[key] = typed(text)
    return found


def split_flags(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """A command's one argument, wherever it stands, and the overrides around it."""
    argument = next((word for word in words if not word.startswith("-")), None)
    if argument is None:
        raise DefinitionError("Name what to run, as in `fob-worker lines run IN`.")
    at = words.index(argument)
    return argument, from_flags([*words[:at], *words[at + 1 :]])


def typed(text: str) -> Any:
    """What was typed, as JSON where that loses nothing: `007` and `1.10` stay text."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    return text if isinstance(value, float) and repr(value) != text else value


def refuse_untaken(overrides: Mapping[str, Any], taken: Collection[str], where: str) -> None:
    for key in overrides:
        if key not in taken:
            raise DefinitionError(f"No step of {where} takes the override {key!r}.{did_you_mean(key, taken)}")


def merge(config: Mapping[str, Any], overrides: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """The config with those overrides that its step takes. Where it had text, a number is text too."""
    merged = dict(config)
    for key in overrides.keys() & keys:
        value = overrides[key]
        as_text = isinstance(config.get(key), str) and type(value) in (int, float)
        merged[key] = str(value) if as_text else value
    return merged
