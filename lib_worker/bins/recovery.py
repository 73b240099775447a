"""Taking over a project's bins: the lock, the format, and whatever a crash left half done."""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

from lib_worker import faults
from lib_worker.bins import census, disk, names, pointer
from lib_worker.bins.commit import finish
from lib_worker.bins.listing import visible
from lib_worker.bins.manifest import Manifest, ManifestFile
from lib_worker.bins.passage import Passage
from lib_worker.errors import FobError, check_format
from lib_worker.layout import DISMISSED, Bin
from lib_worker.project import Project
from lib_worker.reports import Reporter

log = logging.getLogger("fob.bins")

FORMAT = 1
"""Of everything under temp/stations: bins, ledgers, checkpoints and the manifest."""
RUNNERS_LOCK = "runners.lock"


class WorkerRunning(FobError):
    """Another worker holds the project."""


class WorkerLock:
    """One worker per project. The kernel lets go of it however the worker ends."""

    def __init__(self, project: Project) -> None:
        disk.make_folder(project.worker_dir)
        path = project.worker_dir / "worker.lock"
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            if not _try_lock(self._fd):
                pid = path.read_text().strip()
                raise WorkerRunning(
                    f"Another worker (pid {pid}) is running in {project.root}. Stop it, or wait for it."
                )
            os.pwrite(self._fd, b"%-10d\n" % os.getpid(), 0)
            _keep_out_of_git(project.temp)
            _outlast_runners(project.worker_dir / RUNNERS_LOCK)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        os.close(self._fd)


def _keep_out_of_git(temp: Path) -> None:
    """Or `git add .` would commit the documents."""
    if not disk.exists(temp / ".gitignore"):
        with contextlib.suppress(OSError):  # a full disk must not stop a start
            disk.write_durably(temp / ".gitignore", b"*\n")


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _outlast_runners(path: Path) -> None:
    """A killed worker's runners take a moment to follow it, and until then they may still write."""
    with path.open("a") as file:
        deadline = time.monotonic() + 20
        while not _try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise FobError(f"A process that a step started is still alive. Find it with `fuser {path}`; end it.")
            time.sleep(0.01)


def check_bins_format(project: Project) -> bool:
    """Refuse bins that a newer fob wrote. Returns whether they carry a format at all."""
    path = project.stations_dir / ".ledger" / "format"
    if not path.exists():
        return False
    text = path.read_text().strip()
    check_format(project.stations_dir, int(text) if text.isdecimal() else text, FORMAT)
    return True


def commit_unfinished(project: Project) -> bool:
    """Whether a commit is under way, or was when the worker was killed."""
    if not check_bins_format(project) or not (path := project.stations_dir / ".ledger" / "manifest").exists():
        return False
    with path.open("rb") as file:
        return file.read(1) not in (b"", b"\n")


def finish_commits(floor: object) -> None:
    """The operation with nothing to do: whoever performs it has recovered the bins already."""


def recover(project: Project, reporter: Reporter) -> ManifestFile:
    """Finish the commit that was under way, then discard staged work that has no checkpoint."""
    bookkeeping = project.stations_dir / ".ledger"
    if not check_bins_format(project):
        disk.make_folder(bookkeeping)
        disk.write_durably(bookkeeping / "format", b"%d\n" % FORMAT)
    file = ManifestFile(f"{bookkeeping}/manifest")
    if manifest := file.read(str(project.temp.parent)):
        faults.point("recovery.manifest")
        manifest = _after_moves_by_hand(project, manifest)
        finish(manifest, manifest.apply([], again=True), file, reporter)
    for station in list(os.scandir(project.stations_dir)):
        if station.is_dir() and not station.name.startswith("."):
            _clear_staged(station.path)
    faults.point("recovery.finished")
    return file


def _after_moves_by_hand(project: Project, manifest: Manifest) -> Manifest:
    """A committed input that was then moved to another bin is taken from there, or it would be in two places.

    One that is in no bin is published all the same: it may have become a receipt, which someone has deleted.
    """
    absent = manifest.absent_inputs()
    inodes = {inode for _, inode in absent}
    for station in visible(project.stations_dir) if absent else ():
        for name in "input", "output", "failed", DISMISSED:
            for found in census.scan(project, Bin(station, name)):
                if (inode := disk.inode(found.folder)) is None or inode not in inodes:
                    continue
                old = absent.get((pointer.identify(found.folder)["uid"], inode))
                if old and not manifest.sends(old, found.folder):
                    message = "%s was moved there after its commit had begun. The commit takes it along."
                    log.warning(message, found, extra={"event": "move_overtaken", "station": station})
                    manifest = manifest.following(old, found.folder)
    return manifest


def _clear_staged(station_folder: str) -> None:
    doing = f"{station_folder}/doing"
    for name in os.listdir(doing) if os.path.isdir(doing) else ():
        faults.point("recovery.put_back")
        passage = Passage(station_folder, name, None)
        if name.startswith(".") or _is_a_copy(passage):
            passage.put_back()
        else:
            disk.make_folder(f"{station_folder}/{names.KEPT}")
            kept = disk.place(passage.work, f"{station_folder}/{names.KEPT}/stray-{names.safe_id(name)}")
            message = "doing/%s is not a copy of anything in input. It is now %s; move it to input if it is wanted."
            log.warning(message, name, kept, extra={"event": "stray_kept", "station": passage.station})
    disk.remove(f"{station_folder}/{names.STAGING}")


def _is_a_copy(passage: Passage) -> bool:
    """Whether deleting what is in `doing` loses nothing. Someone may have moved the only copy there."""
    if not passage.present():
        return False
    try:
        return bool(pointer.read_pointer(passage.work)[0]["uid"] == passage.pointer["uid"])
    except pointer.Damaged:
        return True  # half made
