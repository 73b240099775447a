"""A workflow on its own, in a folder."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lib_worker.bins import disk
from lib_worker.errors import FobError
from lib_worker.workflow import callbacks
from lib_worker.workflow.course import Course
from lib_worker.workflow.errors import Broken
from lib_worker.workflow.history import JOURNAL
from lib_worker.workflow.stage import Setting
from lib_worker.workflow.workflows import Workflow


@contextlib.contextmanager
def opened(
    workflow: Workflow,
    folder: str | os.PathLike[str],
    resolve: str | None,
    result: Any,
    clock: Callable[[], float],
    starting: bool = True,
) -> Iterator[Course]:
    """The folder's workflow, for this caller alone: a second one waits its turn."""
    path, name = Path(folder).absolute(), type(workflow).__name__
    if not starting and not (path / JOURNAL).exists():
        raise FobError(f"No workflow has run in {folder}, so there is nothing to roll back.")
    try:
        argument = callbacks.stored(f"The argument of {name}", workflow.argument)
    except ValueError as error:
        raise Broken(str(error)) from None
    disk.make_folder(path)
    lock = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        course = Course(workflow, Setting(path, clock))
        if not course.has_begun:
            course.begin(os.urandom(16).hex(), argument)
            course.stage.journal.commit()  # its key is random, and callbacks can read it
        elif argument not in ({}, course.history.root.argument):
            raise FobError(f"{folder} holds a workflow that was started with another argument. Use a new folder.")
        workflow.argument = callbacks.stored("the argument", course.history.root.argument)
        if resolve is not None:
            course.resolve(os.urandom(8).hex(), resolve, result)
        yield course
    finally:
        os.close(lock)


def run(course: Course, retry: bool, sleep: Callable[[float], None]) -> Any:
    if retry or course.history.rollback_asked:
        course.retry()
    course.stage.waits.hurry()
    return course.sit_out(course.advance, sleep)
