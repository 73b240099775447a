"""How reports of one run add up, and how they are cut to size. Both ends of the link use these."""

from typing import Any

from fob_orc import limits
from lib_worker import jsonio
from lib_worker.reports import RunReport


def merge(earlier: RunReport, later: RunReport) -> RunReport:
    """Counts only grow, the first final status stands, and documents add up by id."""
    merged = earlier | later if earlier["status"] == "running" else later | earlier
    merged["done_count"] = max(earlier["done_count"], later["done_count"])
    merged["failed_count"] = max(earlier["failed_count"], later["failed_count"])
    if "documents" in merged:
        both = earlier.get("documents", []) + later.get("documents", [])
        merged["documents"] = list({document["id"]: document for document in both}.values())
    return merged


def bare(report: RunReport) -> RunReport:
    """The report with only its required keys."""
    return {
        "id": report["id"],
        "station": report["station"],
        "trigger": report["trigger"],
        "status": report["status"],
        "started_at": report["started_at"],
        "done_count": report["done_count"],
        "failed_count": report["failed_count"],
    }


def fit(report: RunReport) -> RunReport:
    """The report with whatever is too large to record cut, and a note in its place."""
    fitted = report.copy()
    if error := report.get("error"):
        fitted["error"] = _cut_text(error, limits.ERROR_CHARACTERS)
    if text := report.get("report"):
        fitted["report"] = _cut_text(text, limits.REPORT_CHARACTERS)
    if outputs := report.get("step_outputs"):
        fitted["step_outputs"] = _cut_outputs(outputs)
    return fitted


def _cut_text(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    note = f"\n\n[Cut: this was {len(text):,} characters, and a work record keeps {limit:,}.]"
    return text[: limit - len(note)] + note


def _cut_outputs(outputs: dict[str, Any]) -> dict[str, Any]:
    kept, room = {}, limits.OUTPUTS_BYTES
    for slug, output in outputs.items():
        if limits.deeper_than(output, limits.OUTPUT_NESTING):
            output = {"cut": f"This output was nested more than {limits.OUTPUT_NESTING} deep, too deep to record."}
        elif len(data := jsonio.encode(output)) > max(min(room, limits.OUTPUT_BYTES), 4096):
            note = f"This output was {len(data):,} bytes, too large to record. Attach it as a file instead."
            output = {"cut": note, "start": data[:1000].decode(errors="ignore")}
        else:
            room -= len(data)
        kept[slug] = output
    return kept
