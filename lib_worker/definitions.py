"""Stations, lines and worker settings: their fields, and the checks that need no step code."""

import functools
import graphlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from lib_worker import cron, jsonio
from lib_worker.errors import DefinitionError, did_you_mean
from lib_worker.layout import CODE, Outline, line_order, natural
from lib_worker.project import Project

_RATE = re.compile(r"([1-9]\d{0,8})\s*/\s*(second|minute|hour|day)s?", re.IGNORECASE)
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


def parse_rate(text: str) -> tuple[int, int]:
    """`30/minute` as (30, 60)."""
    if not (match := _RATE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a rate. Write a count per second, minute, hour or day, as in '30/minute'")
    return int(match[1]), _SECONDS[match[2].lower()]


def _code(text: str) -> str:
    if not CODE.fullmatch(text):
        raise ValueError(f"{text!r} is not a code. Use up to 64 letters, digits, '-' and '_'")
    return text


def _rate(text: str) -> str:
    parse_rate(text)
    return text


Code = Annotated[str, AfterValidator(_code)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class Definition(BaseModel):
    """A JSON object that people write: an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)
    ignored_keys: ClassVar[frozenset[str]] = frozenset({"$schema"})

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        kept = {}
        for key, value in data.items():
            if known := cls.model_fields.get(key):
                # The JavaScript tools write null for a field that is not set.
                if value is not None or known.is_required() or key == "timeout_seconds":
                    kept[key] = value
            elif key not in cls.ignored_keys:
                hint = did_you_mean(str(key), cls.model_fields) or f" Use one of: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return kept


_WRITTEN_BY_JAVASCRIPT = Definition.ignored_keys | {"org", "created_at", "updated_at", "archived_at"}


class StepEntry(Definition):
    slug: str = Field(min_length=1)
    config: dict[str, Any] = {}
    name: str = ""
    description: str = ""


class Retry(Definition):
    attempts: int = Field(1, ge=1)
    base_seconds: float = Field(1, ge=0, le=1e9)
    factor: float = Field(2, ge=1, le=1000)

    def delay(self, attempt: int) -> float:
        """Seconds to wait after try number `attempt` has failed."""
        return min(self.base_seconds * self.factor ** min(attempt - 1, 64), 1e9)


class Gather(Definition):
    by: Literal["parent"]
    timeout_seconds: Seconds | None = None


@functools.cache
def _slots(slugs: tuple[str, ...]) -> tuple[str, ...]:
    plain = [re.sub(r"[^a-z0-9_-]", "_", slug.lower())[:100] for slug in slugs]
    return tuple(name if (n := plain[: at + 1].count(name)) == 1 else f"{name}~{n}" for at, name in enumerate(plain))


class Station(Definition):
    ignored_keys = _WRITTEN_BY_JAVASCRIPT | {"applies_to", "mode"}

    id: str | None = None
    short_code: Code
    line: Code
    steps: list[StepEntry] = Field(min_length=1)
    name: str = ""
    description: str = ""
    tags: list[str] = []
    dependencies: list[str] = []
    is_enabled: bool = True
    watch_enabled: bool = False
    schedule_cron: str | None = None
    schedule_timezone: str = "UTC"
    schedule_enabled: bool = True
    schedule_missed: Literal["once", "skip"] = "once"
    concurrency: int = Field(1, ge=1, le=500)
    timeout_seconds: Seconds | None = 3600
    retry: Retry = Field(default_factory=Retry)
    rate_limit: str | None = None
    gather: Gather | None = None
    overridable: list[str] = []
    keep_done_days: float | None = Field(None, ge=0, le=1e5)
    executor: Literal["local", "dask"] = "local"

    @field_validator("schedule_cron")
    @classmethod
    def _cron_fires(cls, expression: str | None) -> str | None:
        return cron.check_expression(expression) if expression else None

    @field_validator("schedule_timezone")
    @classmethod
    def _zone_exists(cls, name: str) -> str:
        return cron.check_zone(name)

    @field_validator("rate_limit")
    @classmethod
    def _rate_or_name(cls, text: str | None) -> str | None:
        return _rate(text) if text and not CODE.fullmatch(text) else text

    @model_validator(mode="after")
    def _bins_are_bins(self) -> Self:
        try:
            self.outline()
        except DefinitionError as error:
            raise ValueError(f"steps: {error}") from None
        return self

    def slots(self) -> tuple[str, ...]:
        """What each step's state, signal and key go by. Unlike its index, this outlasts a step inserted above it."""
        return _slots(tuple(entry.slug for entry in self.steps))

    def outline(self) -> Outline:
        return Outline.of(self.model_dump(include={"short_code", "line", "steps", "dependencies"}))


class Line(Definition):
    ignored_keys = _WRITTEN_BY_JAVASCRIPT

    id: str | None = None
    code: Code
    name: str = ""
    description: str = ""
    location: str = Field("local", min_length=1)


class Alerts(Definition):
    webhook: str
    oldest_seconds: Seconds | None = None
    burst_seconds: Seconds = 10
    quiet_seconds: Seconds = 300

    @field_validator("webhook")
    @classmethod
    def _is_an_address(cls, text: str) -> str:
        if not re.fullmatch(r"(https?://[^/\s]|\{\{\s*env\.).*", text):
            raise ValueError("write an address that starts with https:// or http://, or {{env.NAME}}")
        return text


class WorkerSettings(Definition):
    """`.orchestrator/worker.json`."""

    location: str = Field("local", min_length=1)
    steps: list[str] = ["src/steps"]
    limits: dict[Code, Annotated[str, AfterValidator(_rate)]] = {}
    dask: str | None = None
    alerts: Alerts | None = None

    @classmethod
    def load(cls, project: Project) -> "WorkerSettings":
        path, shown = project.definitions_dir / "worker.json", ".orchestrator/worker.json"
        return parse(cls, jsonio.read_object(path, shown) if path.exists() else {}, shown)


def explain(error: ValidationError) -> str:
    """pydantic's findings as `field: what is wrong`, without the values, which may be secrets."""
    found = []
    for problem in error.errors()[:3]:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        message = "missing; add it" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
        found.append(f"{place}: {message}" if place else message)
    text = "; ".join(found)
    return text if text.endswith((".", "?")) else text + "."


Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], data: Any, source: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise DefinitionError(f"{source}: {explain(error)}") from None


@dataclass
class Definitions:
    """The lines and stations that a worker runs, by code."""

    lines: dict[str, Line] = field(default_factory=dict)
    stations: dict[str, Station] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Where each station came from, for messages."""

    @classmethod
    def load(cls, project: Project) -> "Definitions":
        """The project's files, checked one by one and against each other."""
        lines, line_files = _load_files(project, "lines", Line, "code")
        stations, files = _load_files(project, "stations", Station, "short_code")
        codes = {station.id: code for code, station in stations.items() if station.id}
        spellings = {code.casefold(): (code, file) for code, file in line_files.items()}
        for code, station in stations.items():
            line, file = spellings.setdefault(station.line.casefold(), (station.line, files[code]))
            if line != station.line:
                raise DefinitionError(f"{files[code]}: line: {station.line!r} is {line!r} in {file}. Spell them alike.")
            lines.setdefault(line, Line(code=line))
            station.dependencies = [codes.get(other, other) for other in station.dependencies]
        refuse_cycles({code: station.dependencies for code, station in stations.items()}, files)
        return cls(lines, stations, files)

    def source(self, code: str) -> str:
        return self.files.get(code, f"station {code}")

    def station(self, code: str) -> Station:
        if code not in self.stations:
            own = ", ".join(sorted((each for each in self.stations if self.stations[each].line == code), key=natural))
            hint = f" That is a line, whose stations are {own}." if own else did_you_mean(code, self.stations)
            raise DefinitionError(f"No station {code!r}.{hint}")
        return self.stations[code]

    def on_line(self, line: str) -> list[Station]:
        """A line's stations, in line order."""
        if line not in self.lines:
            known = ", ".join(sorted(self.lines, key=natural)) or "none"
            raise DefinitionError(f"No line {line!r}.{did_you_mean(line, self.lines) or f' Lines here: {known}.'}")
        outlines = [station.outline() for station in self.stations.values() if station.line == line]
        return [self.stations[code] for code in line_order(outlines)]


def _load_files(project: Project, kind: str, model: type[Model], key: str) -> tuple[dict[str, Model], dict[str, str]]:
    found: dict[str, Model] = {}
    files: dict[str, str] = {}
    for shown, path in project.definition_files(kind).items():
        definition = parse(model, jsonio.read_object(path, shown), shown)
        code = getattr(definition, key)
        # Codes name folders, and macOS does not tell IN1 from in1.
        if twin := next((other for other in files if other.casefold() == code.casefold()), None):
            raise DefinitionError(f"{shown}: {key}: {code!r} is also the code in {files[twin]}. Change one of them.")
        found[code], files[code] = definition, shown
    return found, files


def refuse_cycles(dependencies: Mapping[str, list[str]], files: Mapping[str, str]) -> None:
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        source = files.get(cycle[0], f"station {cycle[0]}")
        raise DefinitionError(f"{source}: dependencies: {' -> '.join(cycle)} is a cycle. Remove one link.") from None
