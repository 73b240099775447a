"""A worker project: where its files are."""

import io
import os
from pathlib import Path
from typing import Any

from lib_worker import jsonio, saved_text
from lib_worker.errors import DefinitionError
from lib_worker.layout import Bin


class Project:
    def __init__(self, root: Path, temp: Path | None = None) -> None:
        """`temp` puts the bins elsewhere, for a run that must not touch the real ones."""
        self.root = root.resolve()
        self.definitions_dir = self.root / ".orchestrator"
        self.temp = temp or self.root / "temp"
        self.stations_dir = self.temp / "stations"
        self.database = self.temp / "orchestrator.db"
        self.worker_dir = self.temp / ".worker"
        """The worker's own bookkeeping: locks, the outbox, cached definitions."""

    @classmethod
    def search(cls, start: Path | None = None) -> "Project | None":
        """The project that holds the folder `start`, by default the current one."""
        folder = (start or Path.cwd()).resolve()
        if not folder.is_dir():
            raise DefinitionError(f"{folder} is not a folder.")
        return next((cls(root) for root in (folder, *folder.parents) if (root / ".orchestrator").is_dir()), None)

    @classmethod
    def find(cls, start: Path | None = None) -> "Project":
        if project := cls.search(start):
            return project
        raise DefinitionError(
            f"No .orchestrator folder in or above {start or Path.cwd()}. Run `fob-worker init`, or give -C DIR."
        )

    def station_dir(self, code: str) -> Path:
        return self.stations_dir / code

    def bin_dir(self, address: Bin) -> Path:
        return self.stations_dir.joinpath(*address)

    def definition_files(self, kind: str) -> dict[str, Path]:
        """The files of `stations` or `lines`, by their path from the project's root."""
        folder = self.definitions_dir / kind
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
        return {
            f".orchestrator/{kind}/{name}": folder / name
            for name in names
            if name.lower().endswith(".json") and not name.startswith(".")
        }

    def scenario(self, station: str, name: str) -> dict[str, Any]:
        """The config overrides that a scenario file holds."""
        folder = self.definitions_dir / "scenarios" / "stations" / station
        files = {path.stem: path for path in folder.glob("[!.]*.[jJ][sS][oO][nN]")}
        if name not in files:
            known = ", ".join(sorted(files)) or "none"
            raise DefinitionError(f"No scenario {name!r} in {folder.relative_to(self.root)}. There: {known}.")
        return jsonio.read_object(files[name], str(files[name].relative_to(self.root)))

    def dotenv(self) -> dict[str, str]:
        """The values in `.env`, as written: a `$` in a password stays a `$`."""
        from dotenv.parser import parse_stream

        path = self.root / ".env"
        if not path.is_file():
            return {}
        try:
            bindings = list(parse_stream(io.StringIO("".join(saved_text.lines(path)), newline=None)))
        except saved_text.EncodingError:  # its message may show a character of a secret
            raise DefinitionError(".env: it is not Unicode, and its code page is unclear. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise DefinitionError(f".env: {error}.") from None
        for binding in bindings:
            if binding.error or (binding.key and binding.value is None):
                text, line = binding.original  # it begins at the blank lines above
                line += text.removesuffix(text.lstrip()).count("\n")
                raise DefinitionError(f".env:{line}: expected NAME=value, with any quotes closed.")
        return {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}

    def environment(self) -> dict[str, str]:
        """`.env` beneath the process's own environment."""
        return self.dotenv() | dict(os.environ)

    def location(self) -> str:
        """Whose lines this worker runs. `lines status` asks, so it does without pydantic and `WorkerSettings`."""
        file = self.definitions_dir / "worker.json"
        settings = jsonio.read_object(file, ".orchestrator/worker.json") if file.exists() else {}
        return self.environment().get("WORKER_LOCATION") or str(settings.get("location") or "local")
