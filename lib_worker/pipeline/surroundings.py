"""What a step adds around a pipeline's work. On its own, a pipeline needs none of it."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable

from lib_worker.pipeline.store import Push, Row


class Surroundings:
    allows_threads = True
    patience = 0.0
    """Seconds for which outcomes may be gathered before they are settled."""

    def new_id(self, place: str, payload: str) -> str:
        return os.urandom(16).hex()

    def not_yet_added(self, db: sqlite3.Connection, pushes: Iterable[Push]) -> Iterable[Push]:
        return pushes

    def calling(self, row: Row) -> contextlib.AbstractContextManager[None]:
        """Around each call of a processor's function."""
        return contextlib.nullcontext()

    def before_settling(self) -> None:
        pass

    def moved(self, db: sqlite3.Connection, row: Row) -> None:
        """Inside the transaction that moves an item on."""

    def after_turn(self) -> None:
        pass

    def mask(self, text: str) -> str:
        return text
