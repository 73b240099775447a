"""`fob-worker start`, forked from a process that has done its imports, so that a restart takes a tenth of the time.

It differs from the installed command in two more ways: its runners' parent is forked too, and it stands still between
recovery and its first run until it is told to go, so that the disk can be read there.
"""

import contextlib
import gc
import importlib
import itertools
import logging
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback

import psutil

import fob_orc
import fob_worker
import lib_worker
from fob_worker import cli, runner_parent
from lib_worker import faults
from lib_worker.bins import disk
from lib_worker.definitions import Line, Station, WorkerSettings
from lib_worker.running.floor import Floor

PATIENCE = 60


def warm_up():
    for package in lib_worker, fob_orc, fob_worker:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith("lib_worker.remote") and not module.name.endswith("__main__"):
                with contextlib.suppress(ImportError):  # if the worker needs it, the worker will say so
                    importlib.import_module(module.name)
    importlib.import_module("sqlalchemy.dialects.sqlite")
    for model in Line, Station, WorkerSettings:
        model.model_rebuild(force=True)  # or each fork would build its validator
    gc.freeze()


class Fork:
    """As much of Popen as the worker uses."""

    def __init__(self, work, keep, output):
        self.returncode = None
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                for fd in 1, 2:
                    os.dup2(output, fd)
                edges = [2, *sorted(keep), 1 << 12]
                for low, high in itertools.pairwise(edges):
                    os.closerange(low + 1, high)
                for number in signal.SIGINT, signal.SIGTERM:
                    signal.signal(number, signal.SIG_DFL)
                work()
            except SystemExit as end:
                os._exit(end.code or 0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def poll(self, flags=os.WNOHANG):
        if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self):
        return self.poll(0)

    def kill(self, number=signal.SIGKILL):
        if self.poll() is None:
            os.kill(self.pid, number)


def _fork_the_runners_parent():
    popen = subprocess.Popen

    def start(command, **options):
        if runner_parent.__name__ not in command or threading.active_count() > 1:
            return popen(command, **options)

        def work():
            logging.getLogger().handlers.clear()
            runner_parent.main(*command[command.index(runner_parent.__name__) + 1 :])

        return Fork(work, options["pass_fds"], options["stderr"])

    subprocess.Popen = start


def _pause_after_recovery(line):
    open_floor = Floor.open

    def when_told(floor):
        line.send(b".")
        if not line.recv(1):
            os._exit(1)
        threading.Thread(target=lambda: line.recv(1) or os._exit(1), daemon=True).start()  # never outlive the torturer
        open_floor(floor)

    Floor.open = when_told


class Victim:
    def __init__(self, plant, fault="", *, syncing=True):
        """`fault` is a point at which it kills itself. Without `syncing`, staged work is published unsynced."""
        self._root = str(plant.root)
        self._line, theirs = socket.socketpair()
        self._line.settimeout(PATIENCE)

        def work():
            os.chdir(plant.root)
            os.environ.update(plant.env)
            faults.arm(fault, "")
            _fork_the_runners_parent()
            _pause_after_recovery(theirs)
            if not syncing:
                disk.sync_trees = lambda trees: None
            sys.argv = ["fob-worker", "start", "--port", "0"]
            cli.main()

        with theirs, plant.log.open("a") as log:
            self.process = Fork(work, [theirs.fileno()], log.fileno())

    def recovered(self):
        """False if it died first."""
        return bool(self._line.recv(1))

    def go(self):
        with contextlib.suppress(ConnectionError):
            self._line.send(b".")

    @property
    def alive(self):
        return self.process.poll() is None

    def runners(self):
        """Those at work if there are any, and otherwise all."""
        with contextlib.suppress(psutil.NoSuchProcess):
            found = [runner for parent in psutil.Process(self.process.pid).children() for runner in parent.children()]
            return [runner for runner in found if runner.status() != psutil.STATUS_SLEEPING] or found
        return []

    def end(self, number=signal.SIGKILL):
        """Signal the daemon alone. Returns the ids of any processes that outlive it."""
        self.process.kill(number)
        deadline = time.monotonic() + PATIENCE
        while self.alive and time.monotonic() < deadline:
            time.sleep(0.002)
        self.process.kill()
        self._line.close()
        while (left := self._in_the_project()) and time.monotonic() < deadline:
            time.sleep(0.005)
        return left

    def _in_the_project(self):
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if psutil.Process(pid).cwd().startswith(self._root):
                    found.append(pid)
        return found
