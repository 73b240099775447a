"""Every rename, copy and sync of the bins. Paths are plain strings here: this is the hot path."""

import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterable, Iterator

from lib_worker.errors import FobError

StrPath = str | os.PathLike[str]

SMALL_FILE = 1 << 16
_SYNCFS_FROM = 8  # folders; below it, fsync spares us waiting for other programs' writes
_LITTLE_ROOM = 4 << 20  # bytes; a writer that fails and cleans up leaves the disk a little less than full
_KEPT_FROM_ROOT = 4096  # blocks that ext4 counts as free, and gives to nobody
_READ_AHEAD_FILES = 16
_FICLONE = 0x40049409
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_libc = ctypes.CDLL(None, use_errno=True)


def is_full(error: BaseException | None) -> bool:
    """Whether a full disk or quota lies behind this error."""
    for _ in range(10):
        if error is None:
            break
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        if getattr(error, "sqlite_errorname", None) == "SQLITE_FULL":
            return True
        error = error.__cause__ or error.__context__
    return False


def no_room() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_nearly_full(folder: StrPath) -> bool:
    with contextlib.suppress(OSError):
        status = os.statvfs(folder)
        blocks = status.f_bavail if os.geteuid() else max(status.f_bavail, status.f_bfree - _KEPT_FROM_ROOT)
        little = min(_LITTLE_ROOM // status.f_frsize, status.f_blocks // 16)
        return blocks < little or (status.f_files > 0 and status.f_favail < 16)
    return False


def read(path: StrPath) -> bytes:
    """A file's bytes, never through a symbolic link, and without hanging on a named pipe."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.read(fd, SMALL_FILE)
        if len(data) < SMALL_FILE:
            return data
        with open(fd, "rb", closefd=False) as rest:
            return data + rest.read()
    finally:
        os.close(fd)


def read_ahead(folder: str) -> None:
    """Have the kernel fetch the start of a folder's first files, without waiting for it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, _READ_AHEAD_FILES):
                if entry.is_file(follow_symlinks=False):
                    fd = os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                    try:
                        os.posix_fadvise(fd, 0, SMALL_FILE, os.POSIX_FADV_WILLNEED)
                    finally:
                        os.close(fd)


def write_all(fd: int, data: bytes) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


def _write(path: StrPath, data: bytes, flags: int, mode: int = 0o666, synced: bool = False) -> None:
    fd = os.open(path, flags | os.O_NOFOLLOW, mode)
    try:
        write_all(fd, data)
        if synced:
            sync_fd(fd)
    finally:
        os.close(fd)


def write(path: StrPath, data: bytes) -> None:
    _write(path, data, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def write_new(path: StrPath, data: bytes) -> None:
    _write(path, data, _NEW)


def append(path: StrPath, data: bytes) -> None:
    _write(path, data, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def write_durably(path: StrPath, data: bytes, mode: int = 0o666) -> None:
    """Replace a file so that a crash leaves either the old content or the new."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.draft")
    _write(draft, data, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode, synced=True)
    os.replace(draft, path)
    sync(folder or ".")


def make_folder(path: StrPath) -> None:
    """Make a folder and its parents, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(os.path.abspath(path))
        make_folder(parent)
        os.makedirs(path, exist_ok=True)
        sync(path)
        sync(parent)


def make_by_rename(scratch: str, folder: str) -> bool:
    """Make `folder`, durably. Returns whether a rename reaches it from `scratch`, which only trying can tell."""
    os.mkdir(scratch)
    try:
        os.rename(scratch, folder)
    except OSError as error:
        os.rmdir(scratch)
        if error.errno != errno.EXDEV:
            raise
        make_folder(folder)
        return False
    sync(os.path.dirname(folder))
    return True


def copy_file(source: StrPath, target: StrPath) -> None:
    """Copy to a new file: a reflink where the filesystem has them, never a hard link."""
    reader = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(reader)
        if not stat.S_ISREG(status.st_mode):
            raise FobError(f"{os.path.basename(source)} is not a plain file.")
        writer = os.open(target, _NEW, status.st_mode & 0o777 | 0o600)
        try:
            if status.st_size < SMALL_FILE:
                write_all(writer, os.read(reader, SMALL_FILE))
            elif not _reflink(reader, writer):
                shutil.copyfile(source, target)
        finally:
            os.close(writer)
    finally:
        os.close(reader)


def _reflink(reader: int, writer: int) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(writer, _FICLONE, reader)
            return True
    return False


def copy_entries(entries: Iterable[os.DirEntry[str]], target: str) -> None:
    """Copy files and folders into the folder `target`."""
    for entry in entries:
        if entry.is_file(follow_symlinks=False):
            copy_file(entry.path, f"{target}/{entry.name}")
        else:
            check_plain(entry)
            copy_folder(entry.path, f"{target}/{entry.name}")


def _is_plain(entry: os.DirEntry[str]) -> bool:
    return entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)


def check_plain(entry: os.DirEntry[str]) -> None:
    if not _is_plain(entry):
        kind = "a symbolic link" if entry.is_symlink() else "not a plain file"
        raise FobError(f"{entry.name} is {kind}. A workpiece holds only files and folders; replace or remove it.")


def copy_folder(source: StrPath, target: StrPath) -> None:
    os.mkdir(target)
    copy_entries(list(os.scandir(source)), os.fspath(target))


def rename(source: StrPath, target: StrPath) -> None:
    """Rename, replacing a file that is there. For fob's own files and for staging."""
    os.rename(source, target)


def place(source: str, target: str) -> str:
    """Rename without overwriting: on a clash `X` becomes `X~2`. Returns the path that was used."""
    while True:
        free = free_name(target)
        try:
            os.rename(source, free)
            return free
        except OSError as error:
            # A folder cannot replace a file or a folder that holds anything, so a late rival is safe too.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise


def free_name(path: str) -> str:
    """`path`, or else a `path~N` that does not exist."""
    if not exists(path):
        return path
    folder, name = os.path.split(path)
    path = os.path.join(folder, os.fsdecode(os.fsencode(name)[:240]))
    taken, free = 1, 2
    # Doubling, then halving: years of files called scan.pdf must not cost a look at each.
    while exists(f"{path}~{free}"):
        taken, free = free, free * 2
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if exists(f"{path}~{middle}") else (taken, middle)
    return f"{path}~{free}"


def exists(path: StrPath) -> bool:
    return os.access(path, os.F_OK, follow_symlinks=False)


def inode(path: StrPath) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def remove(path: StrPath) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        try:
            shutil.rmtree(path)
        except PermissionError:  # a step left a read-only folder
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)


def discard(folder: str, scratch: str) -> None:
    """Delete a folder durably and all at once, by way of a path that recovery clears."""
    os.rename(folder, scratch)
    sync(os.path.dirname(folder))
    remove(scratch)


def sync_fd(fd: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    else:
        os.fsync(fd)


def sync(path: StrPath) -> None:
    """Put one file, or one folder's list of names, on stable storage. One that has gone needs none."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        sync_fd(fd)
    finally:
        os.close(fd)


def walk(folder: StrPath) -> Iterator[os.DirEntry[str]]:
    """Everything below a folder, without following links."""
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path)


def sync_trees(trees: Collection[str]) -> None:
    """Put folders, all that is in them and their own names on stable storage."""
    if sys.platform == "linux" and len(trees) >= _SYNCFS_FROM:
        _sync_filesystems({os.path.dirname(tree) for tree in trees})
        return
    paths = {os.path.dirname(tree) for tree in trees}
    for tree in filter(os.path.isdir, trees):
        paths.add(tree)
        paths.update(entry.path for entry in walk(tree) if _is_plain(entry))
    sync_all(paths)


def sync_all(paths: Collection[str]) -> None:
    if sys.platform == "linux" and len(paths) > 16 * _SYNCFS_FROM:
        _sync_filesystems(paths)
    else:
        for path in paths:
            sync(path)


def _sync_filesystems(folders: Iterable[str]) -> None:
    devices = {}
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            devices[os.stat(folder).st_dev] = folder
    for folder in devices.values():
        fd = os.open(folder, os.O_RDONLY)
        try:
            if _libc.syncfs(fd):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
        finally:
            os.close(fd)
