"""What a step process gets of the project: its code, the files beside the code, and `.env`."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lib_worker import templates
from lib_worker.definitions import WorkerSettings
from lib_worker.errors import FobError
from lib_worker.project import Project

MAX_FILES = 10_000
MAX_BYTES = 200 << 20
_OWN_PACKAGES = ("lib_worker", "fob_orc", "fob_worker")
_OWN_SETTINGS = ("ORCHESTRATOR_", "DASK_")


class Shipment(NamedTuple):
    key: str
    """Changes with any of the rest, so a step process that has this key can be used again."""
    files: dict[str, str]
    """Paths here, by their names in the project's copy."""
    step_folders: list[str]
    environment: dict[str, str]


def pack(project: Project, settings: WorkerSettings, templated: frozenset[str]) -> Shipment:
    """A `templated` value, such as a mailbox's password, travels in the configs that need it, and not to all."""
    root = str(project.root)
    folders = {}
    for number, folder in enumerate(settings.steps):
        name = os.path.relpath(path := os.path.join(root, folder), root)
        folders[f"outside-{number}" if name.split("/")[0] == ".." else name] = path
    step_folders = list(folders)
    files = {name: f"{root}/{name}" for name in _imported(root) if os.path.isfile(f"{root}/{name}")}
    for entry in list(os.scandir(root)):
        if entry.name.endswith(".py") and entry.is_file():
            files[entry.name] = entry.path
        elif entry.name == "src" or (os.path.isfile(f"{entry.path}/__init__.py") and entry.name not in _OWN_PACKAGES):
            folders[entry.name] = entry.path
    for name, folder in folders.items():
        for below in files_below(folder, f"{root}/temp"):
            files[os.path.normpath(f"{name}/{below}")] = f"{folder}/{below}"
            if len(files) > MAX_FILES:
                raise _too_large(f"{MAX_FILES} files")
    marks = sorted((name, (s := os.stat(path)).st_size, s.st_ctime_ns) for name, path in files.items())
    if sum(size for _, size, _ in marks) > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES >> 20} MB")
    webhook = settings.alerts.webhook if settings.alerts else ""
    withheld = {*templated, *(reference.removeprefix("env.") for reference in templates.references(webhook))}
    for path in files.values():
        if withheld and path.endswith(".py"):
            code = Path(path).read_bytes()
            withheld -= {name for name in withheld if name.encode() in code}
    environment = {
        name: os.environ.get(name, value)
        for name, value in project.dotenv().items()
        if not name.startswith(_OWN_SETTINGS) and name not in withheld
    }
    key = hashlib.sha256(ascii((root, marks, step_folders, environment)).encode()).hexdigest()
    return Shipment(key, files, step_folders, environment)


def files_below(folder: str, without: str = "") -> Iterator[str]:
    """Relative paths, leaving out hidden files, caches, virtual environments and the folder `without`."""
    for here, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__", "node_modules"))
            and os.path.normpath(f"{here}/{name}") != without
            and not os.path.exists(f"{here}/{name}/pyvenv.cfg")
        ]
        for name in files:
            if not name.startswith(".") and os.path.isfile(path := f"{here}/{name}"):
                yield path[len(folder) :].lstrip("/")


@functools.cache
def _imported(root: str) -> list[str]:
    """The project's own modules that the step files have imported, wherever in it they are."""
    paths = [Path(file) for module in list(sys.modules.values()) if (file := _file_of(module))]
    own = [path.relative_to(root) for path in paths if path.is_relative_to(root) and path.suffix == ".py"]
    return [
        str(path) for path in own if path.parts[0] not in _OWN_PACKAGES and not {"..", "site-packages"} & {*path.parts}
    ]


def _file_of(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")


def _too_large(limit: str) -> FobError:
    return FobError(
        f"The step folders, src/ and the project's packages hold over {limit}, too much to send to Dask. "
        "Install large data on the Dask workers instead."
    )
