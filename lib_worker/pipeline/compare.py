"""How MongoDB orders and matches JSON values, for `$min`, `$max`, `$sort`, `$addToSet` and `$pull`."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_JOINS: dict[str, Callable[[Iterable[bool]], bool]] = {"$and": all, "$or": any, "$nor": lambda found: not any(found)}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def rank(value: Any) -> tuple[Any, ...]:
    """A key by which null < numbers < text < objects < lists < booleans. Unlike in Python, true is not 1."""
    match value:
        case None:
            return (0,)
        case bool():
            return (5, value)
        case str():
            return (2, value)
        case dict():
            ranks = map(rank, value.values())
            return (3, tuple((each[0], key, each) for key, each in zip(value, ranks, strict=True)))
        case list():
            return (4, tuple(map(rank, value)))
    return (1, value)


def matches(entry: Any, condition: Any) -> bool:
    """Whether `$pull` removes this entry of a list."""
    if not isinstance(condition, dict):
        return rank(entry) == rank(condition)
    if _is_test(condition):
        return _holds([entry], condition)
    return isinstance(entry, dict) and all(_clause(entry, key, wanted) for key, wanted in condition.items())


def _is_test(condition: Any) -> bool:
    return isinstance(condition, dict) and any(key.startswith("$") and key not in _JOINS for key in condition)


def _clause(entry: dict[str, Any], key: str, wanted: Any) -> bool:
    if key in _JOINS:
        return _JOINS[key](matches(entry, each) for each in _listed(key, wanted))
    return _holds(_reach(entry, key.split(".")), wanted if _is_test(wanted) else {"$eq": wanted})


def _reach(value: Any, parts: list[str]) -> list[Any]:
    """Every value at a path; through a list, that is one for each of its objects."""
    if not parts:
        return [value]
    if isinstance(value, dict):
        return _reach(value[parts[0]], parts[1:]) if parts[0] in value else []
    if not isinstance(value, list):
        return []
    if parts[0].isdecimal() and int(parts[0]) < len(value):
        return _reach(value[int(parts[0])], parts[1:])
    return [found for each in value if isinstance(each, dict) for found in _reach(each, parts)]


def _listed(name: str, operand: Any) -> list[Any]:
    if not isinstance(operand, list):
        raise ValueError(f"{name} takes a list")
    return operand


def _holds(found: list[Any], tests: Any) -> bool:
    if not isinstance(tests, dict):
        raise ValueError("$not takes a condition, as in {'$gt': 1}")
    return all(_passes(found, name, operand) for name, operand in tests.items())


def _passes(found: list[Any], name: str, operand: Any) -> bool:
    lists = [value for value in found if isinstance(value, list)]
    inner = [each for value in lists for each in value]
    ranks = [rank(value) for value in found + inner or [None]]
    match name:
        case "$eq":
            return rank(operand) in ranks
        case "$ne":
            return rank(operand) not in ranks
        case "$in" | "$nin":
            return any(rank(each) in ranks for each in _listed(name, operand)) == (name == "$in")
        case "$gt" | "$gte" | "$lt" | "$lte":
            bound = rank(operand)
            return any(each[0] == bound[0] and _ORDERINGS[name](each, bound) for each in ranks)
        case "$exists":
            return bool(found) == bool(operand)
        case "$size":
            return any(len(value) == operand for value in lists)
        case "$all":
            return bool(_listed(name, operand)) and all(rank(each) in ranks for each in operand)
        case "$elemMatch":
            return any(matches(each, operand) for each in inner)
        case "$not":
            return not _holds(found, operand)
    raise ValueError(f"the condition {name!r} is not supported")
