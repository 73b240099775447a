"""A worker: the lock, the floor, its runners and its link to the orchestrator. With or without a daemon."""

import contextlib
import resource
import threading
import time
from typing import Self

from fob_worker.actions.clearing import Pruner
from fob_worker.link import open_link
from fob_worker.runners import Forking
from lib_worker.bins.recovery import WorkerLock
from lib_worker.definitions import WorkerSettings
from lib_worker.masking import secrets_of
from lib_worker.project import Project
from lib_worker.running.crew import Crew
from lib_worker.running.floor import Floor

_DELIVERY_SECONDS = 30.0
_REMOTE_DELIVERY_SECONDS = 5.0


class Worker:
    def __init__(self, project: Project, profile: str | None, forking: Forking | None = None) -> None:
        """`forking` is a runners' parent that the caller has started early."""
        self.project = project
        self._loading = threading.Lock()
        _allow_many_files()
        with contextlib.ExitStack() as stack:
            stack.callback(WorkerLock(project).release)
            self.forking = forking or Forking(project)
            stack.callback(lambda: self.forking.close())
            settings = WorkerSettings.load(project)
            self.link = open_link(project, profile)
            stack.callback(self.link.stop, _REMOTE_DELIVERY_SECONDS if self.link.remote else _DELIVERY_SECONDS)
            self.floor = Floor(project, self.link)
            stack.callback(self.floor.close)
            self._pruner = Pruner(self.floor)
            stack.callback(self._pruner.close)
            self.link.close_interrupted()
            self.floor.load(self._hire(self.forking, settings))
            self._closing = stack.pop_all()

    def _hire(self, forking: Forking, settings: WorkerSettings) -> Crew:
        definitions = self.link.definitions()
        return Crew(definitions, settings, forking, secrets_of(definitions.stations.values(), forking.environment))

    @property
    def crew(self) -> Crew:
        return self.floor.crew

    def reload(self) -> None:
        """Take up today's definitions and step code. If they are broken, the old ones stay."""
        with self._loading:
            forking = Forking(self.project)
            try:
                crew = self._hire(forking, WorkerSettings.load(self.project))
                crew.warm_up(len(crew.plans))
            except BaseException:
                forking.close()
                raise
            self.forking = forking
            self.floor.load(crew)

    def upkeep(self) -> None:
        """What a daemon does every few seconds."""
        self.crew.trim()
        self._pruner.tick(time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()


def _allow_many_files() -> None:
    """Each runner costs three descriptors, and macOS starts with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8192 if hard == resource.RLIM_INFINITY else min(hard, 8192)
    if 0 < soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
