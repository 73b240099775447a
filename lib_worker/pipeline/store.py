"""Every statement on a pipeline's items. Those that write run inside `writing()`."""

import contextlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from lib_worker.pipeline.items import Item

DEADLETTER = "__deadletter__"
_COLUMNS = "row, queue, turn, tries, id, error, headers, payload"


class Row(NamedTuple):
    row: int
    queue: str
    turn: int
    """Rises with each push and move, in the order of their commits."""
    tries: int
    id: str
    error: str | None
    headers: str
    payload: str

    def item(self) -> Item:
        return Item(self.id, json.loads(self.payload), self.tries, json.loads(self.headers), self.error)

    def shown(self) -> Item:
        """The item, with its payload as text if that was damaged in the file."""
        with contextlib.suppress(ValueError, RecursionError):
            return self.item()
        return Item(self.id, self.payload, self.tries, json.loads(self.headers), self.error)


class Push(NamedTuple):
    queue: str
    due: float
    id: str
    headers: str
    payload: str


def count(db: sqlite3.Connection, owner: str, name: str, more: int = 1) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT (owner, name) DO UPDATE SET value = value + excluded.value",
        (owner, name, more),
    )


def counters(db: sqlite3.Connection, owner: str) -> dict[str, int]:
    return dict(db.execute("SELECT name, value FROM counters WHERE owner = ?", (owner,)))


def last_turn(db: sqlite3.Connection) -> int:
    return counters(db, "")["turn"]


def insert(db: sqlite3.Connection, pushes: Iterable[Push]) -> int:
    first = last_turn(db) + 1
    added = db.executemany(
        "INSERT INTO items (queue, due, id, headers, payload, turn) VALUES (?, ?, ?, ?, ?, ?)",
        ((*push, turn) for turn, push in enumerate(pushes, first)),
    ).rowcount
    count(db, "", "turn", added)
    return added


def first_due(db: sqlite3.Connection, queue: str, now: float) -> Row | None:
    found = db.execute(
        f"SELECT {_COLUMNS} FROM items WHERE queue = ? AND holder = '' AND due <= ? ORDER BY due, turn LIMIT 1",
        (queue, now),
    ).fetchone()
    return Row(*found) if found else None


def hold(db: sqlite3.Connection, row: Row, holder: str) -> None:
    db.execute("UPDATE items SET holder = ? WHERE row = ?", (holder, row.row))


def release_all(db: sqlite3.Connection, queues: Iterable[str]) -> None:
    db.executemany("UPDATE items SET holder = '' WHERE queue = ? AND holder > ''", ((queue,) for queue in queues))


def held(db: sqlite3.Connection, queue: str) -> list[tuple[str, Row]]:
    found = db.execute(f"SELECT holder, {_COLUMNS} FROM items WHERE queue = ? AND holder > ''", (queue,))
    return [(holder, Row(*rest)) for holder, *rest in found]


def remove(db: sqlite3.Connection, row: Row) -> None:
    db.execute("DELETE FROM items WHERE row = ?", (row.row,))


def move(db: sqlite3.Connection, row: Row, due: float) -> None:
    """Store the row as it is given, last in its queue among those due at the same time."""
    count(db, "", "turn")
    db.execute(
        "UPDATE items SET queue = ?, holder = '', due = ?, tries = ?, error = ?, headers = ?, payload = ?,"
        " turn = (SELECT value FROM counters WHERE owner = '' AND name = 'turn') WHERE row = ?",
        (row.queue, due, row.tries, row.error, row.headers, row.payload, row.row),
    )


def fail(db: sqlite3.Connection, row: Row, error: str, max_tries: int | None, now: float, due: float | None) -> bool:
    """Count a failed try; with no `due` the item keeps its place. True if that made it a dead letter."""
    tries = row.tries + 1
    if max_tries is not None and tries >= max_tries:
        at = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds")
        headers = json.loads(row.headers) | {"x-dl-from-queue": row.queue, "x-dl-t": at, "x-dl-tries": tries}
        move(db, row._replace(queue=DEADLETTER, tries=0, error=error, headers=json.dumps(headers)), now)
        return True
    if due is None:
        db.execute("UPDATE items SET holder = '', tries = ?, error = ? WHERE row = ?", (tries, error, row.row))
    else:
        move(db, row._replace(tries=tries, error=error), due)
    return False


def revive(db: sqlite3.Connection, now: float) -> None:
    """Send each dead letter back to the queue that it failed in."""
    numbers = db.execute("SELECT row FROM items WHERE queue = ? ORDER BY due, turn", (DEADLETTER,)).fetchall()
    for number in numbers:
        row = Row(*db.execute(f"SELECT {_COLUMNS} FROM items WHERE row = ?", number).fetchone())
        headers = json.loads(row.headers)
        if source := headers.get("x-dl-from-queue"):
            kept = {name: value for name, value in headers.items() if not name.startswith("x-dl-")}
            move(db, row._replace(queue=source, tries=0, error=None, headers=json.dumps(kept)), now)


def rows(db: sqlite3.Connection, queue: str, limit: int = -1) -> Iterator[Row]:
    query = f"SELECT {_COLUMNS} FROM items WHERE queue = ? ORDER BY holder, due, turn LIMIT ?"
    return map(Row._make, db.execute(query, (queue, limit)))


def size(db: sqlite3.Connection, queue: str) -> int:
    return int(db.execute("SELECT count(*) FROM items WHERE queue = ?", (queue,)).fetchone()[0])


def sizes(db: sqlite3.Connection, now: float) -> dict[str, tuple[int, int]]:
    """For each queue that holds any: its items, and how many of them are delayed."""
    found = db.execute("SELECT queue, count(*), sum(due > ?) FROM items GROUP BY queue", (now,))
    return {queue: (total, delayed) for queue, total, delayed in found}


def next_due(db: sqlite3.Connection, queues: Collection[str]) -> float | None:
    """When these queues next have an item to give: 0 while one is held, None if they are empty."""
    # One statement is one snapshot, so an item that another process is moving cannot be missed.
    (found,) = db.execute(
        "SELECT min(CASE WHEN EXISTS (SELECT 1 FROM items WHERE queue = names.value AND holder > '') THEN 0"
        " ELSE (SELECT min(due) FROM items WHERE queue = names.value AND holder = '') END) FROM json_each(?) AS names",
        (json.dumps(list(queues)),),
    ).fetchone()
    return None if found is None else float(found)


def mark(db: sqlite3.Connection, name: str) -> bool:
    """True the first time."""
    return db.execute("INSERT OR IGNORE INTO marks VALUES (?)", (name,)).rowcount == 1


def unmark(db: sqlite3.Connection, name: str) -> bool:
    """True if it was marked."""
    return db.execute("DELETE FROM marks WHERE name = ?", (name,)).rowcount == 1


def forget_marks_and_counts(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM marks")
    db.execute("DELETE FROM counters WHERE owner != ''")
