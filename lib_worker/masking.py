"""Keeping values that came from the environment out of logs, error files and records."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from lib_worker import templates

if TYPE_CHECKING:
    from lib_worker.definitions import Station

MASK = "***"
_SHORTEST = 4  # masking "1" or "eu" everywhere would garble the text, and give the value away
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSW|API_?KEY|PRIVATE|CREDENTIAL|_KEY$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


def templated_names(stations: Iterable["Station"]) -> frozenset[str]:
    """The names that any config takes from the environment."""
    return frozenset(
        reference[4:]
        for station in stations
        for step in station.steps
        for reference in templates.references(step.config)
        if reference.startswith("env.")
    )


def secrets_of(stations: Iterable["Station"], environment: Mapping[str, str]) -> list[str]:
    """What any config takes from the environment, and what is named like a secret there."""
    used = templated_names(stations)
    return [
        value for name, value in environment.items() if name in used or (_SECRET_NAME.search(name) and len(value) >= 8)
    ]


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = set()
        for secret in secrets:
            # Printed text is masked line by line, and a client may quote just a URL's password.
            for part in secret, *secret.splitlines(), *_URL_PASSWORD.findall(secret):
                if len(part) >= _SHORTEST:
                    data = part.encode(errors="surrogateescape")
                    spellings |= {part, repr(part)[1:-1], repr(data)[2:-1], json.dumps(part)[1:-1]}
                    spellings |= {quote(data), quote(data, safe=""), quote_plus(data), quote(data, "!$&'()*+,;=:@/?%")}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if spellings else None

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def value(self, value: Any) -> Any:
        """JSON with every text in it masked, and every number that an annotation has made of a secret."""
        if not self._pattern:
            return value
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if type(value) in (int, float) and self._pattern.fullmatch(str(value)):
            return MASK
        return self.text(value) if isinstance(value, str) else value


def but_approvers(masked: dict[str, Any], details: dict[str, Any]) -> dict[str, Any]:
    """A wait's masked details, with the real names of those who may approve, which are compared."""
    if isinstance(asked := details.get("approval"), dict) and "approvers" in asked and "approval" in masked:
        return masked | {"approval": masked["approval"] | {"approvers": asked["approvers"]}}
    return masked
