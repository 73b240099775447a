"""Read a flow file and all that it names, and find its mistakes before any job starts."""

import ast
import functools
import graphlib
import os
import re
import symtable
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from lib_worker import templates
from lib_worker.builtin import MODULES
from lib_worker.definitions import WorkerSettings
from lib_worker.discovery import Catalog, discover
from lib_worker.errors import FobError, did_you_mean
from lib_worker.flow import document, network
from lib_worker.flow.document import Document, Place
from lib_worker.flow.expressions import Text, parse_text, stage_reads
from lib_worker.flow.model import Each, Flow, Script, Stage
from lib_worker.flow.schema import EachFields, FlowFields, JobFields, StageFields
from lib_worker.flow.scripts import PARAMETERS
from lib_worker.parameters import cannot_fill
from lib_worker.project import Project
from lib_worker.steps import Step

MAX_NESTING = 16
STAGE_FIELDS = ("output", "failed", "error", "skipped", "emitted")
RUN_FIELDS = ("id", "station", "workpiece")
_NAME = re.compile(r"\w[\w-]{0,99}")
FindStep = Callable[[str], Step]


def load(path: Path, find_step: FindStep) -> Flow:
    """Raises DefinitionError, with the file, line and column of the first mistake."""
    return _File(path, find_step, (), {}).flow()


def step_finder(project: Project | None) -> FindStep:
    """Finds the project's steps, importing them only if a flow names one."""

    @functools.cache
    def catalog() -> Catalog:
        return discover(project.root, WorkerSettings.load(project).steps) if project else Catalog()

    def find(slug: str) -> Step:
        if not project and slug not in MODULES:
            raise FobError(f"the step {slug} belongs to a project. Run this inside the project, or give -C DIR")
        return catalog().find(slug)

    return find


def _choices(word: str, known: Any) -> str:
    return did_you_mean(word, known) or f" There: {', '.join(known) or 'none'}."


def _fields(source: Document) -> FlowFields:
    try:
        return FlowFields.model_validate(source.data)
    except ValidationError as error:
        # A misspelt field is also a missing one; the misspelling is what to show.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place, kind = problem["loc"], problem["type"]
    if kind == "extra_forbidden":
        owners: dict[Any, type[BaseModel]] = {"job": JobFields, "each": EachFields}
        owner = FlowFields if len(place) == 1 else StageFields if len(place) == 3 else owners[place[2]]
        message = f"unknown field {place[-1]!r}.{_choices(str(place[-1]), owner.model_fields)}"
        raise source.mistake(place, message, at_key=True)
    name = ".".join(map(str, place))
    if kind == "missing":
        raise source.mistake(place, f"{name} is missing; add it", at_key=True)
    if kind in ("model_type", "dict_type"):
        raise source.mistake(place, f"{name or 'a flow file'} must be a mapping of names to values")
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    found = f", not {problem['input']!r}" if kind == "literal_error" else ""
    raise source.mistake(place, f"{name}: {message}{found}")


@functools.lru_cache(maxsize=256)
def _main_parameters(content: bytes, path: str) -> tuple[str, ...]:
    """What a script's `main` asks for, found without running it. Raises SyntaxError or ValueError."""
    tree = ast.parse(content, path)
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "main":
            plain, named = node.args.args, node.args.kwonlyargs
            required = plain[: len(plain) - len(node.args.defaults)]
            required += [each for each, default in zip(named, node.args.kw_defaults, strict=True) if default is None]
            for each in required:
                if each.arg not in PARAMETERS and not node.decorator_list:
                    raise ValueError(cannot_fill("main", each.arg, PARAMETERS))
            return tuple(each.arg for each in plain + named)
    if "main" not in symtable.symtable(ast.unparse(tree), path, "exec").get_identifiers():
        raise ValueError("it has no main. Put its work in `def main(input):`")
    return ()


