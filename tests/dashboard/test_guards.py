"""Logins, roles, and what other sites and odd requests can get out of the dashboard."""

import re
import socket
from types import SimpleNamespace

import pytest

from fob_orc.pages import attachments, guards, wording
from fob_orc.rules import Orchestrator
from fob_worker.pages import serving
from tests.dashboard.office import address_of, hand_in, link_of, make_keys, payables
from tests.support import Site

PAGES = "/", "/approvals", "/failures", "/workpieces", "/stations", "/records", "/workers"


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("office"))
    payables(site, approvers=["payer"])
    site.write(".env", "FOB_DASHBOARD_HOSTS=https://Floor.example/\n")
    try:
        daemon = site.start()
        database = site.root / "temp/orchestrator.db"
        keys = make_keys(database, payer="operator", clerk="operator", leaver="viewer", machine="worker")
        yield SimpleNamespace(site=site, link=link_of(daemon), address=address_of(daemon), keys=keys, database=database)
        assert "Traceback" not in daemon.output
    finally:
        site.close()


def test_nothing_is_shown_without_a_login(office, visitor):
    stranger = visitor(office.address)
    for path in *PAGES, "/workpiece/file?id=a&uid=b", "/documents/x/file", "/nowhere":
        assert stranger.get(path).url.path == "/login"
    assert stranger.post("/pause").url.path == "/login"
    assert stranger.get("/metrics").status_code == 401
    assert stranger.get("/login?token=guess").status_code == 401
    assert stranger.post("/login", data=office.keys["clerk"] | {"api_secret": "wrong"}).status_code == 401
    assert stranger.post("/login", data=office.keys["machine"]).status_code == 403
    assert not stranger.cookies


def test_a_login_ends_with_logging_out_and_with_its_key(office, visitor):
    clerk = visitor(office.address, office.keys["clerk"])
    cookies = dict(clerk.cookies)
    assert [clerk.get(path).url.path for path in PAGES] == list(PAGES)
    clerk.submit("/logout")
    clerk.cookies.update(cookies)
    assert clerk.get("/").url.path == "/login"

    leaver = visitor(office.address, office.keys["leaver"])
    with Orchestrator(office.database) as orchestrator:
        orchestrator.keys.revoke("leaver")
    assert leaver.get("/").url.path == "/login"


def test_a_form_from_another_site_does_nothing(office, visitor):
    owner = visitor(office.link)
    assert owner.post("/pause").status_code == owner.post("/pause", data={"csrf": "é"}).status_code == 403
    for name, value in ("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site"):
        owner.headers[name] = value
        assert owner.submit("/pause").status_code == 403
        assert owner.post("/login", data=office.keys["clerk"]).status_code == 403
        del owner.headers[name]
    assert owner.get("/pause").status_code == 404
    assert "Paused" not in owner.get("/").text
    owner.headers["origin"] = "https://floor.example"
    assert owner.submit("/resume").status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example", 400),
        ("127.0.0.1.example", 400),
        ("localhost:1", 200),
        ("[::1]", 200),
        ("floor.example", 200),
    ],
)
def test_only_known_host_names_are_answered(office, visitor, host, status):
    assert visitor(office.address).get("/login", headers={"host": host}).status_code == status


def test_a_login_leads_only_to_this_site(office, visitor):
    for back in "//other.example", "/\\other.example", "https://other.example", "/\t/other.example":
        answer = visitor(office.address).post(
            "/login", data=office.keys["clerk"] | {"back": back}, follow_redirects=False
        )
        assert answer.headers["location"] == "/"
        assert "HttpOnly" in answer.headers["set-cookie"]


