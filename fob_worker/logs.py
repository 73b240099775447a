"""The worker's log: one line for each event, readable or as JSON."""

import json
import logging
import sys
import time

from lib_worker.reports import timestamp
from lib_worker.terminal import inert


class Readable(logging.Formatter):
    def __init__(self, timed: bool) -> None:
        super().__init__()
        self._timed = timed

    def format(self, record: logging.LogRecord) -> str:
        tag = " ".join(filter(None, (getattr(record, "station", None), getattr(record, "workpiece", None))))
        parts = [
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created)) if self._timed else "",
            record.levelname.lower() + ":" if record.levelno >= logging.WARNING else "",
            f"[{tag}]" if tag else "",
            record.getMessage(),
        ]
        line = inert(" ".join(filter(None, parts)))
        return f"{line}\n{inert(self.formatException(record.exc_info), lines=True)}" if record.exc_info else line


class AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"ts": timestamp(record.created), "level": record.levelname.lower()}
        entry["event"], entry["message"] = getattr(record, "event", record.name), record.getMessage()
        entry |= {key: value for key in ("station", "workpiece") if (value := getattr(record, key, None))}
        if run := getattr(record, "run", None):
            entry |= {"wr": run.id, "done_count": run.done_count, "failed_count": run.failed_count}
        if record.exc_info:
            entry["stack"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _ToStandardError(logging.Handler):
    """Looks up sys.stderr each time, since a live display stands in for it."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "run", None):  # the command reports failed runs itself
            print(self.format(record), file=sys.stderr)


def for_daemon(as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(AsJson() if as_json else Readable(timed=True))
    logging.raiseExceptions = False  # a log on a full disk must not stop the work
    logging.getLogger().addHandler(handler)
    logging.getLogger("fob").setLevel(logging.INFO)


def for_command() -> None:
    """Only warnings, and what steps print."""
    handler = _ToStandardError()
    handler.setFormatter(Readable(timed=False))
    logging.getLogger().handlers[:] = [handler]
    logging.getLogger("fob.print").setLevel(logging.INFO)
