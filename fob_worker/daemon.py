"""`fob-worker start`: a worker that stays, watches, takes the orchestrator's orders and picks up edits."""

import contextlib
import gc
import logging
import os
import socket
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

from fob_worker import control
from fob_worker.monitoring.oversight import Oversight
from fob_worker.pages import serving
from fob_worker.stopping import Signals
from fob_worker.watching import Watcher
from fob_worker.worker import Worker
from lib_worker import cron
from lib_worker.definitions import Station
from lib_worker.discovery import step_files
from lib_worker.errors import FobError
from lib_worker.project import Project
from lib_worker.running.plan import Plan
from lib_worker.running.run import Run

log = logging.getLogger("fob.worker")

_TICK = 0.25  # seconds between looks at the signals
_UPKEEP_EVERY = 1.0
_RECHECK_EVERY = 5.0  # for stations that cannot run: what they lack, such as a flow file, may have come


def start(project: Project, profile: str | None, host: str, port: int | None) -> None:
    with Signals().counting() as signals:
        sources = _sources(project, [])
        with Worker(project, profile) as worker, serving.listen(host, port) as listener:
            Daemon(worker, sources).serve(signals, host, listener)
    log.info("worker stopped", extra={"event": "worker_stopped"})


class Daemon:
    """Also the `Orders` that the link carries out."""

    def __init__(self, worker: Worker, sources: dict[str, Any]) -> None:
        self.worker = worker
        self.floor = worker.floor
        self._sources = _sources(worker.project, worker.crew.settings.steps) | sources
        self._stale = False
        self._broken: FobError | None = None
        self._refusal: str | None = None
        self._ordered: deque[str] = deque(maxlen=1000)
        self._recheck_at = 0.0
        self._reloading = threading.Lock()

    def serve(self, signals: Signals, host: str, listener: socket.socket) -> None:
        worker = self.worker
        worker.crew.warm_up(len(worker.crew.plans))
        with contextlib.ExitStack() as stack:
            oversight = stack.enter_context(Oversight(self.floor))
            worker.link.start(self)
            log.info(
                "%s, reporting to %s", worker.project.root, worker.link.description, extra={"event": "worker_started"}
            )
            self._announce()
            stack.enter_context(control.serving(worker.project, self._command))
            stack.enter_context(serving.serving(worker, oversight.monitor, host, listener))
            watcher = stack.enter_context(contextlib.closing(Watcher(self.floor)))
            stack.callback(signals.drain, self.floor)
            self.floor.open()
            watcher.update()
            gc.freeze()
            log.info("worker ready", extra={"event": "worker_ready"})
            upkeep_at = 0.0
            while not (signals.count or self._refusal):
                if time.monotonic() >= upkeep_at:
                    began = time.thread_time()
                    self._pick_up_edits()
                    watcher.update()
                    worker.upkeep()
                    oversight.upkeep()
                    upkeep_at = time.monotonic() + max(_UPKEEP_EVERY, min(500 * (time.thread_time() - began), 5))
                watcher.resume()
                time.sleep(_TICK)
        if self._refusal:
            raise FobError(self._refusal)

    def _command(self, operation: str, arguments: dict[str, Any]) -> Any:
        if operation in control.CALLS_STEPS and not arguments.get("paused"):  # a pause must not wait for an import
            self._pick_up_edits()
        if operation in control.RUNS and self._broken:
            raise self._broken
        return control.perform(self.floor, operation, arguments)

    def _pick_up_edits(self) -> None:
        with self._reloading:
            worker = self.worker
            sources = _sources(worker.project, worker.crew.settings.steps)
            if sources == self._sources and not self._stale and not self._mended():
                return
            self._sources, self._stale = sources, False
            try:
                worker.reload()
            except (FobError, OSError) as error:
                self._broken = error if isinstance(error, FobError) else FobError(str(error))
                log.error("%s The worker goes on as it was.", error, extra={"event": "reload_failed"})
            else:
                self._broken = None
                log.info("reloaded definitions and step code", extra={"event": "reloaded"})
                self._announce()

    def _mended(self) -> bool:
        """Whether a reload would help, although no source file has changed."""
        if time.monotonic() < self._recheck_at:
            return False
        self._recheck_at = time.monotonic() + _RECHECK_EVERY
        crew = self.worker.crew
        try:
            stopped = any(plan.problem for plan in crew.plans.values())
            return not self.worker.forking.alive or (stopped and crew.survey({}).plans != crew.plans)
        except FobError:
            return True

    def _announce(self) -> None:
        crew = self.worker.crew
        for problem in *crew.broken, *crew.clashes:
            log.error("%s", problem, extra={"event": "step_file_broken"})
        for line in crew.definitions.lines:
            for station in crew.definitions.on_line(line):
                code = station.short_code
                paused = self.floor.driver(code).paused
                for level, event, text in describe(station, crew.plans[code], paused, datetime.now(UTC)):
                    log.log(level, "%s", crew.masker.text(text), extra={"event": event, "station": code})

    def run(self, id: str, station: str, trigger: str, overrides: dict[str, Any]) -> None:
        if id not in self._ordered:
            self._ordered.append(id)
            self._pick_up_edits()
            self.floor.request(Run(station, trigger, dict(overrides or {}), id, ordered=True))

    def cancel(self, id: str) -> None:
        for run in self.floor.runs():
            if run.id == id:
                self.floor.cancel(run, "Cancelled.")

    def held(self) -> set[str]:
        return {run.id for run in self.floor.runs()}

    def definitions_changed(self) -> None:
        self._stale = True

    def refused(self, reason: str) -> None:
        self._refusal = reason


def describe(station: Station, plan: Plan, paused: bool, now: datetime) -> list[tuple[int, str, str]]:
    """What will start this station's runs, as log levels, events and texts."""
    if not station.is_enabled:
        return [(logging.INFO, "station_disabled", "is disabled")]
    if plan.problem:
        return [(logging.ERROR, "station_stopped", f"cannot run: {plan.problem}")]
    found = []
    watched = [*(inbox.folder for inbox in plan.inboxes), *(str(each.source) for each in plan.conveyors)]
    watched += filter(None, [plan.watch_path, f"{station.short_code}/input" if plan.takes_input else None])
    if station.watch_enabled and watched:
        found.append((logging.INFO, "watching", f"watches {', '.join(watched)}"))
    if station.schedule_cron and station.schedule_enabled:
        fires = cron.next_fire(station.schedule_cron, station.schedule_timezone, now)
        found.append((logging.INFO, "scheduled", f"runs next at {fires:%Y-%m-%d %H:%M %Z} ({station.schedule_cron})"))
    if not found:
        fix = "It has nothing to watch: give it a watch_path" if station.watch_enabled else "Set watch_enabled"
        found.append(
            (logging.WARNING, "untriggered", f"nothing triggers it. {fix} or schedule_cron, or run it by hand.")
        )
    return [*found, (logging.WARNING, "paused", "is paused")] if paused else found


def _sources(project: Project, step_folders: list[str]) -> dict[str, Any]:
    """Something that changes whenever a definition, the step code or .env does."""
    files = [project.root / ".env", project.definitions_dir / "worker.json"]
    files += [*project.definition_files("stations").values(), *project.definition_files("lines").values()]
    found = {}
    for file in *files, *step_files(project.root, ["src", *step_folders]):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            found[str(file)] = status.st_ino, status.st_size, status.st_ctime_ns
    return found
