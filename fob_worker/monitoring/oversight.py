"""The daemon's monitor and alerts, from its start to its end."""

import logging
import time
from typing import Self

from fob_worker.monitoring.alerts import Alerter
from fob_worker.monitoring.monitor import Monitor
from lib_worker.running.floor import Floor


class Oversight(logging.Handler):
    """It learns of each run's end from the worker's log, whose record carries the run."""

    def __init__(self, floor: Floor) -> None:
        super().__init__()
        self.monitor = Monitor(floor)
        self._alerter = Alerter(self.monitor)

    def emit(self, record: logging.LogRecord) -> None:
        if run := getattr(record, "run", None):
            self.monitor.tally.note(run, time.time())

    def upkeep(self) -> None:
        self.monitor.note_runs()
        self.monitor.readings.drop_unwanted()
        self._alerter.upkeep()

    def __enter__(self) -> Self:
        logging.getLogger("fob.worker").addHandler(self)
        return self

    def __exit__(self, *error: object) -> None:
        logging.getLogger("fob.worker").removeHandler(self)
        self._alerter.close()
        self.monitor.readings.close()
