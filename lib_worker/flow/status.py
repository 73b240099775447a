"""Where a flow stands, for `workpieces show` and the dashboard."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from lib_worker import journal
from lib_worker.flow.history import FILE

MAX_ROWS = 200


def describe(state_dir: Path) -> dict[str, Any] | None:
    if not (state_dir / FILE).is_file():
        return None
    stages: dict[str, tuple[str, str]] = {}
    after: dict[str, list[str]] = {}
    jobs: dict[str, tuple[str, str, str]] = {}
    redone: list[str] = []
    for entry in journal.read(state_dir / FILE):
        # A failure shows until the flow goes on, when its job runs again or is needed no more.
        for key in redone:
            jobs.pop(key, None)
        redone = entry.get("redo", []) if "job" not in entry else []
        if "stages" in entry:
            after = entry["stages"]
            stages, jobs = dict.fromkeys(after, ("pending", "")), {}
        elif "stage" in entry:
            stages[entry["stage"]] = entry["state"], entry["error"]
        elif "name" in entry:
            jobs[entry["job"]] = entry["name"], entry["status"], entry.get("error", "")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, status, _ in jobs.values():
        if "/" not in name:
            counts[name.partition(".")[0]][status] += 1
    rows = [[name, state, counts[name]["done"], counts[name]["failed"], why] for name, (state, why) in stages.items()]
    tables = [
        {
            "title": "Stages",
            "columns": ["Stage", "Status", "Jobs done", "Jobs failed", "Error"],
            "rows": rows[:MAX_ROWS],
        }
    ]
    if unfinished := [list(job) for job in jobs.values() if job[1] != "done"]:
        title = "Jobs not done" + (f" (the first {MAX_ROWS} of {len(unfinished)})" if unfinished[MAX_ROWS:] else "")
        tables.append({"title": title, "columns": ["Job", "Status", "Reason"], "rows": unfinished[:MAX_ROWS]})
    graph = [{"name": name, "state": state, "after": after.get(name, [])} for name, (state, _) in stages.items()]
    return {"backend": "flow", "tables": tables, "graph": graph[:MAX_ROWS]}
