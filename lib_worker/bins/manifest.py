"""The manifest: everything that one commit changes, written down before any of it is done."""

import json
import os
import zlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from lib_worker import faults
from lib_worker.bins import disk, ledger, pointer
from lib_worker.errors import FobError
from lib_worker.reports import RunReport

Outcome = Literal["done", "failed", "waiting", "dismissed", "other"]
Signature = tuple[int, int, int, int]
Move = tuple[str, str, bool]
"""Source, target, and whether the target is a file of fob's own to replace. Otherwise nothing is overwritten."""
Change = tuple[Sequence[Move], Sequence[tuple[str, str, int]], Sequence[tuple[str, Signature]]]
"""An entry's moves, inputs and sources."""


def signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Entry(NamedTuple):
    """One all-or-nothing change. No move's source may be the target of a later one, or replaying it would undo it."""

    outcome: Outcome
    moves: Sequence[Move]
    staged: Sequence[str] = ()
    """Folders to put on stable storage first."""
    inputs: Sequence[tuple[str, str, int]] = ()
    """The folder, uid and inode of each workpiece that it consumes."""
    lines: Sequence[ledger.Line] = ()
    sources: Sequence[tuple[str, Signature]] = ()
    """Inbox files to remove, if they are still what was taken."""
    discard: Sequence[str] = ()
    """Scratch to delete afterwards."""
    needs: str | None = None
    """A folder on a disk that might not be mounted at recovery, when its moves would look as if already made."""
    note: str = ""
    """For the worker's log."""
    hold_until: float | None = None
    """The end of a station-wide wait."""


class Manifest(NamedTuple):
    root: str
    """Where the project's bins were, so that a project that has been moved can still be recovered."""
    entries: list[Change]
    appends: list[tuple[str, int, str]]
    tallies: list[RunReport]
    needs: list[str]

    @classmethod
    def of(cls, root: str, entries: Sequence[Entry], tallies: list[RunReport]) -> "Manifest":
        changes, lines = [], dict[str, list[bytes]]()
        for entry in entries:
            changes.append((entry.moves, entry.inputs, entry.sources))
            for path, _, data in entry.lines:
                lines.setdefault(path, []).append(data)
        appends = []
        for path, added in lines.items():
            disk.make_folder(os.path.dirname(path))
            appends.append((path, os.path.getsize(path) if disk.exists(path) else 0, b"".join(added).decode()))
        return cls(root, changes, appends, tallies, list({entry.needs for entry in entries if entry.needs}))

    def absent_inputs(self) -> dict[tuple[str, int], str]:
        """By uid and inode, the inputs that are not in their places although their entries are unfinished."""
        return {
            (uid, inode): folder
            for moves, inputs, _ in self.entries
            if not _finished(moves)
            for folder, uid, inode in inputs
            if disk.inode(folder) != inode
        }

    def sends(self, old: str, new: str) -> bool:
        """Whether it moves `old` to the bin of `new` itself."""
        moves = (move for moves, _, _ in self.entries for move in moves)
        return any(source == old and os.path.dirname(target) == os.path.dirname(new) for source, target, _ in moves)

    def following(self, old: str, new: str) -> "Manifest":
        """With an input that has been moved taken from where it is now."""
        return self._replace(entries=[_following(entry, old, new) for entry in self.entries])

    def apply(self, moved: list[tuple[str, str]], *, again: bool) -> set[str]:
        """Carry it out, adding each rename to `moved`. Returns what must now be synced.

        `again` says that some of it may be done already, and that a newcomer may have taken a name since.
        """
        for folder in self.needs:
            if not os.path.isdir(folder):
                raise FobError(f"A commit was archiving by way of {folder}, which is not there. Mount its disk again.")
        changed: set[str] = set()
        for path, offset, text in self.appends:
            faults.point("apply.append")
            ledger.append_at(path, offset, text.encode())
            changed.update((path, os.path.dirname(path)))
        for moves, inputs, sources in self.entries:
            strangers = _strangers(moves, inputs) if again else ()
            for number, (source, target, replace) in enumerate(moves):
                if not (strangers and f"{source}/".startswith(strangers)):
                    faults.point("apply.move")
                    if placed := _move(source, target, replace):
                        moved.append((source, placed))
                    elif not again and not number:
                        break  # moved away by hand in the last instant: it must not be published as well
                changed.update((source.rpartition("/")[0], target.rpartition("/")[0]))
            else:
                for path, taken in sources:
                    faults.point("apply.remove_source")
                    _remove_source(path, taken, spent_source(moves[0][0]), again)
                    changed.add(path.rpartition("/")[0])
        return changed


