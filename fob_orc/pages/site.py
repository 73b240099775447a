"""The dashboard as an ASGI application: each request passes the guards, and then goes to one plain function."""

import base64
import contextlib
import hmac
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from fob_orc.access import OPERATORS, READERS, require
from fob_orc.errors import Refused, Unavailable, forbidden, not_found
from fob_orc.pages import guards, wording
from fob_orc.pages.logins import Keyring, Login, Logins
from fob_orc.rules.keys import secret_hash
from fob_orc.shapes import Identity
from lib_worker.errors import FobError

if TYPE_CHECKING:
    from fob_orc.client import Client
    from fob_orc.rules import Orchestrator

log = logging.getLogger("fob.dashboard")
_FORM_BYTES = 1 << 20
_TITLES = {403: "Not allowed", 404: "Not found", 503: "The orchestrator is away"}


class Tab(NamedTuple):
    path: str
    label: str
    badge: int = 0


class Visit:
    """One request. `visit["name"]` is a value from its path, its query or its form, and empty if there is none."""

    login: Login

    def __init__(self, site: "Site", request: Request, body: bytes) -> None:
        self.site, self.request = site, request
        self.refreshing = request.method == "GET" and request.headers.get("hx-trigger") == "live"
        query = request.scope["query_string"].decode("latin-1")
        self.here = request.scope["raw_path"].decode("latin-1") + (f"?{query}" if query else "")
        # A file's name need not be UTF-8.
        pairs = parse_qsl(f"{query}&{body.decode('latin-1')}", keep_blank_values=True, errors="surrogateescape")
        self.values: dict[str, str] = dict(pairs) | request.path_params

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    @property
    def identity(self) -> Identity:
        return self.login.identity

    @property
    def orchestrator(self) -> "Orchestrator | Client":
        return self.login.orchestrator

    @property
    def page(self) -> int:
        return max(int(self["page"][:7]), 1) if self["page"].isdecimal() else 1

    def with_page(self, page: int) -> str:
        return wording.url(self.request.url.path, **(self.values | {"page": str(page)}))

    @property
    def address(self) -> str:
        return self.request.client.host if self.request.client else ""

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        login: Login | None = getattr(self, "login", None)
        values |= {"visit": self, "login": login, "may_act": login and login.identity["role"] in OPERATORS}
        if login:
            values["tabs"] = self.site.tabs(self)
            if not self.refreshing:
                values["news"], login.news = login.news, []
        return HTMLResponse(self.site.templates.get_template(template).render(values), status)

    def tell(self, text: str, tone: str = "good") -> None:
        """On the next page."""
        self.login.news = [*self.login.news[-20:], (tone, text)]

    def go(self, path: str = "") -> Response:
        """By default, back to the page of the form."""
        return RedirectResponse(guards.local_path(path or self["back"]), 303)


View = Callable[[Visit], Response]


