"""What keeps other sites out of the dashboard, and open tabs from slowing the work."""

import ipaddress
import re
import threading
from collections.abc import Collection, Mapping

from fob_orc.errors import Refused, forbidden

HOSTS_VARIABLE = "FOB_DASHBOARD_HOSTS"
_ADD_IT = f"add that name to {HOSTS_VARIABLE}, and restart"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_POLLING_SHARE = 0.015
_POLLING_BURST = 0.5  # seconds of CPU


def _host(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    return found[1] or found[2] if found else ""


def named_hosts(environment: Mapping[str, str]) -> set[str]:
    """The names that people use for this dashboard, written bare or as addresses."""
    names = environment.get(HOSTS_VARIABLE, "").replace(",", " ").split()
    return {_host(name.rpartition("://")[2].rstrip("/")) for name in names} - {""}


def check_host(authority: str, known: Collection[str]) -> None:
    """A stranger's site can point its own name at this machine, but cannot be an IP address of it."""
    if (host := _host(authority)) != "localhost" and host not in known:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            message = f"This dashboard does not answer to the name {host[:80]!r}. If it should, {_ADD_IT}."
            raise Refused(400, "FOREIGN_HOST", message) from None


def check_origin(headers: Mapping[str, str], proxied: Collection[str]) -> None:
    """A proxy may have changed the Host header, so the names in `proxied` are our own too."""
    origin = headers.get("origin", headers["host"]).rpartition("://")[2]
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise forbidden("This request came from another site, so nothing was done.")
    if origin != headers["host"] and (host := _host(origin)) not in proxied:
        raise forbidden(f"This request came from {host[:80]!r}, so nothing was done. If that is your proxy, {_ADD_IT}.")


def local_path(text: str) -> str:
    """Where to go next, if that is on this site."""
    return text if re.fullmatch(r"/(?![/\\])[!-~]*", text) else "/"


class PollingBudget:
    """However many tabs are open, their refreshing gets only a small share of one core."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paid_off_at = 0.0

    def allows(self, now: float) -> bool:
        return (self._paid_off_at - now) * _POLLING_SHARE < _POLLING_BURST

    def spend(self, seconds: float, now: float) -> None:
        with self._lock:
            self._paid_off_at = max(self._paid_off_at, now) + seconds / _POLLING_SHARE