class _File:
    def __init__(self, path: Path, find_step: FindStep, within: tuple[Path, ...], loaded: dict[Path, Flow]) -> None:
        self.path = path
        self.find_step = find_step
        self.chain = (*within, path.resolve())
        self.loaded = loaded
        self.source = document.read(path, os.path.normpath(path))
        self.mistake = self.source.mistake
        self.fields = _fields(self.source)

    def flow(self) -> Flow:
        fields = self.fields
        stages = {name: self.stage(name, each) for name, each in fields.stages.items()}
        output = self.template(fields.output, ("output",))
        if fields.emit is not None:
            self.check_stage(fields.emit, ("emit",))
        return Flow(
            shown=self.source.shown,
            inputs=fields.input,
            stages={name: stages[name] for name in self.order(stages)},
            output=output,
            output_reads=stage_reads(output),
            emit=fields.emit,
            concurrency=fields.concurrency,
            reads=stage_reads(output).union(*(stage.reads for stage in stages.values())),
            depth=1 + max((each.job.depth for each in stages.values() if isinstance(each.job, Flow)), default=0),
        )

    def order(self, stages: dict[str, Stage]) -> list[str]:
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(stages, ()))
        for name, stage in stages.items():
            sorter.add(name, *sorted({other for other, _ in stage.reads} | stage.follows))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            message = f"the stages {' -> '.join(cycle)} are a cycle. Remove one link"
            raise self.mistake(("stages", cycle[0]), message, at_key=True) from None

    def stage(self, name: str, fields: StageFields) -> Stage:
        place = ("stages", name)
        if not _NAME.fullmatch(name):
            raise self.mistake(place, f"{name!r} cannot name a stage. Use letters, digits, '_' and '-'", at_key=True)
        for number, other in enumerate(fields.follows):
            self.check_stage(other, (*place, "follows", number))
        when = self.template(fields.when, (*place, "when"))
        if not isinstance(when, bool) and not _is_one_expression(when):
            raise self.mistake((*place, "when"), "when must be one whole expression, as in ${stages.fetch.failed}")
        each = self.each(fields.each, (*place, "each")) if fields.each else None
        given = self.template(fields.job.input, (*place, "job", "input"), has_item=bool(each))
        reads = stage_reads([when, given, each and [each.items, each.blob]])
        return Stage(
            name=name,
            job=self.job(fields.job, (*place, "job"), given),
            input=given,
            when=when,
            follows=frozenset(fields.follows),
            each=each,
            timeout_seconds=fields.timeout_seconds,
            retry=fields.retry,
            reads=reads | {(each.emitted, "emitted")} if each and each.emitted else reads,
            when_reads=stage_reads(when),
        )

    def each(self, fields: EachFields, place: Place) -> Each:
        if sum(source is not None for source in (fields.items, fields.emitted, fields.blob)) != 1:
            raise self.mistake(place, "each takes exactly one of items, emitted and blob")
        if fields.serial and "concurrency" in fields.model_fields_set and fields.concurrency > 1:
            raise self.mistake((*place, "concurrency"), "serial runs one item at a time. Remove it or concurrency")
        if fields.emitted is not None:
            self.check_stage(fields.emitted, (*place, "emitted"))
        items = self.template(fields.items, (*place, "items"))
        if not isinstance(items, list | None) and not _is_one_expression(items):
            raise self.mistake((*place, "items"), "the items must be a list, or one expression such as ${input.urls}")
        blob = self.template(fields.blob, (*place, "blob"))
        if (reading := fields.reading()) and blob is None:
            raise self.mistake((*place, min(reading)), "only a blob is read as a table. Remove this field")
        return Each(items, fields.emitted, blob, fields.serial, 1 if fields.serial else fields.concurrency, reading)

    def job(self, fields: JobFields, place: Place, given: Any) -> Script | Step | Flow:
        if sum(kind is not None for kind in (fields.script, fields.step, fields.flow)) != 1:
            raise self.mistake(place, "a job takes exactly one of script, step and flow")
        if fields.script is not None:
            return self.script(fields.script, fields.allow, place)
        if fields.allow:
            raise self.mistake((*place, "allow"), "allow is for scripts only. Remove it", at_key=True)
        if not isinstance(given, dict) and not _is_one_expression(given):
            raise self.mistake((*place, "input"), "the input of a step or a flow must be a mapping")
        if fields.step is not None:
            return self.step(fields.step, (*place, "step"))
        flow = self.nested(str(fields.flow), (*place, "flow"))
        if isinstance(given, dict) and (mistake := flow.input_mistake(given)):
            raise self.mistake((*place, "input"), mistake)
        return flow

    def script(self, name: str, allow: list[str], place: Place) -> Script:
        addresses = set()
        for number, entry in enumerate(allow):
            try:
                addresses.add(network.parse(entry))
            except ValueError as error:
                raise self.mistake((*place, "allow", number), str(error)) from None
        place = (*place, "script")
        if not name.endswith(".py"):
            raise self.mistake(place, f"{name} is not a .py script or a .yaml flow. For a step, write {{step: SLUG}}")
        path = self.file(name, "script", place)
        try:
            parameters = _main_parameters(path.read_bytes(), str(path))
        except SyntaxError as error:
            raise self.mistake(place, f"{name}:{error.lineno}:{error.offset}: {error.msg}") from None
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            raise self.mistake(place, f"{name}: {error}") from None
        return Script(str(path.resolve()), frozenset(addresses), "http" in parameters)

    def step(self, slug: str, place: Place) -> Step:
        if slug == "lib-worker:flow":
            raise self.mistake(place, "to run another flow, write {flow: ./other.yaml}")
        try:
            step = self.find_step(slug)
        except FobError as error:
            raise self.mistake(place, str(error)) from None
        if "workpieces" in step.parameters:
            raise self.mistake(place, f"the step {slug} gathers workpieces, so it needs a station of its own")
        return step

    def nested(self, name: str, place: Place) -> Flow:
        path = self.file(name, "flow", place)
        real = path.resolve()
        if real in self.chain:
            loop = " -> ".join(each.name for each in (*self.chain[self.chain.index(real) :], real))
            raise self.mistake(place, f"a flow includes itself: {loop}")
        if real not in self.loaded and len(self.chain) < MAX_NESTING:
            self.loaded[real] = _File(path, self.find_step, self.chain, self.loaded).flow()
        if real not in self.loaded or len(self.chain) + self.loaded[real].depth > MAX_NESTING:
            raise self.mistake(place, f"flows are nested more than {MAX_NESTING} deep")
        return self.loaded[real]

    def file(self, name: str, kind: str, place: Place) -> Path:
        path = self.path.parent / name
        if not os.path.isfile(path):
            raise self.mistake(place, f"the {kind} {name} is missing. Its path is relative to this file")
        return path

    def template(self, value: Any, place: Place, has_item: bool = False) -> Any:
        """`value` with its expressions parsed and checked."""
        if isinstance(value, dict):
            return {key: self.template(each, (*place, key), has_item) for key, each in value.items()}
        if isinstance(value, list):
            return [self.template(each, (*place, number), has_item) for number, each in enumerate(value)]
        if secret := next((name for name in templates.references(value) if name.startswith("env.")), None):
            raise self.mistake(place, f"{{{{{secret}}}}} works only in a station's config. Pass it as the flow's input")
        if not isinstance(value, str) or "${" not in value:
            return value
        try:
            text = parse_text(value)
        except ValueError as error:
            hyphenated = next((name for name in self.fields.stages if "-" in name and f"stages.{name}" in value), None)
            message = f"write stages[{hyphenated!r}] for a name with a hyphen" if hyphenated else str(error)
            raise self.mistake(place, message) from None
        for expression in text.expressions:
            for read in expression.reads:
                self.check_read(read, place, has_item)
        return text

    def check_read(self, read: tuple[str, ...], place: Place, has_item: bool) -> None:
        match read:
            case ("item", *_) if not has_item:
                raise self.mistake(place, "item can be read only in the job of a stage that has each")
            case ("input", name, *_) if name not in self.fields.input:
                hint = did_you_mean(name, self.fields.input) or " Declare it under input:"
                raise self.mistake(place, f"unknown input {name!r}.{hint}")
            case ("run", name, *_) if name not in RUN_FIELDS:
                raise self.mistake(place, f"run has no field {name!r}.{_choices(name, RUN_FIELDS)}")
            case ("stages", name, part, *_):
                self.check_stage(name, place)
                if part not in STAGE_FIELDS:
                    raise self.mistake(place, f"a stage has no field {part!r}.{_choices(part, STAGE_FIELDS)}")
            case ("stages", *names):
                for name in names:
                    self.check_stage(name, place)
                raise self.mistake(place, "name a stage and one of its fields, as in stages.fetch.output")

    def check_stage(self, name: str, place: Place) -> None:
        if name not in self.fields.stages:
            raise self.mistake(place, f"unknown stage {name!r}.{_choices(name, self.fields.stages)}")


def _is_one_expression(template: Any) -> bool:
    return isinstance(template, Text) and len(template.parts) == len(template.expressions) == 1
