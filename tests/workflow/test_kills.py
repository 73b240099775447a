import itertools
import json
import os
import subprocess
import sys

import pytest

from tests.workflow import trip


def in_process_of_its_own(folder, how, **env):
    if how == "back":
        trip.go(folder, "forward")
    return subprocess.run([sys.executable, trip.__file__, folder, how], env=os.environ | env).returncode


@pytest.mark.parametrize("how", ["forward", "failing", "back"])
def test_killed_at_every_persistence_point_nothing_is_doubled_or_skipped(tmp_path, how):
    calm = tmp_path / "calm"
    assert in_process_of_its_own(calm, how, FOB_FAULT_TRACE=str(tmp_path / "trace")) == 0
    bag, expected = trip.go(calm, how), trip.effects(calm)
    assert len(expected) == (5 if how == "forward" else 11)
    points = (tmp_path / "trace").read_text().split()
    assert {"journal.append", "journal.synced", "workflow.main", "workflow.callback"} <= set(points)
    for point in sorted(set(points)):
        # Threads share commits, so the number of times that a point is passed varies from run to run.
        for count in itertools.count(1):
            folder = tmp_path / f"{point}-{count}"
            if in_process_of_its_own(folder, how, FOB_FAULT=f"{point}:{count}") == 0:
                assert count > 1
                break
            assert trip.go(folder, how) == bag, folder.name
            found = trip.effects(folder)
            mains = [effect for effect in found if effect[0] == "main"]
            assert len(mains) == len(set(mains)) and set(found) == set(expected), folder.name
            assert len(found) <= len(expected) + (point == "workflow.undo" or point == "journal.append"), folder.name
            assert len({tuple(line.split()[1:]) for line in (folder / "effects").read_text().splitlines()}) == len(
                mains
            )
            assert json.loads((folder / "results.json").read_text()) == bag["results"]
