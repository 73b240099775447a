"""The limits that docs/orchestrator.md states."""

from typing import Any

BODY_BYTES = 8 << 20
REPORTS_BODY_BYTES = 48 << 20
NESTING = 64
OUTPUT_BYTES = 256 << 10
OUTPUTS_BYTES = 1 << 20
OUTPUT_NESTING = 48
REPORT_CHARACTERS = 1 << 20
ERROR_CHARACTERS = 10_000
REPORTS_PER_BATCH = 500
PAGE = 500
WAITING_RUNS = 1000
FAILED_LOGINS_PER_MINUTE = 30
POLL_SECONDS = 15
SESSION_SECONDS = 60


def deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return False
    return True
