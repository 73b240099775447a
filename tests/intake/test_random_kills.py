"""The worker is killed again and again while it takes documents in."""

import contextlib
import os
import random
import subprocess
import time

import pytest

from tests.intake.dovecot import letter
from tests.support import BIN, intake, until

KILLS = int(os.environ.get("FOB_INTAKE_KILLS", 3))
SEED = int(os.environ.get("FOB_INTAKE_SEED", 1))


def kill_at_random(site, deliver, staging):
    """Deliver more before each start, and kill soon after the station has begun to stage it."""
    chance = random.Random(SEED)

    def changed():
        with contextlib.suppress(FileNotFoundError), os.scandir(site.path(staging)) as entries:
            return any(entry.stat().st_mtime > began for entry in entries)

    killed = 0
    for number in range(KILLS):
        deliver(number)
        began = time.time()
        command = [BIN / "fob-worker", "lines", "run", "L"]
        with subprocess.Popen(command, cwd=site.root, env=os.environ | site.env, stdout=subprocess.DEVNULL) as worker:
            until(lambda: changed() or worker.poll() is not None)
            time.sleep(chance.uniform(0, 0.25) ** 2)
            worker.kill()
        killed += worker.returncode == -9
    assert killed
    site.run("--strict")
    site.audit()


def test_each_file_becomes_one_workpiece(site):
    site.station("L0", intake())
    sent = []

    def deliver(batch):
        for number in range(80):
            sent.append(f"{batch}-{number}")
            site.drop(f"scan {sent[-1]}.pdf", sent[-1])

    kill_at_random(site, deliver, "L0/.staging")
    assert sorted(path.read_text() for path in site.path("L0/output").glob("*/*.pdf")) == sorted(sent)
    assert (os.listdir(site.root / "inbox"), site.path("L0/duplicates").exists()) == ([], False)


@pytest.mark.parametrize("id_column", [None, "id"])
def test_each_row_becomes_one_workpiece(site, id_column):
    site.line({"slug": "lib-worker:split_rows", "config": {"id_column": id_column}})
    sent = []

    def deliver(batch):
        for part in range(4):
            sent.extend(new := [f"R{batch}-{part}-{number}" for number in range(20)])
            site.drop(f"{batch}-{part}.csv", "id,n\n" + "".join(f"{id},1\n" for id in (sent if id_column else new)))

    kill_at_random(site, deliver, "L1/doing")
    assert sorted(site.read(f"L1/output/{name}/row.json")["id"] for name in site.bin("L1/output")) == sorted(sent)


@pytest.mark.parametrize("move_to", [None, "Done"])
def test_each_message_becomes_one_workpiece(site, account, move_to):
    site.station("L0", account.step(move_to=move_to))
    sent = []

    def deliver(batch):
        sent.extend(new := [letter(f"{batch}-{n}", ("a.pdf", b"%PDF"), message_id=n % 2 == 0) for n in range(25)])
        account.deliver(*new)

    kill_at_random(site, deliver, "L0/.staging")
    assert sorted(path.read_bytes() for path in site.path("L0/output").glob("*/message.eml")) == sorted(sent)
    assert account.count("SEEN", folder=move_to or "INBOX") == len(sent)
