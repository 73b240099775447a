"""The npm package @finopsbricks/fob-orc, unchanged, against our server."""

import json
import os
import subprocess

import pytest

from tests.orchestrator import rig
from tests.orchestrator.conftest import only_sqlite
from tests.support import lacking, need, until

PACKAGE = "@finopsbricks/fob-orc@0.1.1"


@pytest.fixture
def js(site, url, admin_key, tmp_path):
    """Runs the client in the project, with a home of its own and one profile: our server, on loopback."""
    home = tmp_path / "home"
    options = ["--prefix", home, "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline", "--fetch-retries=0"]
    install = subprocess.run([need("npm"), "install", *options, PACKAGE], capture_output=True, text=True)
    if install.returncode:
        lacking(f"npm cannot install {PACKAGE}: {install.stderr[:300]}")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "FOB_ORC_CONFIG_DIR": site.env["FOB_ORC_CONFIG_DIR"]}

    def run(*words):
        command = [home / "node_modules/.bin/fob-orc", *words]
        result = subprocess.run(command, cwd=site.root, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout) if "--json" in words else result.stdout

    key = "--api-key", admin_key["api_key"], "--api-secret", admin_key["api_secret"]
    run("config", "profiles", "add", "ours", "--api-url", url, *key)
    assert url in run("config", "profiles", "current")  # before any request: its default is a hosted service
    return run


@only_sqlite
def test_the_javascript_client_works_unchanged(js, site, rules, url, admin_key):
    site.steps("""
        @define_step(slug="count")
        def count(ctx, config):
            ctx.attach_report("All counted")
            Path("sum.csv").write_text("1,2")
            ctx.attach_file("Sum", "sum.csv")
            return {"limit": config["limit"]}
    """)
    site.station("L1", {"slug": "count", "config": {"limit": 5}}, name="count", tags=["daily"])
    site.station("L0", "count", name="recount", dependencies=["L1"])
    assert js("status", "--json")["connected"]
    assert "2 created" in js("stations", "push", "--all")
    assert "2 stations pulled" in js("stations", "pull", "--all")
    assert "2 updated" in js("stations", "push", "--all")
    assert "No changes" in site.orc("push", "--profile", "ours").stdout  # its files and its profile are ours too

    assert "Cancelled" in js("work-records", "cancel", js("stations", "run", "L0", "--json")["work_record_id"])
    site.start(env=rig.environment(url, admin_key))
    site.write(".orchestrator/scenarios/stations/L1/high.json", {"limit": 7})
    id = js("stations", "run", "L1", "--scenario", "high", "--json")["work_record_id"]
    until(lambda: rules.records.get(id)["status"] == "completed")
    js("work-records", "edit", id, "--add-tag", "audited")
    shown = js("work-records", "show", id, "--all")
    assert all(text in shown for text in ("L1", "All counted", '"limit": 7', "Sum", "audited", "Activity (4)")), shown
    listed = js("work-records", "list", "--station", "L1", "--status", "completed")
    assert id in listed and "Total: 1 records" in listed
    [document] = rules.records.get(id, include=["supporting_docs"])["supporting_docs"]
    js("supporting-docs", "show", document["id"], "--save", "saved.csv")
    assert (site.root / "saved.csv").read_text() == "1,2"
    [session] = js("worker-sessions", "list", "--status", "active", "--json")
    assert id in js("worker-sessions", "show", session["id"], "--tasks")

    tag = js("tags", "create", "urgent", "--color", "#ff0000", "--json")
    js("tags", "edit", tag["id"], "--name", "today")
    js("stations", "edit", "L1", "--add-tag", "today", "--remove-tag", "daily")
    js("stations", "edit", "L1", "--short-code", "L2")
    shown = js("stations", "show", "L2", "--all")
    assert "today" in shown and id in shown
    js("tags", "delete", tag["id"])
    assert {one["name"]: one["usage"]["total"] for one in js("tags", "list", "--json")} == {"audited": 1, "daily": 0}
    js("stations", "archive", "L2")
    assert [one["dependencies"] for one in js("stations", "list", "--json")] == [["L2"]]
    js("stations", "unarchive", "L2")
    js("stations", "delete", "L0", "--cascade")
    assert "Total: 1" in js("stations", "list", "--line", "L")

    site.orc("config", "profiles", "add", "second", "--api-url", url, "--api-key", "k", "--api-secret", "0123")
    assert "second" in js("config", "profiles", "list")
