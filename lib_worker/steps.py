"""Steps: plain functions that ask for what they need by parameter name."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from lib_worker import jsonio
from lib_worker.definitions import explain
from lib_worker.errors import DefinitionError, FobError
from lib_worker.parameters import asked_by

Kind = Literal["run", "workpiece", "gather"]
PARAMETERS = ("config", "ctx", "workpiece", "workpieces")
STEP_ATTRIBUTE = "__fob_step__"
Function = TypeVar("Function", bound=Callable[..., Any])


def call_by_name(function: Callable[..., Any], wanted: typing.Iterable[str], offered: Mapping[str, Any]) -> Any:
    """Call a function, plain or `async def`, with those of the offered values that it names."""
    return finish(function(**{name: offered[name] for name in wanted}))


def finish(result: Any) -> Any:
    """The value of a call, which for an `async def` means running it."""
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


@dataclass
class Step:
    slug: str
    function: Callable[..., Any]
    name: str = ""
    description: str = ""
    side_effects: bool = True

    backend: bool = False
    """It runs many jobs and checkpoints between them, so it times each with `ctx.time_limit` and has no limit as a
    whole."""
    choose_kind: Callable[[Mapping[str, Any], bool], Kind] | None = None
    """Decides the kind from the raw config and from whether the station has a conveyor. Once per run, the
    `workpiece` parameter is None."""
    check: Callable[[Any], None] | None = None
    """Looks at the validated config before anything moves, in the project's root, and raises DefinitionError."""
    rollback: Callable[..., Any] | None = None
    """Undoes the step; asks for parameters as the step does. Its `ctx.state_dir` is kept beside the receipt."""

    parameters: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.parameters = asked_by(f"step {self.slug}", self.function, PARAMETERS)
        if {"workpiece", "workpieces"} <= set(self.parameters):
            raise DefinitionError(f"step {self.slug} asks for both workpiece and workpieces. Keep one.")

    def kind(self, config: Mapping[str, Any], has_conveyor: bool) -> Kind:
        if self.choose_kind:
            return self.choose_kind(config, has_conveyor)
        return "gather" if "workpieces" in self.parameters else "workpiece" if "workpiece" in self.parameters else "run"

    def _annotation(self, name: str) -> Any:
        # Only the one annotation is resolved: `Context` may be imported just for the type checker.
        function = inspect.unwrap(self.function)
        annotation = getattr(function, "__annotations__", {}).get(name, Any)
        holder = type("Holder", (), {"__annotations__": {name: annotation}})
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), include_extras=True)[name]

    @cached_property
    def _config_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._annotation("config"))

    @cached_property
    def _output_adapter(self) -> TypeAdapter[Any] | None:
        annotation = self._annotation("return")
        return None if annotation is Any else TypeAdapter(annotation)

    @cached_property
    def config_keys(self) -> frozenset[str] | None:
        """The keys that the config's annotation takes; None when it takes any."""
        model = self._annotation("config")
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            return None
        keys = [info.validation_alias or name for name, info in model.model_fields.items()]
        if model.model_config.get("extra") in ("allow", "ignore") or not all(isinstance(key, str) for key in keys):
            return None
        return frozenset(map(str, keys)) | (
            model.model_fields.keys() if model.model_config.get("validate_by_name") else set()
        )

    def validate_config(self, config: Mapping[str, Any]) -> Any:
        """The config as the function wants it. Raises pydantic's ValidationError."""
        return self._config_adapter.validate_python(config)

    def call(self, config: Mapping[str, Any], offered: dict[str, Any]) -> Any:
        """Run the step with a resolved config and `ctx`, `workpiece` or `workpieces`. Returns its output as JSON."""
        if "config" in self.parameters:
            try:
                offered["config"] = self.validate_config(config)
            except ValidationError as error:
                raise FobError(f"The config of step {self.slug} is wrong: {explain(error)}") from None
        output = call_by_name(self.function, self.parameters, offered)
        try:
            if adapter := self._output_adapter:
                output = adapter.validate_python(output)
                if not isinstance(output, dict | list | None):
                    output = adapter.dump_python(output, mode="json")
            return jsonio.plain(output)
        except ValidationError as error:
            raise FobError(f"Step {self.slug} did not return what its annotation says: {explain(error)}") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise FobError(f"Step {self.slug} returned something that is not JSON: {error}.") from None


def define_step(
    slug: str, *, name: str = "", description: str = "", side_effects: bool = True
) -> Callable[[Function], Function]:
    """Make a function a step that stations can name. It stays callable as it was."""
    if not isinstance(slug, str) or not slug:
        raise DefinitionError('define_step needs a slug, as in @define_step(slug="IN1_01_check").')

    def decorate(function: Function) -> Function:
        return mark(function, Step(slug, function, name, description or inspect.getdoc(function) or "", side_effects))

    return decorate


def mark(target: Function, step: Step) -> Function:
    """Let discovery find `step` wherever a module holds `target`, a function or a class."""
    setattr(target, STEP_ATTRIBUTE, step)
    return target


def step_of(target: object) -> Step | None:
    # Not getattr: a subclass of a marked class is no step, and a lazy proxy must not be woken.
    found = vars(target).get(STEP_ATTRIBUTE) if inspect.isfunction(target) or isinstance(target, type) else None
    return found if isinstance(found, Step) else None
