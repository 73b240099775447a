"""Which fields of a definition have changed."""

from collections.abc import Mapping
from typing import Any


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The keys of `after` that `before` lacks or has otherwise."""

    def same(key: str) -> bool:
        # In a step's config, 1 is not true, and the order of keys may matter.
        return repr(before[key]) == repr(after[key]) if key == "steps" else bool(before[key] == after[key])

    return [key for key in after if key not in before or not same(key)]
