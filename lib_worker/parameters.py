"""Users' functions ask for what they need by parameter name."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from lib_worker.errors import DefinitionError, did_you_mean


def cannot_fill(owner: str, name: str, offered: Sequence[str]) -> str:
    hint = did_you_mean(name, offered) or f" It may ask for {', '.join(offered)}."
    return f"{owner} has the parameter {name!r}, which fob cannot fill.{hint}"


def asked_by(owner: str, function: Callable[..., Any], offered: Sequence[str]) -> tuple[str, ...]:
    """The offered names that the function takes. Refuses one that needs any other."""
    asked = inspect.signature(function).parameters
    for name, each in asked.items():
        optional = each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if name not in offered and not optional:
            raise DefinitionError(cannot_fill(owner, name, offered))
    return tuple(name for name in asked if name in offered)
