"""What an orchestrator can store and pass on."""

from typing import Any

from fob_orc import limits
from fob_orc.errors import invalid
from lib_worker import jsonio


def encoded(value: Any, source: str) -> bytes:
    try:
        return jsonio.encode(value)
    except ValueError:
        raise invalid(f"{source}: NaN and Infinity are not JSON. Write a number, or text.") from None


def check_sendable(value: Any, source: str, most_bytes: int = limits.BODY_BYTES) -> None:
    if limits.deeper_than(value, limits.OUTPUT_NESTING):
        raise invalid(f"{source}: nested more than {limits.OUTPUT_NESTING} deep. Flatten it.")
    if len(encoded(value, source)) > most_bytes:
        raise invalid(f"{source}: over the limit of {most_bytes >> 10} KB. Put the data in a file, and give its name.")
