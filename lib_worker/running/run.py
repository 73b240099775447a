"""One run of one station, as its work record will tell it."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

from lib_worker.reports import Document, RunReport, Status, StepTiming, timestamp


@dataclass(eq=False)
class Run:
    station: str
    trigger: str
    overrides: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    ordered: bool = False
    """The orchestrator holds it as pending, and offers it again until it hears of it."""

    status: Status = "running"
    error: str | None = None
    started_at: str = ""
    done_count: int = 0
    failed_count: int = 0
    step_outputs: dict[str, Any] = field(default_factory=dict)
    timings: list[StepTiming] = field(default_factory=list)
    report: list[str] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)

    cancelled: str | None = None
    """Why it must end now, killing what is in progress."""
    ended: threading.Event = field(default_factory=threading.Event)

    def tally(self, done: int = 0, failed: int = 0) -> RunReport:
        return RunReport(
            id=self.id,
            station=self.station,
            trigger=self.trigger,
            status="running",
            started_at=self.started_at or timestamp(),
            done_count=self.done_count + done,
            failed_count=self.failed_count + failed,
        )

    def final_report(self) -> RunReport:
        report = self.tally()
        report["status"], report["error"], report["completed_at"] = self.status, self.error, timestamp()
        report["step_outputs"], report["step_timings"] = self.step_outputs, self.timings
        if self.report:
            report["report"] = "\n\n".join(self.report)
        if self.documents:
            report["documents"] = self.documents
        return report

    def summary(self) -> dict[str, Any]:
        """For the command that asked for it."""
        keys = "id", "station", "status", "error", "done_count", "failed_count"
        return {key: getattr(self, key) for key in keys}