def test_only_a_workpieces_own_files_are_sent(office, visitor):
    site, owner = office.site, visitor(office.link)
    hand_in(site, "FILES", "L1/output")
    site.path("L1/output/FILES/link").symlink_to(site.root / ".env")
    site.path("L1/output/FILES/folder").symlink_to(site.root)
    site.path("L1/output/FILES/caf\udce9.txt").write_text("not UTF-8 in name")
    page = owner.find("/workpieces?q=files", r"/workpiece\?")
    file = page.replace("/workpiece", "/workpiece/file")
    assert owner.get(f"{file}&file=caf%E9.txt").text == "not UTF-8 in name"
    assert "not UTF-8 in name" in owner.get(f"{page}&file=caf%E9.txt").text
    for name in "link", "folder/.env", "../../../../../.env", f"{site.root}/.env", "%00", "":
        assert owner.get(f"{file}&file={name}").status_code == 404


def test_odd_values_get_a_message(office, visitor):
    owner = visitor(office.link)
    for odd in "..", "%00", "%FF", "9" * 5000, "-1", "%C2%B2":
        query = "&".join(f"{name}={odd}" for name in ("id", "uid", "name", "q", "page", "at", "latest", "cause"))
        for path in *PAGES, "/workpiece", "/approvals/review", f"/records/x{odd}", f"/documents/x{odd}":
            assert owner.get(f"{path}?{query}").status_code < 500
        for path in "/workpieces?bin", "/records?station", "/records?tag", "/stations?line":
            assert owner.get(f"{path}={odd}").status_code < 500
        for action in "/workpiece/retry", "/failures/retry", "/approvals/approve", "/pause":
            assert 'notice bad" role="status' in owner.submit(f"{action}?{query}&station={odd}").text
    assert owner.post("/login", content=b"x" * (2 << 20)).status_code == 413


def test_approvers_cannot_be_got_round(office, visitor):
    hand_in(office.site, "LARGE", "L2/input", total=5000)
    payer, clerk = (visitor(office.address, office.keys[name]) for name in ("payer", "clerk"))
    approve = payer.find(payer.find("/approvals", "/approvals/review"), "/approvals/approve")
    assert clerk.submit(approve).status_code == clerk.submit(approve.replace("approve", "reject")).status_code == 403
    assert "Only a failed workpiece" in clerk.submit(approve.replace("/approvals/approve", "/workpiece/dismiss")).text
    assert "nothing was done" in payer.submit(re.sub("uid=[^&]+", "uid=namesake", approve)).text
    assert "nothing was done" in payer.submit(re.sub("since=[^&]+", "since=earlier", approve)).text
    assert "signal" not in office.site.read("L2/input/LARGE/.progress/wait.json")


def test_a_taken_default_port_gives_way_and_a_chosen_one_is_an_error(site, monkeypatch):
    payables(site)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(serving, "DEFAULT_PORT", port)
        with serving.listen("127.0.0.1", None) as listener:
            assert listener.getsockname()[1] != port
        assert f"Cannot listen on 127.0.0.1:{port}" in site.fob("start", "--port", port, code=1).stderr


def test_any_number_of_tabs_get_a_small_share_of_a_core():
    budget, spent = guards.PollingBudget(), 0
    for tick in range(60_000):
        if budget.allows(now := tick / 100):
            budget.spend(0.01, now)
            spent += 0.01
    assert 0.01 < spent / 600 < 0.02


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("Müller €".encode("utf-16"), "Müller €"),
        ("Müller €".encode("utf-8-sig"), "Müller €"),
        ("Müller €".encode("cp1252"), "Müller €"),
        (b'{"a":1}', '{\n  "a": 1\n}'),
        (b'{"total": 1, "total": 120.50}', '{"total": 1, "total": 120.50}'),
    ],
)
def test_a_preview_shows_what_the_file_says(data, text):
    assert attachments.preview("a.json", data, len(data)).text == text


def test_advice_for_the_terminal_is_left_out():
    assert wording.without_commands("L1 is paused. `fob-worker stations resume L1` lets it run.") == "L1 is paused."
    assert wording.without_commands("They wait for its next run: `fob-worker stations run L1`.").endswith("next run.")
