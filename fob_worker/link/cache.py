"""A remote orchestrator's definitions, kept on disk for when it is away."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

from fob_orc.profiles import Remote
from fob_orc.shapes import Pushed
from lib_worker import jsonio
from lib_worker.errors import check_format
from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.definitions import Definitions

_FORMAT = 1


def _path(project: Project) -> Path:
    return project.worker_dir / "definitions.json"


def read(project: Project, remote: Remote, location: str) -> Pushed | None:
    try:
        cached = json.loads(_path(project).read_bytes())
        check_format(_path(project), cached["format"], _FORMAT)
        pushed: Pushed = cached["pushed"]
        return pushed if (cached["url"], cached["location"]) == (remote.url, location) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None  # a damaged cache is fetched again


def write(project: Project, remote: Remote, location: str, pushed: Pushed) -> None:
    from lib_worker.bins import disk

    cached = {"format": _FORMAT, "url": remote.url, "location": location, "pushed": pushed}
    with contextlib.suppress(OSError):  # on a full disk, carry on from memory
        disk.write_durably(_path(project), jsonio.encode(cached, indent=True), 0o600)


def known(project: Project, remote: Remote) -> Pushed:
    """From the cache if there is one, and otherwise from the server."""
    location = project.location()
    if cached := read(project, remote, location):
        return cached
    from fob_orc.client import Client

    with Client(remote) as client:
        return client.worker(location).definitions()


def as_definitions(pushed: Pushed) -> "Definitions":
    from lib_worker.definitions import Definitions, Line, Station, parse

    return Definitions(
        {line["code"]: parse(Line, line, f"pushed line {line['code']}") for line in pushed["lines"]},
        {one["short_code"]: parse(Station, one, f"pushed station {one['short_code']}") for one in pushed["stations"]},
    )
