"""A YAML file as JSON data, able to say where each part of it was written."""

import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.reader import ReaderError

from lib_worker.errors import DefinitionError

MAX_BYTES = 256 << 10
MAX_DEPTH = 40
MAX_VALUES = 100_000
MAX_EXPANDED_BYTES = 16 << 20
_TAG = "tag:yaml.org,2002:"
Place = Sequence[str | int]


def _mistake(shown: str, mark: Any, message: str) -> DefinitionError:
    line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
    return DefinitionError(f"{shown}:{line}:{column}: {message}{'' if message.endswith(('.', '?')) else '.'}")


@dataclass(frozen=True)
class Document:
    shown: str
    data: Any
    root: nodes.Node | None

    def mistake(self, place: Place, message: str, *, at_key: bool = False) -> DefinitionError:
        """An error at `place`, or as near as the file comes to having that place."""
        node = marked = self.root
        for part in place:
            if isinstance(node, nodes.MappingNode):
                pair = next((pair for pair in node.value if pair[0].value == part), None)
                if pair is None:
                    break
                node, marked = pair[1], pair[0 if at_key else 1]
            elif isinstance(node, nodes.SequenceNode) and isinstance(part, int):
                node = marked = node.value[part]
        return _mistake(self.shown, marked and marked.start_mark, message)


def read(path: Path, shown: str) -> Document:
    try:
        if not path.is_file():
            raise DefinitionError(f"{shown}: there is no such flow file.")
        if path.stat().st_size > MAX_BYTES:
            raise _mistake(shown, None, f"the file is over the limit of {MAX_BYTES >> 10} KB. Pass data as a blob")
        return _parse(path.read_bytes(), shown)
    except OSError as error:
        raise DefinitionError(f"{shown}: {error.strerror}.") from None


@functools.lru_cache(maxsize=128)
def _parse(content: bytes, shown: str) -> Document:
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            _refuse_bombs(content, shown)
            yaml = YAML(typ="safe", pure=True)
            root = yaml.compose(content)
            return Document(shown, root and _data(root, yaml.constructor, shown), root)
    except ReaderError:
        raise _mistake(shown, None, "the file is not UTF-8 text. Save it as UTF-8") from None
    except (AssertionError, OverflowError, ValueError) as error:  # the parser's, for a bad %YAML line or \U escape
        raise _mistake(shown, None, f"not valid YAML: {error}") from None
    except MarkedYAMLError as error:
        message = f"not valid YAML: {error.problem}"
        if "flow" in (error.context or "") and "'{'" in message:
            message += ". Between { } or [ ], put quotes round a value that holds ${...}"
        elif "'\\t'" in message:
            message += ". Indent with spaces"
        elif b"```" in content and "'`'" in message:
            message += ". Remove the ``` lines round pasted text"
        elif "\N{NO-BREAK SPACE}".encode() in content:
            message += ". The file holds no-break spaces, as pasted text often does; type plain ones"
        raise _mistake(shown, error.problem_mark or error.context_mark, message) from None


def _refuse_bombs(content: bytes, shown: str) -> None:
    """Measure the file as if its aliases were written out, before anything is built from it."""
    values = size = 0
    measured: dict[str, tuple[int, int, int]] = {}
    around: list[tuple[str, int, int]] = []
    heights = [0]
    for event in YAML(typ="safe", pure=True).parse(content):
        height = 0
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in around):
                raise _mistake(shown, event.start_mark, f"the alias *{event.anchor} is inside its own anchor")
            more_values, more_size, height = measured.get(event.anchor, (0, 0, 0))
            values, size = values + more_values, size + more_size
        elif isinstance(event, events.ScalarEvent):
            values, size = values + 1, size + len(event.value)
            measured[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, events.CollectionStartEvent):
            around.append((event.anchor, values, size))
            heights.append(0)
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values_before, size_before = around.pop()
            height = heights.pop() + 1
            measured[anchor] = (values - values_before, size - size_before, height)
        heights[-1] = max(heights[-1], height)
        if len(around) + height > MAX_DEPTH:
            raise _mistake(shown, event.start_mark, f"nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES or size > MAX_EXPANDED_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_EXPANDED_BYTES >> 20} MB"
            raise _mistake(shown, event.start_mark, f"with its aliases written out, the file is over {limit}")


def _data(node: nodes.Node, constructor: Any, shown: str) -> Any:
    kind = str(node.tag).removeprefix(_TAG)
    if isinstance(node, nodes.SequenceNode) and kind == "seq":
        return [_data(each, constructor, shown) for each in node.value]
    if isinstance(node, nodes.MappingNode) and kind == "map":
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value_node in node.value:
            value = _data(value_node, constructor, shown)
            if not isinstance(key, nodes.ScalarNode):
                raise _mistake(shown, key.start_mark, "a key must be text. Put quotes round a value that holds { }")
            if key.tag == _TAG + "merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _mistake(shown, key.start_mark, "<< merges only mappings")
                    merged = other | merged
            elif key.value in own:
                raise _mistake(shown, key.start_mark, f"duplicate key {key.value!r}; keep one")
            else:
                own[key.value] = value
        return merged | own
    if isinstance(node, nodes.ScalarNode):
        # JSON has no dates, and 007 is an account or a postcode far more often than it is seven.
        if kind in ("str", "timestamp", "value", "merge") or (kind == "int" and _padded(node.value)):
            return node.value
        if kind in ("null", "bool", "int", "float"):
            try:
                value = constructor.construct_object(node)
                if not isinstance(value, float) or math.isfinite(value):
                    return value
            except (ValueError, LookupError):
                pass
            raise _mistake(shown, node.start_mark, f"{node.value[:40]} is not a JSON value. Put quotes round it")
    raise _mistake(shown, node.start_mark, f"a flow file holds only JSON values; remove the tag {kind}")


def _padded(number: str) -> bool:
    return len(number) > 1 and number.startswith("0") and number.isdigit()
