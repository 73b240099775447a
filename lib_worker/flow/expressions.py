"""`${...}` in a flow file: what an expression reads, and its value."""

import ast
import functools
import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

from lib_worker.errors import FobError, did_you_mean

MAX_LENGTH = 2000
MAX_DEPTH = 50
ROOTS = ("input", "run", "item", "stages")
_CONSTANTS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.Name, ast.Load, ast.List, ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.IfExp),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
Names = Mapping[str, Any]


class ExpressionError(FobError):
    """An expression has no value for the data at hand."""


def kind_of(value: Any) -> str:
    """A value's type, in the words of a flow's `input:`."""
    kinds = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}
    return kinds.get(type(value), "null")


def _field(value: Any, name: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError(f"a value of type {kind_of(value)} has no field {name!r}")
    if name not in value:
        raise ValueError(f"there is no field {name!r}.{did_you_mean(str(name), list(value)[:200])}")
    return value[name]


def _finite(value: Any) -> Any:
    if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
        raise ValueError("the number is too large")
    return value


class _Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    def _eval(self, node: ast.AST) -> Any:
        # The library searches each result for modules and functions. Ours are JSON, and the search would make
        # every item of a list pay for the length of the list.
        return self.nodes[type(node)](node)

    def _eval_binop(self, node: ast.BinOp) -> Any:
        left, right = self._eval(node.left), self._eval(node.right)
        # A table's cells are text, of which Python would make "12" * 2 into "1212".
        if not isinstance(node.op, ast.Add) and not all(isinstance(side, int | float) for side in (left, right)):
            raise ValueError(f"it needs two numbers, not {kind_of(left)} and {kind_of(right)}. Convert in a script")
        return _finite(self.operators[type(node.op)](left, right))

    def _eval_name(self, node: ast.Name) -> Any:
        return _CONSTANTS[node.id] if node.id in _CONSTANTS else self.names[node.id]

    def _eval_attribute(self, node: ast.Attribute) -> Any:
        return _field(self._eval(node.value), node.attr)

    def _eval_subscript(self, node: ast.Subscript) -> Any:
        value, key = self._eval(node.value), self._eval(node.slice)
        return _field(value, key) if isinstance(key, str) else value[key]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.evaluator = _Evaluator(functions={"len": len})


_local = _PerThread()


def _reads(node: ast.AST, depth: int = 0) -> Iterator[tuple[str, ...]]:
    """Each name in the tree, with the fixed fields that follow it. Refuses what is not of the language."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    fields: list[str] = []
    while True:
        match node:
            case ast.Attribute(value=inner, attr=name) | ast.Subscript(value=inner, slice=ast.Constant(str(name))):
                fields.insert(0, name)
                node = inner
            case _:
                break
    match node:
        case ast.Name(id=name) if name in ROOTS:
            yield (name, *fields)
        case ast.Name(id=name) if name not in _CONSTANTS:
            raise ValueError(f"unknown name {name!r}.{did_you_mean(name, ROOTS) or ' Use input, run, item or stages'}")
        case ast.Call(func=ast.Name(id="len"), args=[argument], keywords=[]):
            yield from _reads(argument, depth + 1)
        case ast.Call():
            raise ValueError("the only function is len(x). Do anything more in a script")
        case ast.Constant(value=value) if not isinstance(value, str | int | float | None):
            raise ValueError(f"{value!r} is not a JSON value")
        case ast.Constant(value=value):
            _finite(value)
        case _ if isinstance(node, _SYNTAX):
            for child in ast.iter_child_nodes(node):
                yield from _reads(child, depth + 1 + len(fields))
        case _:
            raise ValueError("an expression has only fields, indexing, comparisons, arithmetic, and, or, not and len")


@dataclass(frozen=True)
class Expression:
    source: str
    tree: ast.expr
    reads: tuple[tuple[str, ...], ...]
    """Such as `("stages", "fetch", "output")`."""

    @classmethod
    def parse(cls, source: str) -> "Expression":
        try:
            if len(source) > MAX_LENGTH:
                raise ValueError(f"it is over the limit of {MAX_LENGTH} characters")
            tree = ast.parse(source.strip().replace("\n", " "), mode="eval").body
            return cls(source, tree, tuple(_reads(tree)))
        except SyntaxError as error:
            problem = f"{error.msg}. Write and, or, not as words, and a field such as from or due-date as x['from']"
        except (RecursionError, MemoryError):
            problem = f"it is nested more than {MAX_DEPTH} deep"
        except ValueError as error:
            problem = str(error)
        raise ValueError(f"in ${{{source[:80]}}}: {problem}")

    def evaluate(self, names: Names) -> Any:
        evaluator = _local.evaluator
        evaluator.names = names
        try:
            return evaluator.eval(self.source, self.tree)
        except (InvalidExpression, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise ExpressionError(f"${{{self.source}}}: {error}") from None
        finally:
            evaluator.names = None


def _closing_brace(text: str, start: int) -> int:
    quote, escaped = "", False
    for at in range(start, len(text)):
        letter = text[at]
        if quote:
            quote = "" if letter == quote and not escaped else quote
            escaped = letter == "\\" and not escaped
        elif letter in "'\"":
            quote = letter
        elif letter == "}":
            return at
    raise ValueError("a ${ has no closing }. For the two characters themselves, write $${")


@dataclass(frozen=True)
class Text:
    """A string that holds expressions."""

    parts: tuple[str | Expression, ...]

    @property
    def expressions(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]

    def render(self, evaluate: Callable[[Expression], Any]) -> Any:
        values = [part if isinstance(part, str) else evaluate(part) for part in self.parts]
        if len(values) == 1:
            return values[0]
        return "".join(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)


@functools.lru_cache(maxsize=4096)
def parse_text(text: str) -> Text:
    """Raises ValueError for a mistake."""
    parts: list[str | Expression] = []
    at = 0
    while (start := text.find("${", at)) >= 0:
        if start > at and text[start - 1] == "$":
            parts.append(text[at:start] + "{")
            at = start + 2
        elif text.startswith("${{", start):
            raise ValueError("an expression has one pair of braces, as in ${item}")
        else:
            end = _closing_brace(text, start + 2)
            parts += [text[at:start], Expression.parse(text[start + 2 : end])]
            at = end + 1
    # A block scalar ends in a line break, which must not turn one whole expression into text.
    rest = "" if len(parts) == 2 and not parts[0] and text[at:] == "\n" else text[at:]
    return Text(tuple(part for part in (*parts, rest) if part))


def fill(template: Any, render: Callable[[Text], Any]) -> Any:
    """The value of a template: JSON in which some strings are `Text`. What is filled in is not looked at again."""
    if isinstance(template, Text):
        return render(template)
    if isinstance(template, dict):
        return {key: fill(value, render) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(value, render) for value in template]
    return template


def reads_of(template: Any) -> set[tuple[str, ...]]:
    found: set[tuple[str, ...]] = set()
    fill(template, lambda text: found.update(*(expression.reads for expression in text.expressions)))
    return found


def stage_reads(template: Any) -> frozenset[tuple[str, str]]:
    """Each stage that a template names, with the field."""
    return frozenset((read[1], read[2]) for read in reads_of(template) if read[0] == "stages")


def evaluate(template: Any, names: Names) -> Any:
    return fill(template, lambda text: text.render(lambda expression: expression.evaluate(names)))
