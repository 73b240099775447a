"""The short form of `make torture`, and that it can fail."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import REPO, lacking
from tests.torture.plant import Plant
from tests.torture.reading import Broken, Reader


def torture(tmp_path, *arguments):
    result = subprocess.run(
        [sys.executable, "-m", "tests.torture", *map(str, arguments)],
        cwd=REPO,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    if "Cannot use an image" in result.stderr:
        lacking(result.stderr)
    assert not list(tmp_path.glob("fob-torture-*"))
    return result.returncode, result.stdout + result.stderr


def test_the_guarantees_hold_through_kills_power_cuts_and_full_disks(tmp_path):
    code, said = torture(tmp_path, "--kills", 20, "--power-cuts", 6, "--full-disks", 2)
    assert code == 0, said
    assert all(f"{kind}: 5 daemon kills, 5 runner kills, 3 power cuts, 1 full" in said for kind in ("ext4", "xfs"))


def test_it_fails_when_the_sync_is_taken_out(tmp_path):
    code, said = torture(tmp_path, "--kills", 0, "--power-cuts", 40, "--without-sync")
    assert code == 1 and len(re.findall("BROKEN [124], ", said)) == 2, said


HARMS = {
    "1, nothing lost": lambda site: shutil.rmtree(site.path("LAST/output/0.plain")),
    "1, nothing lost or doubled": lambda site: shutil.copytree(site.path("LAST/output/0.plain"), site.archive / "x"),
    "2, nothing partial": lambda site: site.path("LAST/output/0.plain/SORT.stamp").write_text(""),
    "3, published once": lambda site: site.calls.write_text(site.calls.read_text() * 2),
    "4, receipts untouched": lambda site: site.path("LAST/done/0.plain/last.txt").write_text("LAST"),
    "5, nothing overwritten": lambda site: shutil.rmtree(site.path("SORT/done/0.plain")),
}


def test_its_reading_of_the_disk_notices_each_kind_of_harm(tmp_path):
    plant = Plant(tmp_path / "now/project", tmp_path / "now")
    plant.feed("plain")
    plant.run()
    shutil.copytree(tmp_path / "now", tmp_path / "sound")
    for guarantee, harm in HARMS.items():
        reader = Reader(plant)
        reader.after_recovery()
        harm(plant)
        with pytest.raises(Broken, match=guarantee):
            reader.after_recovery()
        shutil.rmtree(tmp_path / "now")
        shutil.copytree(tmp_path / "sound", tmp_path / "now")
