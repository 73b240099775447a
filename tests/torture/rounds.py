"""One round: a fresh project, a series of faults with the guarantees checked after each, and a run to the end."""

import contextlib
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.torture.plant import KINDS, Plant
from tests.torture.reading import Broken, Reader, require, struck
from tests.torture.victim import PATIENCE, Victim
from tests.torture.volume import DROP_JOURNAL, KEEP_JOURNAL, Volume

DAEMON, RUNNER, CUT, FULL = "daemon kills", "runner kills", "power cuts", "full disks"
RECOVERING = "faults during recovery"
NO_IMAGE = "none"
# A kill at a random time would seldom land in these narrow places.
_POINTS = (
    *("commit.staged", "commit.manifest_written", "commit.manifest", "commit.applied", "commit.synced"),
    *("commit.reported", "apply.append", "apply.move", "apply.move", "apply.source_aside", "conveyor.move"),
    *("stage.copying", "checkpoint.synced", "journal.append", "archive.copied", "recovery.put_back"),
)
_IN_FLIGHT = 14  # workpieces
_CALL = 55  # bytes, roughly, that a step adds to the list of calls


class Round(NamedTuple):
    seed: str
    filesystem: str
    faults: list[str]
    syncing: bool = True

    def run(self):
        """What was done, by count. If a guarantee breaks, the project is kept and the message says where."""
        folder = Path(tempfile.mkdtemp(prefix="fob-torture-")).resolve()
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, folder)
            volume = None if self.filesystem == NO_IMAGE else stack.enter_context(Volume(folder, self.filesystem))
            plant = Plant((volume.path if volume else folder) / "project", folder)
            torturer = _Torturer(self, plant, volume)
            try:
                with contextlib.closing(torturer):
                    return torturer.run()
            except Broken as broken:
                kept = Path(tempfile.mkdtemp(prefix="fob-broken-"))
                shutil.copy(plant.log, kept)
                shutil.copytree(plant.root, kept / "project", ignore=shutil.ignore_patterns("*.sock"))
                raise Broken(
                    f"{broken}\nRound {self.seed}, on {self.filesystem}, after: {', '.join(torturer.story[-4:])}. "
                    f"The project and the daemon's log are in {kept}."
                ) from None


class _Torturer:
    def __init__(self, round, plant, volume):
        self._round = round
        self._plant = plant
        self._volume = volume
        self._chance = random.Random(round.seed)
        self._reader = Reader(plant)
        self._kinds = self._chance.sample(KINDS, len(KINDS))
        self._victim = None
        self._counts = Counter()
        self.story = []

    def run(self):
        for fault in self._round.faults:
            if not self._victim:
                self._start(aimed=fault in (DAEMON, CUT) and self._chance.random() < 0.5)
            self._feed()
            self._let_it_work()
            self.story.append(fault)
            {DAEMON: self._kill, RUNNER: self._kill_runner, CUT: self._cut, FULL: self._fill}[fault]()
            self._counts[fault] += 1
        self._finish()
        return self._counts + Counter(documents=len(self._plant.fed))

    def close(self):
        if self._victim:
            self._victim.end()

    def _start(self, aimed=False):
        point = f"{self._chance.choice(_POINTS)}:{self._chance.choice((1, 1, 2, 3, 5))}" if aimed else ""
        self.story.append(f"start {point}".strip())
        self._victim = Victim(self._plant, point, syncing=self._round.syncing)
        if not self._victim.recovered():
            self._counts[RECOVERING] += 1
            return
        self._reader.worker_is_locked()
        for folder in self._reader.after_recovery():
            if struck(folder):
                self._retry_by_hand(folder)
        self._victim.go()

    def _retry_by_hand(self, folder):
        # A name of its own, since `input` may hold another `scan`.
        os.rename(folder.path, self._plant.path(f"{folder.station}/input/{folder.token}~{len(self.story)}"))

    def _feed(self):
        for _ in range(min(_IN_FLIGHT - len(self._reader.unfinished()), 6)):
            self._plant.feed(self._kinds[len(self._plant.fed) % len(KINDS)], clash=self._chance.random() < 0.3)

    def _let_it_work(self):
        """Until some more steps have been called, so that a slow machine does as much between faults as a fast one."""
        enough = self._plant.calls.stat().st_size + _CALL * self._chance.randrange(14)
        deadline = time.monotonic() + 0.6
        while self._victim.alive and self._plant.calls.stat().st_size < enough and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(self._chance.uniform(0, 0.01))

    def _end(self, number=signal.SIGKILL):
        victim, self._victim = self._victim, None
        left = victim.end(number)
        require(not left, "6, no runner outlives the worker", f"processes {left} did")
        return victim.process.returncode

    def _kill(self):
        require(self._end() == -signal.SIGKILL, "the worker survives", "it ended by itself")
        self._reader.after_fault()

    def _kill_runner(self):
        """The daemon goes on. The disk is read when it next stands still."""
        deadline = time.monotonic() + PATIENCE
        while self._victim.alive and time.monotonic() < deadline:
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                runner = self._chance.choice(self._victim.runners())
                parent = runner.parent()
                # Seldom their parent, which the daemon takes seconds to replace.
                whole_crew = self._chance.random() < 0.04 and parent and parent.ppid() == self._victim.process.pid
                return (parent if whole_crew else runner).kill()
            time.sleep(0.02)
        raise Broken("the worker survives: it has ended, or starts no runner")

    def _cut(self):
        self._volume.cut_power(self._chance.choice((KEEP_JOURNAL, KEEP_JOURNAL, DROP_JOURNAL)))
        self._end()
        self._volume.power_on()
        self._reader.after_fault()

    def _fill(self):
        self._volume.fill(self._chance.choice((0, 0, 50_000, 400_000)))
        time.sleep(self._chance.uniform(0.1, 0.3))
        if self._chance.random() < 0.5:
            self._kill()
            self._volume.make_room()
        else:
            self._volume.make_room()
            self._let_it_work()
            self._kill()

    def _finish(self):
        if self._victim:
            self._kill()
        self._start()
        deadline, still = time.monotonic() + PATIENCE, 0
        while still < 3:  # one look can miss a workpiece that is on the move
            unfinished = self._reader.unfinished()
            still = 0 if unfinished or any(self._plant.path("").glob("*/doing/*")) else still + 1
            require(time.monotonic() < deadline and self._victim.alive, "work goes on", f"stuck: {unfinished}")
            time.sleep(0.05)
        require(self._end(signal.SIGTERM) == 0, "a clean stop", "the worker did not exit with 0")
        self._reader.at_the_end()
        audit = self._plant.fob("lines", "audit", "L", code=None)
        require(audit.returncode == 0, "the audit agrees", audit.stdout + audit.stderr)
