"""What a pipeline step shows of itself.

The step writes this down as it goes, and onlookers never open its database. A checkpoint opens and closes every file
of the step, which makes the runner lose its SQLite locks; a second process would then take the file for unused.
"""

import json
from pathlib import Path
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.errors import check_format
from lib_worker.pipeline import store
from lib_worker.pipeline.queues import COUNTS, Pipeline

FORMAT = 1
FOLDER = "pipeline"
MAX_ROWS = 100
MAX_PAYLOAD_SHOWN = 500


def dead_letters(pipeline: Pipeline, limit: int) -> list[dict[str, Any]]:
    """The first ones, with secrets masked. A long payload is cut, and so becomes text."""
    letters = []
    with pipeline.database.reading() as db:
        for row in store.rows(db, store.DEADLETTER, limit):
            item, text = row.shown(), pipeline.surroundings.mask(row.payload)
            if len(text) > MAX_PAYLOAD_SHOWN:
                text = text[:MAX_PAYLOAD_SHOWN] + "…"
            letters.append(
                {
                    "id": item.id,
                    "queue": item.headers.get("x-dl-from-queue"),
                    "tries": item.headers.get("x-dl-tries"),
                    "error": item.error,
                    "payload": item.payload if text == row.payload else text,
                }
            )
    return letters


def write(pipeline: Pipeline, state_dir: Path) -> None:
    with pipeline.database.reading() as db:
        sizes = dict.fromkeys(pipeline.queues, (0, 0)) | store.sizes(db, pipeline.clock())
    dead = sizes.pop(store.DEADLETTER)[0]
    letters = dead_letters(pipeline, MAX_ROWS)
    queues = [[name, *size] for name, size in sizes.items()]
    tables = [
        {
            "title": "Queues",
            "columns": ["queue", "size", "delayed"],
            "rows": [*queues[:MAX_ROWS], ["(deadletter)", dead, 0]],
        },
        {
            "title": "Processors",
            "columns": ["processor", *(name.replace("_", " ") for name in COUNTS)],
            "rows": [[name, *counts.values()] for name, counts in pipeline.counts().items()][:MAX_ROWS],
        },
    ]
    if letters:
        title = "Dead letters" if dead == len(letters) else f"Dead letters (the first {len(letters)} of {dead})"
        rows = [
            [each["queue"], each["tries"], each["error"], jsonio.encode(each["payload"]).decode()] for each in letters
        ]
        tables.append({"title": title, "columns": ["queue", "tries", "error", "payload"], "rows": rows})
    folder = state_dir / FOLDER
    folder.mkdir(exist_ok=True)
    disk.write(folder / ".status.json", jsonio.encode({"format": FORMAT, "tables": tables}, indent=True))
    disk.rename(folder / ".status.json", folder / "status.json")


def describe(state_dir: Path) -> dict[str, Any] | None:
    path = state_dir / FOLDER / "status.json"
    try:
        found = json.loads(disk.read(path))
    except (FileNotFoundError, NotADirectoryError, ValueError):  # a power cut can leave it empty until the next try
        return None
    check_format(path, found.get("format"), FORMAT)
    return {"backend": "pipeline", "tables": found["tables"]}
