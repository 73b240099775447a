"""The thread that empties the outbox."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence

from fob_orc import limits
from fob_orc.errors import Refused
from fob_orc.reporting import bare, fit
from fob_worker.link.trouble import Trouble
from fob_worker.outbox import Outbox
from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.reports import RunReport

log = logging.getLogger("fob.link")
_LINGER_SECONDS = 0.5  # lets a hand-off finish first, and makes one transaction of many runs
_LAST_TRIES = 3


class Sender:
    def __init__(
        self, outbox: Outbox, prepare: Callable[[], object], deliver: Callable[[Sequence[RunReport]], dict[str, str]]
    ) -> None:
        self._outbox, self._prepare, self._deliver = outbox, prepare, deliver
        self._stopping = False
        self._hurried = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fob-outbox", daemon=True)
        self.trouble = Trouble("delivery", "Work records wait in the outbox.", "Work records are delivered again.")

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        """Deliver now, since somebody may be waiting."""
        self._hurried.set()
        self._outbox.filled.set()

    def stop(self, seconds: float) -> None:
        self._stopping = True
        self.hurry()
        if self._thread.ident:
            self._thread.join(seconds)

    def _run(self) -> None:
        last_tries, pause = _LAST_TRIES, 0.0
        while last_tries:
            if not self._stopping:
                self._hurried.wait(pause)
            self._hurried.clear()
            self._outbox.filled.clear()
            stopping = self._stopping
            try:
                self._drain()
            except Exception as error:
                with contextlib.suppress(OSError):  # what was delivered is safe, so only a failure costs a sync
                    self._outbox.sync()
                pause = self.trouble.note(error)
                last_tries -= stopping
                continue
            self.trouble.clear()
            if stopping and not self._outbox.backlog():
                return
            if not stopping and not self._outbox.backlog():
                self._outbox.filled.wait()
            pause = _LINGER_SECONDS

    def _drain(self) -> None:
        """Deliver all that is there now."""
        self._prepare()
        more = self._outbox.backlog() > 0
        while more:
            batch = self._outbox.next_batch()
            for request in _requests(batch.reports):
                self._send(request)
            self._outbox.mark_delivered(batch)
            more = batch.more

    def _send(self, reports: list[RunReport]) -> None:
        try:
            rejected = self._deliver(reports)
        except Refused as error:
            if error.status not in (400, 413):
                raise
            # Perhaps a proxy takes less than the server does. One report must not hold up the others.
            if len(reports) > 1:
                self._send(reports[: len(reports) // 2])
                self._send(reports[len(reports) // 2 :])
                return
            rejected = {reports[0]["id"]: str(error)}
        for report in reports:
            if report["id"] in rejected:
                self._set_aside(report, rejected[report["id"]])

    def _set_aside(self, report: RunReport, reason: str) -> None:
        """Keep a refused report in a file, and record at least the run's outcome."""
        path = self._outbox.path.with_name("refused-reports.jsonl")
        with contextlib.suppress(OSError):
            disk.append(path, jsonio.encode({"reason": reason, "report": report}) + b"\n")
        message = "The orchestrator refused a report of run %s: %s. It is kept in %s."
        log.warning(message, report["id"], reason.rstrip("."), path, extra={"event": "report_refused"})
        outcome = bare(report) | {"report": f"[Cut: the details of this run were refused: {reason[:500]}]"}
        if "completed_at" in report:
            outcome |= {"completed_at": report["completed_at"], "error": report.get("error")}
        try:
            self._deliver([outcome])
        except Refused as error:
            if error.status not in (400, 413):
                raise


def _requests(reports: list[RunReport]) -> Iterator[list[RunReport]]:
    """Each document alone, since it may be large; then the runs, so that a finished record has its documents."""
    fitted = [fit(report) for report in reports]
    for report in fitted:
        for document in report.pop("documents", ()):
            yield [bare(report) | {"status": "running", "documents": [document]}]
    for start in range(0, len(fitted), limits.REPORTS_PER_BATCH):
        yield fitted[start : start + limits.REPORTS_PER_BATCH]
