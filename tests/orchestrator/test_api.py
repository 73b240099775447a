import os
import re
import subprocess

import httpx
import pytest

from fob_orc import limits
from fob_orc.errors import Unavailable
from tests.orchestrator.conftest import only_postgres, only_sqlite
from tests.orchestrator.rig import client, hello, report, station
from tests.support import BIN


def credentials(key):
    return {"api-key": key["api_key"], "api-secret": key["api_secret"]}


def allowed(method, path):
    """The roles that the manual gives this route."""
    if path in ("/openapi.json", "/api/v1/whoami") or (method, path) == ("get", "/api/worker/poll"):
        return {"admin", "operator", "viewer", "worker"}
    if path.startswith("/api/worker/"):
        return {"admin", "worker"}
    if path.endswith(("/run", "/cancel")):
        return {"admin", "operator"}
    return {"admin", "operator", "viewer"} if method == "get" and "/keys" not in path else {"admin"}


def test_every_route_with_no_key_and_with_each_role(http, rules):
    keys = {role: credentials(rules.keys.create(role, role)) for role in ("admin", "operator", "viewer", "worker")}
    paths = http.get("/openapi.json").json()["paths"]
    http.headers = {"X-Location": "local"}
    assert http.get("/healthz").json() == {"status": "ok"}
    routes = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]
    assert len(routes) > 50
    for method, path in routes:
        address = re.sub("{.*?}", "nothing", path)
        assert http.request(method, address).json()["error"]["code"] == "UNAUTHORIZED", path
        statuses = {role: http.request(method, address, headers=keys[role]).status_code for role in keys}
        assert {role for role in keys if statuses[role] != 403} == allowed(method, path), (method, path)
        assert not {401, 500} & set(statuses.values())
    assert [http.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_a_worker_key_holds_for_its_own_location_until_revoked(http, rules):
    key = rules.keys.create("berlin", "worker", "berlin")

    def status(location):
        return http.get("/api/worker/definitions", headers=credentials(key) | {"X-Location": location}).status_code

    assert (status("berlin"), status("paris")) == (200, 403)
    with rules.database.read() as connection:
        assert key["api_secret"] not in str(connection.exec_driver_sql("SELECT * FROM api_keys").all())
    rules.keys.revoke("berlin")
    assert status("berlin") == 401


@only_sqlite
def test_failed_logins_are_limited_without_locking_out_a_working_key(http, clock):
    def attempt():
        return http.get("/api/v1/whoami", headers={"api-secret": "mistyped"}).status_code

    assert http.get("/api/v1/whoami").status_code == 200
    assert {attempt() for _ in range(limits.FAILED_LOGINS_PER_MINUTE)} == {401}
    assert (attempt(), http.get("/api/v1/whoami").status_code) == (429, 200)
    clock.now += 61
    assert attempt() == 401


def test_bad_input_gets_the_error_envelope(http, rules):
    rules.stations.create(station("L1"))
    too_large = b" " * (limits.BODY_BYTES + 1)
    for method, path, body, status in [
        ("POST", "stations", b"{", 400),
        ("POST", "stations", b"[]", 400),
        ("POST", "stations", b"\xff\xfe\xfd", 400),
        ("POST", "stations", b"[" * 100_000, 400),
        ("POST", "stations", too_large, 413),
        ("POST", "stations", iter([too_large]), 413),
        ("POST", "stations/L1/run", b'{"step_overrides": {"limit": 1e999}}', 400),
        ("POST", "stations/L1/run", b'{"step_overrides": {"limit": %b}}' % (b"[" * 70 + b"]" * 70), 400),
        ("PUT", "stations/L1", b'{"short_code": null}', 400),
        ("PUT", "stations/L1", b'{"tags": ["\\u0000"]}', 400),
        ("PUT", "stations/L1", b'{"schedule_timezone": "Europe"}', 400),
        ("PUT", "stations/L1/tags", b'{"tags": [""]}', 400),
        ("POST", "tags", b'{"name": "\\ud800"}', 400),
        ("POST", "keys", b'{"name": "ci/deploy", "role": "viewer"}', 400),
        ("GET", "stations/%00", None, 404),
        ("GET", "work-records?limit=501", None, 400),
        ("GET", "work-records?page=99999999999999999999", None, 400),
        ("GET", "work-records?status=done", None, 400),
        ("GET", "work-records?include=secrets", None, 400),
        ("GET", "nowhere", None, 404),
        ("PATCH", "stations", None, 405),
    ]:
        answer = http.request(method, f"/api/v1/{path}", content=body)
        assert (answer.status_code, set(answer.json()["error"])) == (status, {"code", "message"}), (path, answer.text)


@only_postgres  # the stricter of the two about values
def test_seeded_schemathesis_finds_no_server_error(http, rules, url, admin_key, tmp_path):
    rules.stations.create(station("L1", id="known"))
    rules.worker("local").open_session(hello("known"))
    rules.worker("local").report("project", "known", [report("known", "running")])
    (tmp_path / "openapi.json").write_bytes(http.get("/openapi.json").content)
    headers = [f"--header={name}: {value}" for name, value in (credentials(admin_key) | {"X-Location": "x"}).items()]
    examples = os.environ.get("FOB_FUZZ_EXAMPLES", "5")
    options = ["--checks=not_a_server_error", "--phases=fuzzing", "--seed=4", f"--max-examples={examples}"]
    command = [BIN / "schemathesis", "run", "openapi.json", "--url", url, "--exclude-tag=processes", *options, *headers]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_client_names_an_address_that_is_some_other_service():
    with client("http://127.0.0.1:1", {"api_key": "k", "api_secret": "s"}) as orc:
        orc._http.close()
        orc._http = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, json={"ok": 1})))
        with pytest.raises(Unavailable, match="Check the address"):
            orc.whoami()
