"""Losing a Dask worker or the scheduler loses no workpiece."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support import Site, intake, lacking, until

STEPS = """
    import hashlib
    from wording import shout

    @define_step(slug="read")
    def read(workpiece, config):
        workpiece.log("seen", sees_project=os.path.exists(config["project"]), parent=os.getppid())
        if workpiece.id == "d05" and os.path.exists(gate := config["gate"]):
            os.rename(gate, f"{gate}.taken")
            (workpiece.path / "half-done").touch()
            Path(f"{gate}.pid").write_text(str(os.getppid()))
            time.sleep(600)
        source = workpiece.path / "doc.txt"
        (workpiece.path / "pages/empty").mkdir(parents=True)
        (workpiece.path / "pages/é 1.txt").write_text(shout(source.read_text()))
        digest = hashlib.sha256(source.read_bytes()).hexdigest()
        source.unlink()
        return {"digest": digest}

    @define_step(slug="note")
    async def note(workpiece, config):
        workpiece.write_json("note.json", [config["digest"], workpiece.outputs["read"]])
"""
NAMES = [f"d{number:02}" for number in range(12)]


def fill(site, gate, **fields):
    site.steps(STEPS)
    site.write("src/wording.py", "def shout(text): return text.upper()")
    read = {"slug": "read", "config": {"project": str(site.root), "gate": str(gate)}}
    site.line(read, {"slug": "note", "config": {"digest": "{{read.digest}}"}}, **fields)
    site.station("L0", intake(save_as="doc.txt"), watch_enabled=fields.get("watch", False))
    for name in NAMES:
        site.drop(f"{name}.txt", f"text of {name}")


def contents(folder):
    """All but the pointers and logs, which hold times."""
    paths = [path for path in folder.rglob("*") if path.name not in ("pointer.json", "log.jsonl")]
    return {path.relative_to(folder): (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def hanging_at(gate):
    """The process id of the Dask worker whose step has taken the gate."""
    file = gate.with_suffix(".pid")
    return int(until(lambda: file.exists() and file.read_text(), 120))


def test_a_dask_worker_killed_midway_costs_one_retry(site, own_cluster, hidden, tmp_path):
    if not hidden:
        lacking("`unshare` cannot hide a folder from a process here")
    local = Site(tmp_path / "local")
    fill(local, gate := tmp_path / "gate")
    local.run()

    own_cluster.start_scheduler()
    workers = {worker.pid: worker for worker in (own_cluster.start_worker(), own_cluster.start_worker())}
    site.write(".orchestrator/worker.json", {"dask": own_cluster.address})
    fill(site, gate, executor="dask", concurrency=2)
    gate.touch()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(site.run, "--strict")
        workers[hanging_at(gate)].kill()
        run.result()

    assert site.bin("L1/output") == site.bin("L1/done") == NAMES
    for bin in "L1/output", "L1/done":
        assert contents(site.path(bin)) == contents(local.path(bin))
    events = [event for name in NAMES for event in site.events(f"L1/output/{name}") if event["station"] == "L1"]
    kinds = [event["event"] for event in events]
    assert (kinds.count("station_complete"), kinds.count("station_retry")) == (len(NAMES), 1)
    seen = [event for event in events if event["event"] == "seen"]
    assert {event["parent"] for event in seen} == workers.keys()
    assert not any(event["sees_project"] for event in seen)
    site.audit()


def test_an_unreachable_cluster_leaves_workpieces_in_input_and_says_so(site, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        site.write(".orchestrator/worker.json", {"dask": address})
        fill(site, tmp_path / "gate", executor="dask")
        site.steps("from lib_worker.remote import cluster\ncluster.PATIENCE = 0.5", "impatient")
        said = site.run(code=1).stderr
    assert f"L1: The Dask scheduler at {address} cannot be reached" in said and "wait in `input`" in said
    assert "Traceback" not in said
    assert (site.bin("L1/input"), site.bin("L1/doing"), site.bin("L1/failed")) == (NAMES, [], [])
    records = json.loads(site.orc("work-records", "list", "--json").stdout)
    assert address in json.dumps(records)


CONNECT = """
import sys, threading
from lib_worker.remote import cluster

cluster.PATIENCE = 0.1
for address in sys.argv[1:]:
    try:
        cluster.Cluster(address)
    except cluster.Unavailable as error:
        print(error)
print([thread.name for thread in threading.enumerate()].count("IO loop"))
"""


def test_a_connection_that_fails_says_so_and_leaves_no_thread():
    with socket.socket() as deaf, socket.create_server(("127.0.0.1", 0)) as frozen:
        deaf.bind(("127.0.0.1", 0))
        ways = ("tcp", deaf), ("tcp", frozen), ("tls", frozen)
        addresses = [f"{scheme}://127.0.0.1:{each.getsockname()[1]}" for scheme, each in ways]
        said = subprocess.run([sys.executable, "-c", CONNECT, *addresses], capture_output=True, text=True, timeout=60)
    refused, silent, without_certificates, loops = said.stdout.splitlines()
    assert "cannot be reached" in refused and "cannot be reached" in silent and "TLS in .env" in without_certificates
    assert loops == "1"


def test_the_daemon_goes_on_when_a_killed_scheduler_is_back(site, own_cluster, tmp_path):
    own_cluster.start_scheduler()
    first = own_cluster.start_worker()
    site.write(".orchestrator/worker.json", {"dask": own_cluster.address})
    fill(site, gate := tmp_path / "gate", executor="dask", watch=True)
    gate.touch()
    daemon = site.start()
    hanging_at(gate)
    own_cluster.scheduler.kill()
    daemon.wait_for("cannot be reached")
    first.kill()
    assert "d05" in site.bin("L1/input")

    own_cluster.start_scheduler(own_cluster.address.rpartition(":")[2])
    own_cluster.start_worker()
    until(lambda: site.bin("L1/output") == NAMES, 120)
    assert "station_retry" not in [event["event"] for event in site.events("L1/output/d05")]
    daemon.stop()
    site.audit()
