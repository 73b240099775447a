"""Two replicas and 50 simulated locations on PostgreSQL, with one replica killed a quarter of the way through.

Each round of a location is three requests: a trigger, a poll and a batch of reports. Any loss or double raises.
"""

import contextlib
from pathlib import Path

from tests.orchestrator import locations, rig


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    count = 6 if quick else 50
    results = {}
    with rig.postgres() as new_database:
        for batch, rounds in (1, 20), (50, 10):
            database = new_database()
            with contextlib.ExitStack() as stack:
                replicas = []
                for number in 1, 2:
                    replicas.append(rig.Server(database, scratch / f"replica-{number}.log"))
                    stack.callback(replicas[-1].kill)
                recorded, seconds = locations.load(database, *replicas, count, 3 if quick else rounds, batch)
            results[f"{count} locations, {batch + 1} runs a report (records/s)"] = recorded / seconds
    return results
