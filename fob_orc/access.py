"""Who may come in, and what each role may do. For the API and for pages alike."""

import threading
from collections import Counter
from collections.abc import Callable, Collection

from fob_orc import limits
from fob_orc.errors import Refused, forbidden
from fob_orc.rules.keys import secret_hash
from fob_orc.shapes import Identity, Role

ADMINS: tuple[Role, ...] = ("admin",)
OPERATORS: tuple[Role, ...] = (*ADMINS, "operator")
READERS: tuple[Role, ...] = (*OPERATORS, "viewer")
WORKERS: tuple[Role, ...] = (*ADMINS, "worker")
ANY_KEY: tuple[Role, ...] = (*READERS, "worker")


def require(identity: Identity, roles: Collection[str]) -> None:
    if identity["role"] not in roles:
        needed = " or ".join(roles)
        raise forbidden(f"The key {identity['name']!r} has the role {identity['role']}, and this needs {needed}.")


class Gate:
    """Checks keys, and turns away an address that keeps failing.

    Credentials that have worked before are still let in from there, so that one misconfigured client cannot lock
    out all the others behind a proxy.
    """

    def __init__(self, identify: Callable[[str, str], Identity | None], clock: Callable[[], float]) -> None:
        self._identify, self._clock = identify, clock
        self._lock = threading.Lock()
        self._minute_began = clock()
        self._failures: Counter[str] = Counter()
        self._proven: set[tuple[str, str]] = set()

    def admit(self, api_key: str | None, api_secret: str | None, address: str) -> Identity:
        """Raises Refused, with status 401 or 429."""
        if not api_key or not api_secret:
            raise Refused(401, "UNAUTHORIZED", "Send the headers api-key and api-secret. See `fob-orc keys create`.")
        credentials = api_key, secret_hash(api_secret)
        with self._lock:
            if not 0 <= self._clock() - self._minute_began < 60:
                self._minute_began, self._failures = self._clock(), Counter()
            if self._failures[address] >= limits.FAILED_LOGINS_PER_MINUTE and credentials not in self._proven:
                raise Refused(429, "TOO_MANY_LOGINS", "Too many failed logins from this address. Wait a minute.")
        identity = self._identify(api_key, api_secret)
        with self._lock:
            if identity:
                self._proven.add(credentials)
                return identity
            self._proven.discard(credentials)
            self._failures[address] += 1
        raise Refused(401, "UNAUTHORIZED", "The API key or secret is wrong, or the key has been revoked.")