def _following(entry: Change, old: str, new: str) -> Change:
    moves, inputs, sources = entry
    if not any(folder == old for folder, _, _ in inputs):
        return entry
    # Targets outside the folder stay: `retry --from` may be putting a new copy where the old one was.
    moves = [
        (_rebased(source, old, new), target if target == old else _rebased(target, old, new), replace)
        for source, target, replace in moves
    ]
    return moves, [(_rebased(folder, old, new), uid, inode) for folder, uid, inode in inputs], sources


def _finished(moves: Sequence[Move]) -> bool:
    return not (moves and disk.exists(moves[-1][0]))


def _strangers(moves: Sequence[Move], inputs: Sequence[tuple[str, str, int]]) -> tuple[str, ...]:
    """The inputs' places that now hold something else: a newcomer, or the published copy, sent back for more work."""
    # The inode alone cannot tell, since a project that was restored from a backup has new ones throughout.
    finished = _finished(moves)
    return tuple(
        f"{folder}/"
        for folder, uid, inode in inputs
        if pointer.identify(folder)["uid"] != uid or (finished and disk.inode(folder) != inode)
    )


def _move(source: str, target: str, replace: bool) -> str | None:
    try:
        if not replace:
            return disk.place(source, target)
        disk.rename(source, target)
        return target
    except FileNotFoundError:
        if not disk.exists(source):
            return None
    disk.make_folder(os.path.dirname(target))
    return disk.place(source, target)


def spent_source(staged: str) -> str:
    """Where an inbox file lies between the commit of the folder that was staged from it, and the sweep."""
    return f"{staged}.source"


def _remove_source(path: str, taken: Signature, spent: str, again: bool) -> None:
    """Renamed aside before the last look: between a look and an unlink, a scanner could put a new file there."""
    hidden = f"{path.rpartition('/')[0]}/.fob-taken-{taken[0]}"
    aside = next(filter(disk.exists, (spent, hidden)), None) if again else None
    try:
        if not aside:
            if signature(os.lstat(path)) != tuple(taken):
                return
            try:
                disk.rename(path, aside := spent)
            except OSError:  # the inbox is on another disk
                disk.rename(path, aside := hidden)
        faults.point("apply.source_aside")
        if signature(os.lstat(aside))[:3] == tuple(taken[:3]):
            if aside == hidden:
                os.unlink(aside)
            return
    except OSError:
        return  # an inbox that has gone or turned read-only must not stop the line; its files are known by their hashes
    # This must not fail in silence, since staging is swept. Whoever emptied a sub-folder may have removed it too.
    disk.make_folder(os.path.dirname(path))
    stem, extension = os.path.splitext(path)
    disk.rename(aside, f"{stem}~{pointer.new_uid()[:6]}{extension}" if disk.exists(path) else path)


class ManifestFile:
    """Holds one manifest, as a checksum and JSON on its first line; an empty first line means none.

    It is written over and never shortened, which is quicker than a file per commit and needs no room on a full disk.
    """

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        disk.sync(os.path.dirname(path))

    def write(self, manifest: Manifest) -> None:
        data = json.dumps(manifest).encode()
        os.lseek(self._fd, 0, os.SEEK_SET)
        disk.write_all(self._fd, b"%08x %b\n" % (zlib.crc32(data), data))
        faults.point("commit.manifest_written")
        disk.sync_fd(self._fd)

    def read(self, root: str) -> Manifest | None:
        """The manifest that a crash left. A torn one was never begun on, and counts as none."""
        disk.sync_fd(self._fd)  # a killed worker may not have, and a power cut must not take back what we act on
        with open(self._fd, "rb", closefd=False) as file:
            file.seek(0)
            checksum, _, data = file.readline().rstrip(b"\n").partition(b" ")
        if checksum != b"%08x" % zlib.crc32(data):
            return None
        fields = json.loads(data)
        return Manifest(*_rebased(fields, fields[0], root))

    def drop(self) -> None:
        os.pwrite(self._fd, b"\n", 0)
        disk.sync_fd(self._fd)

    def close(self) -> None:
        os.close(self._fd)


def _rebased(value: Any, old: str, new: str) -> Any:
    if isinstance(value, list):
        return [_rebased(item, old, new) for item in value]
    return new + value[len(old) :] if isinstance(value, str) and f"{value}/".startswith(f"{old}/") else value
