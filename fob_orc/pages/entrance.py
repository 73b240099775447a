"""Logging in and out."""

from starlette.responses import Response

from fob_orc.access import READERS, require
from fob_orc.errors import Refused
from fob_orc.pages.logins import LIFETIME, Login
from fob_orc.pages.site import Site, Visit, same


def add_to(site: Site) -> None:
    site.route("GET", "/login", form, None)
    site.route("POST", "/login", with_key, None)
    site.route("POST", "/logout", leave, READERS)


def form(visit: Visit) -> Response:
    if not visit["token"]:
        return visit.show("login.html")
    if visit.site.link and same(visit["token"], visit.site.link[0]):
        return _enter(visit, visit.site.link[1]())
    return visit.show("login.html", 401, problem="This link is out of date. A worker prints a new one at each start.")


def with_key(visit: Visit) -> Response:
    key, secret = visit["api_key"].strip(), visit["api_secret"].strip()
    if not (key and secret and (key + secret).isprintable()):
        return visit.show("login.html", 401, problem="Give both the key and its secret.")
    try:
        login = visit.site.keyring.admit(key, secret, visit.address)
        try:
            require(login.identity, READERS)
        except Refused:
            login.close()
            raise
    except Refused as refusal:
        return visit.show("login.html", refusal.status, problem=str(refusal))
    return _enter(visit, login)


def _enter(visit: Visit, login: Login) -> Response:
    site, request, response = visit.site, visit.request, visit.go()
    site.logins.end(request.cookies.get(site.cookie, ""))
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(site.cookie, site.logins.begin(login), LIFETIME, httponly=True, secure=secure)
    return response


def leave(visit: Visit) -> Response:
    visit.site.logins.end(visit.request.cookies[visit.site.cookie])
    response = visit.go("/login")
    response.delete_cookie(visit.site.cookie)
    return response
