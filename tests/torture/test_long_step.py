import contextlib
import sqlite3
import subprocess
import sys

from tests.support import intake, until

# The daemon, in a world where a minute's silence, after which a worker is taken for dead, lasts four seconds.
HURRIED = """
from fob_orc import limits
limits.POLL_SECONDS, limits.SESSION_SECONDS = 0.2, 4
from fob_worker.cli import main
main()
"""
STEPS = """
@define_step(slug="upload")
def upload(workpiece):
    with open("calls", "a") as calls:
        print(workpiece.id, file=calls)
    while not Path("gate").exists():
        time.sleep(0.05)
"""


def test_a_step_with_no_time_out_outlasts_the_workers_session_while_other_stations_flow(site):
    def ask(query):
        with contextlib.closing(sqlite3.connect(site.root / "temp/orchestrator.db", timeout=30)) as database:
            return database.execute(query).fetchall()

    runs = "FROM work_records r JOIN stations s ON s.id = r.station_id WHERE s.short_code = 'L1'"
    site.steps(STEPS)
    site.station("L1", "upload", watch_enabled=True, timeout_seconds=None)
    site.station("M0", intake(), line="M", watch_enabled=True)
    site.write("temp/stations/L1/input/big/pointer.json", {})
    with subprocess.Popen([sys.executable, "-c", HURRIED, "start", "--port", "0"], cwd=site.root) as daemon:
        try:
            until((site.root / "calls").exists)
            until(lambda: ask(f"SELECT 1 {runs} AND r.started_at + 5 < (SELECT last_seen_at FROM worker_sessions)"))
            site.drop("meanwhile", "m")
            until(lambda: site.bin("M0/output"))
            assert ask(f"SELECT status {runs}") == [("running",)]
            site.write("gate", "")
            until(lambda: ask(f"SELECT status, done_count {runs}") == [("completed", 1)])
        finally:
            daemon.kill()
    assert (site.bin("L1/output"), (site.root / "calls").read_text()) == (["big"], "big\n")
