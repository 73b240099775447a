"""The procedures in docs/deploying.md."""

import json
import shutil
import subprocess

import psycopg
import pytest

from fob_orc.rules import Orchestrator
from tests.dask.rig import Cluster
from tests.orchestrator import rig
from tests.support import Site, need


def test_dask_over_tls_with_the_settings_in_dotenv(site, hidden, tmp_path):
    key, certificate = str(tmp_path / "dask.key"), str(tmp_path / "dask.pem")
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=dask", "-keyout", key, "-out", certificate
    subprocess.run([need("openssl"), *request], check=True, capture_output=True)
    settings = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate}
    for role in "SCHEDULER", "WORKER", "CLIENT":
        settings[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = certificate
        settings[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = key
    site.write(".env", "".join(f"{name}={value}\n" for name, value in settings.items()))
    site.steps("""
        @define_step(slug="where")
        def where(workpiece): workpiece.write_json("parent.json", os.getppid())
    """)
    site.line("where", executor="dask")
    site.drop("a.txt", "a")
    with Cluster(tmp_path / "cluster", hidden, settings, "tls") as cluster:
        cluster.start_scheduler()
        worker = cluster.start_worker()
        assert cluster.address.startswith("tls://")
        site.write(".orchestrator/worker.json", {"dask": cluster.address})
        site.run()
    assert site.read("L1/output/a/parent.json") == worker.pid


def test_a_project_restored_elsewhere_goes_on_where_it_was(site, tmp_path):
    site.steps("""
        @define_step(slug="first")
        def first(workpiece):
            if workpiece.id == "bad": raise Fail("bad")
            workpiece.log("first")

        @define_step(slug="second")
        def second(workpiece, ctx):
            if workpiece.id == "waits" and not ctx.signal: raise Wait()
    """)
    site.line("first", "second")
    for name in "bad", "good", "waits":
        site.drop(f"{name}.txt", name)
    site.run()
    records = json.loads(site.orc("work-records", "list", "--json").stdout)
    subprocess.run(["tar", "-czf", tmp_path / "backup.tar.gz", "-C", site.root, "."], check=True)
    shutil.rmtree(site.root)

    (root := tmp_path / "restored").mkdir()
    subprocess.run(["tar", "-xzpf", tmp_path / "backup.tar.gz", "-C", root], check=True)
    restored = Site(root)
    restored.audit()
    assert json.loads(restored.orc("work-records", "list", "--json").stdout) == records
    restored.drop("good-again.txt", "good")
    restored.fob("workpieces", "signal", "waits", "--data", "1")
    restored.run()
    assert (restored.bin("L1/output"), restored.bin("L1/failed")) == (["good", "waits"], ["bad"])
    assert [event["event"] for event in restored.events("L1/output/waits")].count("first") == 1
    restored.audit()


@pytest.fixture(params=["sqlite", "postgres"])
def backup(request, tmp_path):
    """A database, and a function that backs it up and returns the restored one."""
    if request.param == "sqlite":
        live, copy = tmp_path / "live.db", tmp_path / "copy.db"
        yield live, lambda: subprocess.run([need("sqlite3"), live, f".backup '{copy}'"], check=True) and copy
        return
    with rig.postgres("fsync=off") as new_database:
        with psycopg.connect(new_database(), autocommit=True) as connection:  # the rig's own are only schemas
            connection.execute("CREATE DATABASE live")
            connection.execute("CREATE DATABASE copy")
            live, copy = (f"postgresql://fob@/{name}?host={connection.info.host}" for name in ("live", "copy"))
        dump = tmp_path / "fob.dump"

        def restore():
            subprocess.run([need("pg_dump"), "--format=custom", f"--file={dump}", live], check=True)
            subprocess.run([need("pg_restore"), "--no-owner", f"--dbname={copy}", dump], check=True)
            return copy

        yield live, restore


def test_records_and_keys_survive_a_backup_of_a_running_server(site, backup, tmp_path):
    live, restore = backup
    with Orchestrator(live) as orchestrator:
        key = orchestrator.keys.create("root", "admin")
    site.env |= {"ORCHESTRATOR_API_KEY": key["api_key"], "ORCHESTRATOR_API_SECRET": key["api_secret"]}
    site.station("L0", {"slug": "lib-worker:intake_files", "config": {"source_dir": "inbox"}})
    server = rig.Server(live, tmp_path / "server.log")
    try:
        site.env["ORCHESTRATOR_URL"] = server.url
        site.orc("push")
        site.run()
        copy = restore()
        site.run()  # this record is not in the backup
        server.kill()
        server.database = copy
        server.start()
        site.run()
        with rig.client(server.url, key) as client:
            assert [record["status"] for record in client.records.list()["data"]] == ["completed"] * 2
    finally:
        server.kill()
