import itertools
import json
import signal
import subprocess
import sys

import pytest

from tests.workflow import trip


@pytest.fixture
def in_process_of_its_own():
    """Gives the exit code of a trip. Each is forked from one warm process, to spare it the imports."""
    command = [sys.executable, trip.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def run(folder, how, fault="", trace=""):
            if how == "back":
                trip.go(folder, "forward")
            print(json.dumps([str(folder), how, fault, str(trace)]), file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        yield run


@pytest.mark.parametrize("how", ["forward", "failing", "back"])
def test_killed_at_every_persistence_point_nothing_is_doubled_or_skipped(tmp_path, how, in_process_of_its_own):
    calm = tmp_path / "calm"
    assert in_process_of_its_own(calm, how, trace=tmp_path / "trace") == 0
    bag, expected = trip.go(calm, how), trip.effects(calm)
    assert len(expected) == (5 if how == "forward" else 11)
    points = (tmp_path / "trace").read_text().split()
    assert {"journal.append", "journal.synced", "workflow.main", "workflow.callback"} <= set(points)
    for point in sorted(set(points)):
        # Threads share commits, so the number of times that a point is passed varies from run to run.
        for count in itertools.count(1):
            folder = tmp_path / f"{point}-{count}"
            if (code := in_process_of_its_own(folder, how, f"{point}:{count}")) != -signal.SIGKILL:
                assert code == 0 and count > 1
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