class Site:
    def __init__(self, keyring: Keyring, host: str, port: int, environment: Mapping[str, str], name: str = "") -> None:
        self.keyring, self.name = keyring, name
        self.logins, self._programs = Logins(), Logins()
        self.cookie = f"fob-{port}"  # a browser shares its cookies between all the ports of a host
        self.tabs: Callable[[Visit], Sequence[Tab]] = lambda visit: ()
        self.link: tuple[str, Callable[[], Login]] | None = None
        """A token that logs in without a key, and the login that it gives."""
        self.loaders = [jinja2.PackageLoader("fob_orc.pages")]
        self.templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader(self.loaders),
            autoescape=True,
            auto_reload=False,
            finalize=wording.shown,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.filters.update(wording.FILTERS)
        self.templates.globals.update(url=wording.url, site=self)
        self._proxied = guards.named_hosts(environment)
        self._hosts = {host.lower(), *self._proxied}
        self._budget = guards.PollingBudget()
        self._routes: list[Route | Mount] = [Mount("/static", StaticFiles(packages=[("fob_orc.pages", "static")]))]

    def page(self, path: str, view: View) -> None:
        self.route("GET", path, view, READERS)

    def action(self, path: str, view: View) -> None:
        self.route("POST", path, view, OPERATORS)

    def route(self, method: str, path: str, view: View, roles: Collection[str] | None) -> None:
        """With None for `roles`, it needs no login."""

        async def endpoint(request: Request) -> Response:
            body = b""
            try:
                async for chunk in request.stream():
                    if len(body := body + chunk) > _FORM_BYTES:
                        return Response("The form is over the limit of 1 MB.", 413, guards.HEADERS, "text/plain")
            except ClientDisconnect:
                return Response(status_code=400)
            response = await run_in_threadpool(self._answer, Visit(self, request, body), view, roles)
            for name, value in guards.HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        self._routes.append(Route(path, endpoint, methods=[method]))

    def application(self) -> Starlette:
        """Call it once every page has been added."""
        self.page("/{rest:path}", _nowhere)
        return Starlette(routes=self._routes)

    def _answer(self, visit: Visit, view: View, roles: Collection[str] | None) -> Response:
        if not visit.refreshing:
            return self._guarded(visit, view, roles)
        if not self._budget.allows(time.monotonic()):
            return Response(status_code=204)
        began = time.thread_time()
        response = self._guarded(visit, view, roles)
        if hasattr(visit, "login"):  # or a stranger could use up the budget
            self._budget.spend(time.thread_time() - began, time.monotonic())
        return response

    def _guarded(self, visit: Visit, view: View, roles: Collection[str] | None) -> Response:
        request = visit.request
        acting = request.method == "POST"
        try:
            guards.check_host(request.headers.get("host", ""), self._hosts)
        except Refused as refusal:
            return Response(str(refusal), refusal.status, media_type="text/plain")
        try:
            if acting:
                guards.check_origin(request.headers, self._proxied)
            if roles is None:
                return view(visit)
            if not (login := self.logins.find(request.cookies.get(self.cookie, ""))):
                return _to_login(visit)
            visit.login = login
            require(login.identity, roles)
            if acting and not same(visit["csrf"], login.csrf):
                raise forbidden("This form is from an earlier login, so nothing was done. Reload the page.")
            try:
                return view(visit)
            except (FobError, OSError) as error:
                if not acting or getattr(error, "status", None) == 403:
                    raise
                visit.tell(str(error), "bad")
                return visit.go()
        except (FobError, OSError) as error:
            status = 503 if isinstance(error, Unavailable) else getattr(error, "status", 400)
            message = str(error)
            if status == 503:  # the cause may name a database's host and user
                log.log(logging.DEBUG if visit.refreshing else logging.WARNING, "%s", error)
                message = "It cannot be reached just now. Watched lines keep flowing, and their records arrive later."
            return visit.show("problem.html", status, title=_TITLES.get(status, "That did not work"), message=message)
        except Exception:
            log.exception("A fault in fob ended a page.", extra={"event": "fault"})
            return visit.show("problem.html", 500, title="A fault in fob", message="The log has the details.")

    def check_reader(self, visit: Visit) -> None:
        """For programs, which send a key with each request: as HTTP Basic, or in the API's two headers."""
        headers = visit.request.headers
        if self.logins.find(visit.request.cookies.get(self.cookie, "")):
            return
        key, secret = headers.get("api-key", ""), headers.get("api-secret", "")
        if (given := headers.get("authorization", "")).lower().startswith("basic "):
            with contextlib.suppress(ValueError):
                key, _, secret = base64.b64decode(given[6:]).decode().partition(":")
        # Remembered, so that metrics still come while a remote orchestrator is away.
        digest = secret_hash(ascii((key, secret)))
        if not (login := self._programs.find(digest)):
            self._programs.begin(login := self.keyring.admit(key, secret, visit.address), digest)
        require(login.identity, READERS)


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _to_login(visit: Visit) -> Response:
    if "hx-request" in visit.request.headers:
        return Response(status_code=401, headers={"HX-Refresh": "true"})
    wanted = visit["back"] if visit.request.method == "POST" else visit.here
    return visit.go(wording.url("/login", back=wanted != "/" and wanted))


def _nowhere(visit: Visit) -> Response:
    raise not_found("There is no page at this address.")
