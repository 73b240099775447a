"""Finding a project's steps. This imports user code, so the daemon leaves it to the runners' parent."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from lib_worker.builtin import MODULES
from lib_worker.errors import DefinitionError, FobError, did_you_mean
from lib_worker.steps import Step, step_of


@dataclass
class Catalog:
    steps: dict[str, Step] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The file of each slug."""
    broken: dict[Path, str] = field(default_factory=dict)
    """Files that could not be imported, with the place and the cause."""
    clashes: dict[str, str] = field(default_factory=dict)

    def find(self, slug: str) -> Step:
        if slug in self.clashes:
            raise DefinitionError(self.clashes[slug])
        if slug not in self.steps and slug in MODULES:
            found = map(step_of, vars(importlib.import_module(MODULES[slug])).values())
            self.steps[slug] = next(step for step in found if step and step.slug == slug)
        if slug in self.steps:
            return self.steps[slug]
        for path, problem in self.broken.items():
            if slug.encode() in path.read_bytes():
                raise DefinitionError(f"step {slug} cannot be loaded: {problem}")
        hint = did_you_mean(slug, [*self.steps, *MODULES]) or " `fob-worker steps list` shows those that were found."
        unread = "".join(f" Not loaded: {problem}" for problem in list(self.broken.values())[:1])
        raise DefinitionError(f"no step has the slug {slug!r}.{hint}{unread}")


def step_files(root: Path, folders: Iterable[str]) -> list[Path]:
    found = (path for folder in folders for path in sorted((root / folder).rglob("*.py")))
    return [path for path in dict.fromkeys(found) if not path.name.startswith(".") and path.is_file()]


def discover(root: Path, folders: Iterable[str]) -> Catalog:
    folders = list(folders)
    files = step_files(root, folders)
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    # Last on the path, so that a step file called email.py or csv.py does not hide the standard library's.
    for folder in dict.fromkeys([root / "src", *(root / name for name in folders), *(file.parent for file in files)]):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    importlib.invalidate_caches()

    catalog = Catalog()
    origins: dict[str, tuple[str, int]] = {}
    for file in files:
        try:
            module = _import(root, file)
        except (Exception, SystemExit) as error:
            catalog.broken[file] = _explain(root, file, error)
            continue
        for target in list(vars(module).values()):
            if (step := step_of(target)) and step.slug not in MODULES:
                origin = _origin(root, target, file)
                if origins.setdefault(step.slug, origin) == origin:
                    catalog.steps.setdefault(step.slug, step)
                    catalog.files[step.slug] = origin[0]
                else:
                    places = " and ".join(f"{name}:{line}" for name, line in (origins[step.slug], origin))
                    catalog.clashes[step.slug] = f"two steps have the slug {step.slug!r}: {places}. Rename one."
    return catalog


def _shown(root: Path, file: str | Path) -> str:
    return str(file).removeprefix(f"{root}/")


def _origin(root: Path, target: object, fallback: Path) -> tuple[str, int]:
    """Where a step is written. One that two files import is still one step."""
    if inspect.isfunction(target):
        code = inspect.unwrap(target).__code__
        return _shown(root, code.co_filename), code.co_firstlineno
    methods = [each.__code__ for each in vars(target).values() if inspect.isfunction(each)]
    return _shown(root, methods[0].co_filename if methods else fallback), methods[0].co_firstlineno if methods else 0


def _import(root: Path, file: Path) -> ModuleType:
    parts = (file.relative_to(root) if file.is_relative_to(root) else Path(file.name)).with_suffix("").parts
    name = ".".join(part.replace(".", "_") for part in parts).removesuffix(".__init__")
    # Another step file may have imported it already, under any of its names.
    for start in range(len(parts)):
        known = sys.modules.get(".".join(parts[start:]).removesuffix(".__init__"))
        if known and getattr(known, "__file__", None) == str(file):
            return known
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _explain(root: Path, file: Path, error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{_shown(root, error.filename or file)}:{error.lineno}: SyntaxError: {error.msg}."
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(file)), 1)
    cause = str(error) if isinstance(error, FobError) else f"{type(error).__name__}: {error}"
    return f"{_shown(root, file)}:{line}: {cause}"
