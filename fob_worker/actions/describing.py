"""Copying steps' names and descriptions from the code into the station files."""

from fob_worker.trials.bench import step_code
from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.definitions import Definitions
from lib_worker.errors import DefinitionError
from lib_worker.project import Project


def update_step_metadata(project: Project, code: str | None, dry_run: bool) -> dict[str, list[str]]:
    """The slugs that changed, by file. No file is written unless every step is found."""
    definitions = Definitions.load(project)
    codes = list(definitions.stations) if code is None else [definitions.station(code).short_code]
    documents = {name: jsonio.read_object(project.root / name, name) for name in map(definitions.source, codes)}
    changed: dict[str, list[str]] = {}
    with step_code(project) as catalog:
        for name, document in documents.items():
            for entry in document["steps"]:
                try:
                    step = catalog.find(entry["slug"])
                except DefinitionError as error:
                    raise DefinitionError(f"{name}: {error}") from None
                known = {"name": step.name, "description": step.description}
                if news := {key: text for key, text in known.items() if text and entry.get(key) != text}:
                    entry.update(news)
                    changed.setdefault(name, []).append(step.slug)
    for name in () if dry_run else changed:
        path = (project.root / name).resolve()
        disk.write_durably(path, jsonio.encode(documents[name], indent=True) + b"\n", path.stat().st_mode & 0o777)
    return changed
