"""File events for inboxes. They only prompt a station to look; its own rescan finds whatever they miss."""

import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch
from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

from lib_worker.running.floor import Floor

log = logging.getLogger("fob.worker")

_ARRIVALS: list[type[events.FileSystemEvent]] = [events.FileCreatedEvent, events.FileMovedEvent, events.FileClosedEvent]
_FLOOD = 100  # events in `_FLOOD_SECONDS`, past which hearing each costs more than a look now and then
_FLOOD_SECONDS = 0.25

# By default a file that leaves a folder, as each taken one does, holds up all later events for half a second.
InotifyMoveEventGrouper.delay = 0


class Watch(NamedTuple):
    folder: str
    recursive: bool
    inode: int
    """A folder that was removed and made again needs a new watch."""


class _Prompt(events.FileSystemEventHandler):
    def __init__(self, poke: Callable[[], None], flooded: Callable[[], None]) -> None:
        self._poke = poke
        self._flooded = flooded
        self._times: deque[float] = deque(maxlen=_FLOOD)

    def dispatch(self, event: events.FileSystemEvent) -> None:
        self._poke()
        self._times.append(now := time.monotonic())
        if len(self._times) == _FLOOD and now - self._times[0] < _FLOOD_SECONDS:
            self._flooded()


class Watcher:
    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._observer = Observer()
        self._watches: dict[Watch, ObservedWatch | None] = {}
        self._stations: dict[Watch, set[str]] = {}
        self._observer.start()

    def update(self) -> None:
        """Find out what the stations of the moment need, and watch it."""
        self._stations = self._wanted()
        for watch in set(self._watches) - self._stations.keys():
            self._drop(watch)
        self.resume()

    def resume(self) -> None:
        """Call this often: it brings back the watches that a flood ended, once their stations have caught up."""
        for watch in self._stations.keys() - set(self._watches):
            if not all(self._floor.driver(code).current for code in self._stations[watch]):
                self._watches[watch] = self._schedule(watch)
                self._prompt(watch)

    def _drop(self, watch: Watch) -> None:
        if observed := self._watches.get(watch):
            with contextlib.suppress(KeyError, OSError):
                self._observer.unschedule(observed)
        self._watches.pop(watch, None)

    def _wanted(self) -> dict[Watch, set[str]]:
        crew, wanted = self._floor.crew, dict[Watch, set[str]]()
        for code, plan in crew.plans.items():
            if self._floor.trigger_of(code, crew.definitions.stations[code]) in (None, "wait"):
                continue
            folders = [(inbox.folder, inbox.recursive) for inbox in plan.inboxes]
            if path := plan.watch_path:
                folders.append((path if os.path.isdir(path) else os.path.dirname(path), False))
            for folder, recursive in folders:
                with contextlib.suppress(OSError):
                    wanted.setdefault(Watch(folder, recursive, os.stat(folder).st_ino), set()).add(code)
        return wanted

    def _schedule(self, watch: Watch) -> ObservedWatch | None:
        prompt = _Prompt(lambda: self._prompt(watch), lambda: self._drop(watch))
        try:
            return self._observer.schedule(prompt, watch.folder, recursive=watch.recursive, event_filter=_ARRIVALS)
        except OSError as error:
            log.warning(
                "No file events for %s (%s); it is still rescanned.", watch.folder, error, extra={"event": "watch"}
            )
            return None

    def _prompt(self, watch: Watch) -> None:
        for code in self._stations.get(watch, ()):
            self._floor.driver(code).poke()

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
