"""`allow`: hold a process to the hosts that its script lists. This catches mistakes; it is no sandbox."""

import contextlib
import ipaddress
import re
import socket
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

_ENTRY = re.compile(r"net:(?:([\w.-]+)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int | None


class HostNotAllowed(PermissionError):
    """A script tried to reach a host that its `allow` does not list."""


def _spelling(host: str | bytes) -> str:
    name = host if isinstance(host, str) else host.decode(errors="replace")
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(name))
    with contextlib.suppress(UnicodeError):
        name = name.encode("idna").decode()
    return name.lower().removesuffix(".")


def parse(entry: str) -> Address:
    if not (match := _ENTRY.fullmatch(entry)):
        raise ValueError(f"{entry!r} is not net:HOST or net:HOST:PORT. Name one host, as in net:example.com")
    return Address(_spelling(match[1] or match[2]), int(match[3]) if match[3] else None)


class Guard:
    def __init__(self, allow: Collection[Address]) -> None:
        self._allow = allow
        self._resolved: set[Address] = set()

    def check(self, host: str | bytes, port: int | None = None) -> None:
        """Refuse a host that is not listed by this name. With no port, any listed port will do."""
        name = _spelling(host)
        if not any(name == each.host and (port is None or each.port in (None, port)) for each in self._allow):
            target = name if port is None else f"{name}, port {port}"
            raise HostNotAllowed(f"this script is not allowed to reach {target}. Add net:{name} to its job's allow")

    def install(self) -> None:
        """Guard this process, for the rest of its life."""
        getaddrinfo, gethostbyname, gethostbyname_ex = socket.getaddrinfo, socket.gethostbyname, socket.gethostbyname_ex

        # Libraries connect to the number that a name gave them, and a second look-up may give another.
        def find_all(host: Any, *args: Any, **options: Any) -> Any:
            found = getaddrinfo(host, *args, **options)
            self._learn(host, [str(each[4][0]) for each in found])
            return found

        def find_one(host: str) -> str:
            self._learn(host, [number := gethostbyname(host)])
            return number

        def find_with_aliases(host: str) -> Any:
            self._learn(host, (found := gethostbyname_ex(host))[2])
            return found

        vars(socket).update(getaddrinfo=find_all, gethostbyname=find_one, gethostbyname_ex=find_with_aliases)
        sys.addaudithook(self._audit)

    def _learn(self, host: str | bytes | None, numbers: list[str]) -> None:
        for each in self._allow:
            if host and each.host == _spelling(host):
                self._resolved.update(Address(_spelling(number), each.port) for number in numbers)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not event.startswith("socket."):
            return
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            # smtplib looks up this machine's own name, only to introduce itself.
            if args[0] and args[0] != socket.gethostname():
                self.check(args[0])
        elif event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
            connection, address = args
            if address and connection.family in (socket.AF_INET, socket.AF_INET6):
                host, port = _spelling(address[0]), address[1]
                if self._resolved.isdisjoint([(host, None), (host, port)]):
                    self.check(host, port)
