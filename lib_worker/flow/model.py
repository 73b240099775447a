"""A flow that has been checked, ready to run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lib_worker.definitions import Retry
from lib_worker.errors import DefinitionError, did_you_mean
from lib_worker.flow.expressions import kind_of
from lib_worker.flow.network import Address

if TYPE_CHECKING:
    from lib_worker.steps import Step

Reads = frozenset[tuple[str, str]]
"""Pairs of a stage and one of its fields."""


@dataclass(frozen=True)
class Script:
    path: str
    allow: frozenset[Address]
    wants_http: bool = False


@dataclass(frozen=True)
class Each:
    items: Any = None
    emitted: str | None = None
    blob: Any = None
    serial: bool = False
    concurrency: int = 8
    reading: dict[str, Any] = field(default_factory=dict)
    """The blob's `TableOptions`."""


@dataclass(frozen=True)
class Stage:
    """`input`, `when` and the sources of `each` are templates."""

    name: str
    job: "Script | Step | Flow"
    input: Any = None
    when: Any = True
    follows: frozenset[str] = frozenset()
    each: Each | None = None
    timeout_seconds: float | None = None
    retry: Retry = field(default_factory=Retry)
    reads: Reads = frozenset()
    when_reads: Reads = frozenset()

    @property
    def source(self) -> str | None:
        """The stage whose emitted values are this one's items."""
        return self.each.emitted if self.each else None

    @cached_property
    def after(self) -> set[str]:
        """The stages that must end before this one starts."""
        return {name for name, part in self.reads if (name, part) != (self.source, "emitted")} | self.follows


@dataclass(frozen=True)
class Flow:
    shown: str
    inputs: Mapping[str, str]
    stages: Mapping[str, Stage]
    """Each comes after those that it depends on."""
    output: Any = None
    output_reads: Reads = frozenset()
    emit: str | None = None
    concurrency: int = 16
    reads: Reads = frozenset()
    """All that its stages and its output read."""
    depth: int = 1

    def input_mistake(self, names: Mapping[str, Any]) -> str | None:
        """What is wrong with the names in an input, if anything."""
        for name in names:
            if name not in self.inputs:
                hint = did_you_mean(name, self.inputs) or " Declare it under input:, or leave it out."
                return f"{self.shown} has no input {name!r}.{hint}"
        for name, kind in self.inputs.items():
            if name not in names:
                return f"{self.shown} needs the input {name!r}, of type {kind}."
        return None

    def accept(self, given: Any, blobs: "BlobFolder", must_exist: bool) -> dict[str, Any]:
        """The input as expressions read it, with each blob as a whole path."""
        if not isinstance(given, dict):
            raise DefinitionError(f"The input of {self.shown} must be an object, not {kind_of(given)}.")
        if mistake := self.input_mistake(given):
            raise DefinitionError(mistake)
        for name, kind in self.inputs.items():
            if (found := kind_of(given[name])) != ("string" if kind == "blob" else kind):
                raise DefinitionError(f"The input {name!r} of {self.shown} must be of type {kind}, not {found}.")
        paths = {name: str(blobs.find(given[name], must_exist)) for name in given if self.inputs[name] == "blob"}
        return given | paths


@dataclass(frozen=True)
class BlobFolder:
    """Where blob paths start. A path may come from a document, so a workpiece's flow reads only below `within`."""

    base: Path
    within: tuple[Path, ...] = ()

    def find(self, name: Any, must_exist: bool = True) -> Path:
        if not isinstance(name, str) or "\0" in name:
            raise DefinitionError(f"A blob must be the path of a file, not a value of type {kind_of(name)}.")
        path = (self.base / name).absolute()
        if self.within and not any(
            Path(os.path.realpath(path)).is_relative_to(folder.resolve()) for folder in self.within
        ):
            raise DefinitionError(
                f"The blob {name!r:.200} is outside the workpiece. Copy it into the working copy first."
            )
        if must_exist and not os.path.isfile(path):
            raise DefinitionError(f"The blob {name!r:.200} is not a file in {self.base}.")
        return path
