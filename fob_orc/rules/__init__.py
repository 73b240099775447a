"""The orchestrator's rules. The HTTP API, the embedded worker and `fob-orc` all call these."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from fob_orc.rules.documents import Documents
from fob_orc.rules.keys import Keys
from fob_orc.rules.lines import Lines
from fob_orc.rules.pushes import Pushes
from fob_orc.rules.records import Records
from fob_orc.rules.runs import Runs
from fob_orc.rules.sessions import Sessions
from fob_orc.rules.stations import Stations
from fob_orc.rules.tags import Tags
from fob_orc.rules.workers import Worker
from fob_orc.store.database import Database


class Orchestrator:
    """Safe to share between threads. `fob_orc.client.Client` offers the same calls over HTTP."""

    def __init__(self, database: str | Path, clock: Callable[[], float] = time.time) -> None:
        self.database = Database(database)
        self.clock = clock
        self.lines = Lines(self.database, clock)
        self.stations = Stations(self.database, clock)
        self.definitions = Pushes(self.database, clock)
        self.runs = Runs(self.database, clock)
        self.records = Records(self.database, clock)
        self.documents = Documents(self.database, clock)
        self.tags = Tags(self.database, clock)
        self.sessions = Sessions(self.database, clock)
        self.keys = Keys(self.database, clock)

    def worker(self, location: str, *, everywhere: bool = False) -> Worker:
        """The calls of a location's worker. The embedded worker runs the lines of every location."""
        return Worker(self.database, self.clock, location, everywhere)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
