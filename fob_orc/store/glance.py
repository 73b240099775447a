"""The one question that a starting worker asks of its embedded database, without importing SQLAlchemy."""

import contextlib
import sqlite3
from pathlib import Path


def archived_codes(database: Path) -> set[str]:
    query = "SELECT short_code FROM stations WHERE archived_at IS NOT NULL AND NOT file_gone"
    try:
        with contextlib.closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True, timeout=5)) as connection:
            return {code for (code,) in connection.execute(query)}
    except sqlite3.Error:
        return set()  # not made yet; any worse fault is reported when the database is opened in earnest
