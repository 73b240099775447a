"""What each group of rules starts from: the database, the clock, and the form of ids and times."""

import re
import secrets
from collections.abc import Callable

from fob_orc.errors import invalid
from fob_orc.store.database import Database
from lib_worker.reports import timestamp

ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,99}")


class Rules:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock


def new_id() -> str:
    # A letter first: the JavaScript client's argument parser takes an id like 12e4 for a number.
    return "f" + secrets.token_hex(10)[1:]


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def check_name(what: str, text: object) -> str:
    if not (isinstance(text, str) and 0 < len(text) <= 100 and text.isprintable() and text == text.strip()):
        raise invalid(f"{what}: use 1 to 100 printable characters, with no space at either end.")
    return text
