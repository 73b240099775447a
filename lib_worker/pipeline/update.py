"""MongoDB's update operators, on JSON values."""

import itertools
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from lib_worker import jsonio
from lib_worker.errors import did_you_mean
from lib_worker.pipeline.compare import is_number, matches, rank

MAX_PADDING = 100_000
_ABSENT: Any = object()
_NUMERIC = ("$inc", "$mul", "$min", "$max")


class _Field:
    """The place that a dotted path names. Nothing is created until it is set."""

    def __init__(self, payload: Any, path: str) -> None:
        self.payload = payload
        self.parts = path.split(".")
        self.parent: Any = None
        self.in_list = False
        value = payload
        for part in self.parts:
            self.parent, value = value, _child(value, part)
            self.in_list |= isinstance(self.parent, list)
        self.value: Any = value

    def set(self, value: Any) -> None:
        holder = self.payload
        for part in self.parts[:-1]:
            if _child(holder, part) is _ABSENT:
                _put(holder, part, {})
            holder = _child(holder, part)
        _put(holder, self.parts[-1], value)

    def unset(self) -> None:
        if isinstance(self.parent, dict):
            self.parent.pop(self.parts[-1], None)
        elif self.value is not _ABSENT:
            self.set(None)  # a list keeps its length

    def number(self) -> Any:
        if self.value is not _ABSENT and not is_number(self.value):
            raise ValueError(f"the field holds {_kind(self.value)}, not a number")
        return 0 if self.value is _ABSENT else self.value

    def entries(self) -> list[Any]:
        if self.value is not _ABSENT and not isinstance(self.value, list):
            raise ValueError(f"the field holds {_kind(self.value)}, not a list")
        return [] if self.value is _ABSENT else self.value


def _kind(value: Any) -> str:
    return "null" if value is None else f"a value of type {type(value).__name__}"


