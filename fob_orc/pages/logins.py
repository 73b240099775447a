"""Who is logged in. Logins live in memory, so a cookie holds no key, and a restart ends them all."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from fob_orc import limits
from fob_orc.access import Gate
from fob_orc.errors import Refused, Unavailable
from fob_orc.profiles import Remote
from fob_orc.shapes import Identity

if TYPE_CHECKING:
    from fob_orc.client import Client
    from fob_orc.rules import Orchestrator

LIFETIME = 12 * 3600
_MOST_FOR_ONE_NAME = 50
_RECHECK_EVERY = 5.0
_UNCHECKED_AT_MOST = 900.0  # the floor stays usable through a short outage of a remote orchestrator


@dataclass(eq=False)
class Login:
    identity: Identity
    orchestrator: "Orchestrator | Client"
    in_force: Callable[[], bool] = lambda: True
    close: Callable[[], None] = lambda: None
    csrf: str = field(default_factory=secrets.token_urlsafe)
    began: float = field(default_factory=time.time)
    news: list[tuple[str, str]] = field(default_factory=list)
    """What the next page tells of the last action: a tone and a text."""


class Keyring(Protocol):
    def admit(self, api_key: str, api_secret: str, address: str) -> Login:
        """Raises Refused, or Unavailable."""


class LocalKeys:
    """The keys of an orchestrator in this process."""

    def __init__(self, orchestrator: "Orchestrator", gate: Gate) -> None:
        self._orchestrator, self._gate = orchestrator, gate

    def admit(self, api_key: str, api_secret: str, address: str) -> Login:
        identity = self._gate.admit(api_key, api_secret, address)
        return Login(identity, self._orchestrator, lambda: bool(self._orchestrator.keys.in_force(api_key)))


class RemoteKeys:
    """The keys of an orchestrator elsewhere. Each visitor calls it with their own, and so has their own role."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._gate = Gate(self._identify, time.time)

    def _client(self, api_key: str, api_secret: str) -> "Client":
        from fob_orc.client import Client

        return Client(Remote(self._url, api_key, api_secret))

    def _identify(self, api_key: str, api_secret: str) -> Identity | None:
        if not all(text.isascii() and text.isprintable() for text in (api_key, api_secret)):
            return None
        with self._client(api_key, api_secret) as client:
            return _whose(client)

    def admit(self, api_key: str, api_secret: str, address: str) -> Login:
        identity, client = self._gate.admit(api_key, api_secret, address), self._client(api_key, api_secret)
        asked = proven = time.time()

        def in_force() -> bool:
            nonlocal asked, proven
            if time.time() - asked > _RECHECK_EVERY or time.time() - proven > _UNCHECKED_AT_MOST:
                try:
                    if not _whose(client):
                        return False
                    asked = proven = time.time()
                except Unavailable:
                    if time.time() - proven > _UNCHECKED_AT_MOST:
                        raise
                    asked = time.time() + limits.POLL_SECONDS
            return True

        return Login(identity, client, in_force, client.close)


def _whose(client: "Client") -> Identity | None:
    try:
        return client.whoami()
    except Refused:
        return None


class Logins:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, Login] = {}

    def begin(self, login: Login, cookie: str = "") -> str:
        """Returns the cookie's value, by default a random one."""
        cookie = cookie or secrets.token_urlsafe()
        with self._lock:
            self._open[cookie] = login
            own = [key for key, other in self._open.items() if other.identity == login.identity]
            expired = [key for key, other in self._open.items() if time.time() - other.began > LIFETIME]
        for key in *own[:-_MOST_FOR_ONE_NAME], *expired:
            self.end(key)
        return cookie

    def find(self, cookie: str) -> Login | None:
        login = self._open.get(cookie)
        if not login or (time.time() - login.began <= LIFETIME and login.in_force()):
            return login
        self.end(cookie)
        return None

    def end(self, cookie: str) -> None:
        with self._lock:
            login = self._open.pop(cookie, None)
        if login:
            login.close()
