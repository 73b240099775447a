"""Checking a station against the step code, before any workpiece moves."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from lib_worker import overrides, templates
from lib_worker.definitions import Definitions, Station, WorkerSettings, explain
from lib_worker.discovery import Catalog
from lib_worker.errors import DefinitionError, FobError, did_you_mean
from lib_worker.inbox import INTAKE_FILES, Inbox
from lib_worker.layout import ARCHIVE, CODE, MOVE_FILES, Conveyor, Outline
from lib_worker.steps import Kind, Step

WATCH_PATH = "watch_path"


class Plan(NamedTuple):
    """What the worker must know of a station's steps, without importing them."""

    problem: str | None = None
    kinds: tuple[Kind, ...] = ()
    override_keys: frozenset[str] = frozenset()
    conveyors: tuple[Conveyor, ...] = ()
    inboxes: tuple[Inbox, ...] = ()
    watch_path: str | None = None
    side_effects: tuple[str, ...] = ()
    """The slugs of the per-workpiece and gathering steps that were not declared free of side effects."""
    can_roll_back: bool = False

    @property
    def takes_input(self) -> bool:
        return any(kind != "run" for kind in self.kinds)


def step_config(step: Step, raw: Mapping[str, Any], given: Mapping[str, Any], outputs: Any) -> dict[str, Any]:
    """A step's config for one call: templates resolved, then the run's overrides, which are taken as they are."""
    if not raw and not given:
        return {}
    keys = step.config_keys
    own = {key: value for key, value in raw.items() if key not in given}
    if keys is not None and WATCH_PATH not in keys:
        own.pop(WATCH_PATH, None)
    config = {key: raw[key] for key in given if key in raw} | templates.resolve(own, os.environ, outputs)
    return overrides.merge(config, given, raw.keys() | (keys or ())) if given else config


def make_plan(
    code: str, definitions: Definitions, settings: WorkerSettings, catalog: Catalog, given: Mapping[str, Any]
) -> Plan:
    """Runs where the step code is imported: in the project's root, with its environment."""
    try:
        return _plan(definitions.stations[code], definitions, settings, catalog, given)
    except FobError as error:
        return Plan(problem=f"{definitions.source(code)}: {error}")


def _plan(
    station: Station, definitions: Definitions, settings: WorkerSettings, catalog: Catalog, given: Mapping[str, Any]
) -> Plan:
    has_conveyor = any(entry.slug == MOVE_FILES for entry in station.steps)
    steps, kinds, configs = [], [], []
    for place, entry in enumerate(station.steps):
        try:
            step = catalog.find(entry.slug)
            kinds.append(step.kind(entry.config, has_conveyor))
            earlier = None if kinds[-1] != "run" else [other.slug for other in station.steps[:place]]
            configs.append(_checked_config(step, entry.config, given, earlier))
        except Exception as error:
            cause = error if isinstance(error, FobError) else f"{type(error).__name__}: {error}"
            raise DefinitionError(f"steps[{place}]: {cause}") from None
        steps.append(step)
    _check_shape(station, kinds, steps)
    if station.executor == "dask":
        _check_for_dask(kinds, steps, settings)
    if (limit := station.rate_limit) and CODE.fullmatch(limit) and limit not in settings.limits:
        hint = did_you_mean(limit, settings.limits) or " Add it there, or write a rate such as '30/minute'."
        raise DefinitionError(f"rate_limit: {limit!r} is not under `limits` in worker.json.{hint}")

    pairs = list(zip(steps, configs, strict=True))
    moves = [{"slug": step.slug, "config": config} for step, config in pairs if step.slug in (MOVE_FILES, ARCHIVE)]
    conveyors = Outline.of({"short_code": station.short_code, "line": station.line, "steps": moves}).conveyors
    if definitions.files:  # a worker with pushed definitions sees only its own location's stations
        _check_names(station, conveyors, definitions)
    watch_path = templates.resolve(station.steps[0].config.get(WATCH_PATH), os.environ, dict)
    working = [step for step, kind in zip(steps, kinds, strict=True) if kind != "run"]
    return Plan(
        kinds=tuple(kinds),
        override_keys=frozenset().union(*(e.config for e in station.steps), *(s.config_keys or () for s in steps)),
        conveyors=conveyors,
        inboxes=tuple(
            step.validate_config(config).inbox()
            for step, config in pairs
            if step.slug == INTAKE_FILES and not any(templates.references(config))
        ),
        watch_path=os.path.abspath(str(watch_path)) if watch_path else None,
        side_effects=tuple(step.slug for step in working if step.side_effects),
        can_roll_back=any(step.rollback for step in working),
    )