def _child(holder: Any, part: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(part, _ABSENT)
    if isinstance(holder, list) and part.isdecimal() and int(part) < len(holder):
        return holder[int(part)]
    return _ABSENT


def _put(holder: Any, part: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[part] = value
    elif isinstance(holder, list) and part.isdecimal():
        if int(part) - len(holder) > MAX_PADDING:
            raise ValueError(f"index {part} is more than {MAX_PADDING} past the end of the list")
        holder.extend([None] * (int(part) + 1 - len(holder)))
        holder[int(part)] = value
    else:
        raise ValueError(f"the field {part!r} cannot be made inside {_kind(holder)}")


def _operand(value: Any) -> Any:
    if not is_number(value):
        raise ValueError(f"it takes a number, not {_kind(value)}")
    return value


def _min(field: _Field, value: Any) -> None:
    if field.value is _ABSENT or rank(value) < rank(field.value):
        field.set(value)


def _max(field: _Field, value: Any) -> None:
    if field.value is _ABSENT or rank(value) > rank(field.value):
        field.set(value)


def _rename(field: _Field, path: str) -> None:
    if field.value is not _ABSENT:
        target = _Field(field.payload, path)
        if field.in_list or target.in_list:
            raise ValueError("it cannot move a field into or out of a list")
        field.unset()
        target.set(field.value)


def _modifiers(value: Any, *allowed: str) -> dict[str, Any]:
    if not isinstance(value, dict) or not any(key.startswith("$") for key in value):
        return {"$each": [value]}
    if unknown := value.keys() - {"$each", *allowed}:
        raise ValueError(f"it has no modifier {min(unknown)!r}")
    if not isinstance(value.get("$each"), list):
        raise ValueError("its modifiers need $each, with a list")
    for name in value.keys() & {"$position", "$slice"}:
        if type(value[name]) is not int:
            raise ValueError(f"{name} takes a whole number")
    return value


def _sort(entries: list[Any], order: Any) -> None:
    keys = order if isinstance(order, dict) else {"": order}
    if not keys or any(isinstance(way, bool) or way not in (1, -1) for way in keys.values()):
        raise ValueError("$sort takes 1, -1, or those by field")
    for path, way in reversed(keys.items()):
        values = [_Field(entry, path).value if path else entry for entry in entries]
        ranks = [rank(None if value is _ABSENT else value) for value in values]
        entries[:] = [entries[at] for at in sorted(range(len(entries)), key=ranks.__getitem__, reverse=way < 0)]


def _push(field: _Field, value: Any) -> None:
    given, entries = _modifiers(value, "$position", "$sort", "$slice"), field.entries()
    position = given.get("$position", len(entries))
    entries[position:position] = given["$each"]
    if "$sort" in given:
        _sort(entries, given["$sort"])
    size = given.get("$slice", len(entries))
    field.set(entries[:size] if size >= 0 else entries[size:])


def _add_to_set(field: _Field, value: Any) -> None:
    entries = field.entries()
    present = set(map(rank, entries))
    for entry in _modifiers(value)["$each"]:
        if rank(entry) not in present:
            present.add(rank(entry))
            entries.append(entry)
    field.set(entries)


def _pull(field: _Field, condition: Any) -> None:
    entries = field.entries()
    entries[:] = [entry for entry in entries if not matches(entry, condition)]


def _pop(field: _Field, end: Any) -> None:
    if isinstance(end, bool) or end not in (1, -1):
        raise ValueError("it takes 1 for the last entry or -1 for the first")
    if entries := field.entries():
        entries.pop(-1 if end == 1 else 0)


_OPERATORS: dict[str, Callable[[_Field, Any], None]] = {
    "$set": _Field.set,
    "$unset": lambda field, _: field.unset(),
    "$inc": lambda field, value: field.set(field.number() + _operand(value)),
    "$mul": lambda field, value: field.set(field.number() * _operand(value)),
    "$min": _min,
    "$max": _max,
    "$rename": _rename,
    "$push": _push,
    "$addToSet": _add_to_set,
    "$pull": _pull,
    "$pop": _pop,
}


def _check(update: Any) -> None:
    if not isinstance(update, dict):
        raise ValueError("an update is a dict of operators, as in {'$set': {'field': 1}}")
    paths = []
    for operator, fields in update.items():
        if operator not in _OPERATORS:
            hint = did_you_mean(operator, _OPERATORS) or f" Use one of: {' '.join(_OPERATORS)}."
            raise ValueError(f"unknown update operator {operator!r}.{hint}")
        if not isinstance(fields, dict):
            raise ValueError(f"{operator} takes a dict of fields, not {_kind(fields)}")
        for path in [*fields, *(fields.values() if operator == "$rename" else ())]:
            if not isinstance(path, str) or any(not part or part[0] == "$" for part in path.split(".")):
                raise ValueError(f"{operator}: {path!r} is not a path. Join field names and list indexes with dots")
            paths.append(path.split("."))
    for first, second in itertools.pairwise(sorted(paths)):
        if second[: len(first)] == first:
            raise ValueError(f"the update changes both {'.'.join(first)!r} and {'.'.join(second)!r}, which conflict")


def apply_update(payload: Any, update: Mapping[str, Any]) -> Any:
    """Change `payload` in place, and return it. Raises ValueError or TypeError for a wrong update."""
    plain = jsonio.plain(update)
    _check(plain)
    if plain and not isinstance(payload, dict | list):
        raise ValueError(f"an update needs a payload with fields, not {_kind(payload)}")
    for operator, fields in plain.items():
        for path, value in fields.items():
            try:
                if operator in _NUMERIC and isinstance(update[operator].get(path), Decimal):
                    raise ValueError("a Decimal is stored as text, not as a number. Work the value out, and $set it")
                _OPERATORS[operator](_Field(payload, path), value)
            except ValueError as error:
                raise ValueError(f"{operator} of {path!r}: {error}") from None
    return payload
