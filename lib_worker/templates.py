"""`{{env.NAME}}` and `{{slug.field.path}}` in a step's config."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lib_worker import jsonio
from lib_worker.errors import FobError, did_you_mean

_TEMPLATE = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")


class Unresolved(FobError):
    pass


def references(value: Any) -> Iterator[str]:
    """What the templates in a config name."""
    if isinstance(value, str):
        yield from _TEMPLATE.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def resolve(value: Any, environment: Mapping[str, str], outputs: Callable[[], Mapping[str, Any]]) -> Any:
    """A copy with its templates filled in. What is filled in is never looked at again."""
    if isinstance(value, dict):
        return {key: resolve(item, environment, outputs) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, environment, outputs) for item in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    if whole := _TEMPLATE.fullmatch(value):
        return jsonio.plain(_look_up(whole[1], environment, outputs))
    return _TEMPLATE.sub(lambda found: _as_text(_look_up(found[1], environment, outputs)), value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsonio.encode(value).decode()


def _look_up(reference: str, environment: Mapping[str, str], outputs: Callable[[], Mapping[str, Any]]) -> Any:
    if reference.startswith("env."):
        if (name := reference[4:]) not in environment:
            raise Unresolved(f"{{{{{reference}}}}} has no value. Set {name} in .env or in the environment.")
        return environment[name]
    known = outputs()
    slug = max((slug for slug in known if f"{reference}.".startswith(f"{slug}.")), key=len, default=None)
    if slug is None:
        first = reference.partition(".")[0]
        hint = f" Did you mean {{{{env.{reference}}}}}?" if reference in environment else did_you_mean(first, known)
        raise Unresolved(f"{{{{{reference}}}}}: no earlier step {first!r} has an output.{hint}")
    value = known[slug]
    for part in reference[len(slug) :].split(".")[1:]:
        if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict) and part in value:
            value = value[part]
        else:
            hint = did_you_mean(part, value) if isinstance(value, dict) else ""
            raise Unresolved(f"{{{{{reference}}}}}: the output of {slug} has no {part!r} there.{hint}")
    return value
