"""Alerts to the webhook in `worker.json`. They carry codes and counts, and nothing of a workpiece."""

import logging
import math
import socket
import threading
import time
from collections import Counter
from typing import Any

from fob_worker.monitoring.monitor import Monitor
from lib_worker import templates
from lib_worker.definitions import Alerts
from lib_worker.errors import FobError
from lib_worker.reports import timestamp
from lib_worker.terminal import duration

log = logging.getLogger("fob.alerts")
_LONGEST_BURST = 6  # times burst_seconds; a trouble that never lets up must be told as well
_FIRST_RETRY, _LAST_RETRY = 2.0, 300.0
_AGES_EVERY = 15.0
_SEND_SECONDS = 5.0
_STOPPAGES = {
    "cannot_run": "it cannot run",
    "cannot_write": "the disk is full, or cannot be written",
    "intake_problem": "its inbox, or a file in it, cannot be taken in",
}

Trouble = tuple[str, str]
"""A kind and a station."""


class Burst:
    """What has gone wrong since the last alert, and when it is time for the next."""

    def __init__(self) -> None:
        self.counts: Counter[Trouble] = Counter()
        self._first = self._last = self._not_before = 0.0
        self._retry = 0.0

    def add(self, trouble: Trouble, count: int, now: float) -> None:
        self._first, self._last = self._first if self.counts else now, now
        self.counts[trouble] += count

    def is_due(self, settings: Alerts, now: float) -> bool:
        over = min(self._last + settings.burst_seconds, self._first + _LONGEST_BURST * settings.burst_seconds)
        return bool(self.counts) and now >= max(over, self._not_before)

    def told(self, counts: Counter[Trouble], settings: Alerts, now: float) -> None:
        self.counts -= counts
        self._first, self._not_before, self._retry = now, now + settings.quiet_seconds, 0

    def not_told(self, now: float) -> None:
        self._retry = min(max(2 * self._retry, _FIRST_RETRY), _LAST_RETRY)
        self._not_before = now + self._retry


class Alerter:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._lock = threading.Lock()
        self._burst = Burst()
        self._sending: threading.Thread | None = None
        self._checked: Alerts | None = None
        self._failures: dict[Trouble, float] = {}
        self._overdue: set[str] = set()
        self._ages: dict[str, float] = {}
        self._ages_at = self._stoppages_at = -math.inf
        self._stoppages = Counter[Trouble]()
        """At how many looks in a row each has been seen."""

    def upkeep(self) -> None:
        settings = self._notice()
        if settings and settings is not self._checked:
            self._checked = settings
            try:
                self._address(settings)
            except FobError as error:
                log.error("No alert can be sent: %s", error, extra={"event": "alert_failed"})
        with self._lock:
            due = settings and self._burst.is_due(settings, time.monotonic())
        if due and not (self._sending and self._sending.is_alive()):
            self._sending = threading.Thread(target=self._send, args=[settings], name="alert", daemon=True)
            self._sending.start()

    def close(self) -> None:
        """One last try for what has not been told."""
        if self._sending:
            self._sending.join(2 * _SEND_SECONDS)
        if (settings := self._notice()) and self._burst.counts:
            self._send(settings)

    def _notice(self) -> Alerts | None:
        """Add new troubles to the burst."""
        settings, now = self._monitor.floor.crew.settings.alerts, time.monotonic()
        kinds, totals = {"workpieces": "workpieces_failed", "runs": "run_failed"}, self._monitor.tally.totals()
        failures = {
            (kinds[what], code): n for (what, code, how), n in totals.items() if what in kinds and how == "failed"
        }
        news = {trouble: int(count - self._failures.get(trouble, 0)) for trouble, count in failures.items()}
        self._failures = failures
        if not settings:
            return None
        if (limit := settings.oldest_seconds) and now - self._ages_at >= min(limit, _AGES_EVERY):
            oldest = self._monitor.oldest(self._monitor.stocks(["input", "output"], 0.05))
            ages = {code: age for code, since in oldest.items() if (age := time.time() - since) > limit}
            # Once, until the station has caught up.
            news |= {("waiting_too_long", code): 1 for code in ages.keys() - self._overdue}
            self._overdue, self._ages, self._ages_at = set(ages), self._ages | ages, now
        if now - self._stoppages_at >= settings.burst_seconds:
            self._stoppages = Counter({each: self._stoppages[each] + 1 for each in self._monitor.stoppages()})
            self._stoppages_at = now
            # Once, and not for an edit that is soon mended or a scanner that is still writing.
            news |= {each: 1 for each, looks in self._stoppages.items() if looks == _LONGEST_BURST}
        with self._lock:
            for trouble, count in news.items():
                if count:
                    self._burst.add(trouble, count, now)
        return settings

    def _address(self, settings: Alerts) -> str:
        return str(templates.resolve(settings.webhook, self._monitor.floor.project.environment(), dict))

    def _send(self, settings: Alerts) -> None:
        import httpx

        with self._lock:
            counts = self._burst.counts.copy()
        try:
            answer = httpx.post(self._address(settings), json=self._message(counts), timeout=_SEND_SECONDS)
            problem = None if answer.is_success else f"the webhook answered {answer.status_code}."
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            problem = f"the webhook cannot be reached ({type(error).__name__})."  # its address may be a secret
        except (FobError, OSError) as error:
            problem = str(error)
        with self._lock:
            if problem:
                self._burst.not_told(time.monotonic())
            else:
                self._burst.told(counts, settings, time.monotonic())
        if problem:
            log.warning("An alert was not delivered: %s", problem, extra={"event": "alert_failed"})
        else:
            log.info("sent an alert", extra={"event": "alert_sent"})

    def _message(self, counts: Counter[Trouble]) -> dict[str, Any]:
        troubles, sentences = [], []
        for (kind, code), count in sorted(counts.items()):
            if kind == "waiting_too_long":
                troubles.append({"kind": kind, "station": code, "seconds": round(self._ages[code])})
                sentences.append(f"{code}: the oldest workpiece has waited {duration(self._ages[code])}.")
            elif kind in _STOPPAGES:
                troubles.append({"kind": kind, "station": code})
                sentences.append(f"{code}: {_STOPPAGES[kind]}.")
            else:
                troubles.append({"kind": kind, "station": code, "count": count})
                noun = "run" if kind == "run_failed" else "workpiece"
                sentences.append(f"{code}: {count} {noun}{'s' * (count > 1)} failed.")
        project, host = self._monitor.floor.project.root.name.encode(errors="replace").decode(), socket.gethostname()
        text = f"fob, {project} on {host}. {' '.join(sentences)}"
        return {"text": text, "project": project, "host": host, "at": timestamp(), "troubles": troubles}