def _checked_config(
    step: Step, raw: dict[str, Any], given: Mapping[str, Any], earlier: list[str] | None
) -> dict[str, Any]:
    """The config as far as it can be known now. A value that needs an earlier step's output keeps its template."""
    later = {}
    for key, value in raw.items():
        for reference in templates.references(value) if key not in given else ():
            if reference.startswith("env."):
                templates.resolve(f"{{{{{reference}}}}}", os.environ, dict)
            elif earlier is None or any(f"{reference}.".startswith(f"{slug}.") for slug in earlier):
                later[key] = value
            else:
                hint = did_you_mean(reference.partition(".")[0], ["env", *earlier])
                raise DefinitionError(f"config.{key}: {{{{{reference}}}}} names no earlier step of this station.{hint}")
    config = step_config(step, {key: value for key, value in raw.items() if key not in later}, given, dict) | later
    if "config" not in step.parameters:
        return config
    for key in config if step.config_keys is not None else ():
        if step.config_keys is not None and key not in step.config_keys:
            hint = did_you_mean(key, step.config_keys) or f" It takes: {', '.join(sorted(step.config_keys))}."
            raise DefinitionError(f"config: step {step.slug} takes no {key!r}.{hint}")
    try:
        validated = step.validate_config(config)
    except ValidationError as error:
        if not later or any(problem["loc"] and problem["loc"][0] not in later for problem in error.errors()):
            raise DefinitionError(f"config of {step.slug}: {explain(error)}") from None
    else:
        if step.check and not any(isinstance(value, str) for value in later.values()):
            step.check(validated)
    return config


def _check_shape(station: Station, kinds: list[Kind], steps: list[Step]) -> None:
    places = [place for place, kind in enumerate(kinds) if kind != "run"]
    if "gather" in kinds and len(places) > 1:
        raise DefinitionError(
            "steps: a gathering step cannot share a station with another that takes workpieces. Give it its own."
        )
    if places and (between := [p for p in range(places[0], places[-1]) if p not in places]):
        raise DefinitionError(
            f"steps[{between[0]}]: {steps[between[0]].slug} runs once per run, between per-workpiece steps. "
            "Move it before or after them, or split the station."
        )
    if station.gather and "gather" not in kinds:
        raise DefinitionError("gather: no step of this station has a `workpieces` parameter. Add one, or drop gather.")


def _check_for_dask(kinds: list[Kind], steps: list[Step], settings: WorkerSettings) -> None:
    for place, (step, kind) in enumerate(zip(steps, kinds, strict=True)):
        if step.backend and kind != "run":
            raise DefinitionError(
                f"steps[{place}]: {step.slug} is a flow, pipeline or workflow, which needs its checkpoints on the "
                'worker\'s disk and cannot run on Dask. Set "executor": "local", or give it a station of its own.'
            )
    if "workpiece" not in kinds:
        raise DefinitionError(
            'executor: only steps with a `workpiece` parameter run on Dask, and this station has none. Use "local".'
        )
    if not settings.dask:
        raise DefinitionError(
            'executor: Dask needs its scheduler\'s address. Add "dask": "tcp://HOST:8786" to .orchestrator/worker.json.'
        )
    if not importlib.util.find_spec("distributed"):  # only the runners that need it import it
        raise DefinitionError("executor: Dask is not installed. Run `pip install 'fob-lines[dask]'`.")


def _check_names(station: Station, conveyors: tuple[Conveyor, ...], definitions: Definitions) -> None:
    named = [("dependencies", code) for code in station.dependencies]
    named += [("source_bin", conveyor.source.station) for conveyor in conveyors]
    named += [("target_bin", conveyor.target.station) for conveyor in conveyors if conveyor.target]
    for key, code in named:
        if code not in definitions.stations:
            hint = did_you_mean(code, definitions.stations.keys() - {station.short_code}) or " Add its station file."
            raise DefinitionError(f"{key}: there is no station {code!r}.{hint}")
