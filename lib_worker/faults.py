"""Named fault points, at which a test can have the worker killed.

`FOB_FAULT=commit.manifest:2` kills the worker the second time that one of its processes passes that point.
`FOB_FAULT_TRACE=FILE` appends the name of each point passed, so that a test can go through them all.
"""

import os
import signal

_TARGET, _, _count = os.environ.get("FOB_FAULT", "").partition(":")
_TRACE = os.environ.get("FOB_FAULT_TRACE")
_left = int(_count or 1)
worker_pid: int | None = None
"""Set in a runner, where a fault must take the worker down too."""


def point(name: str) -> None:
    global _left
    if _TRACE:
        with open(_TRACE, "a") as trace:
            trace.write(name + "\n")
    if name == _TARGET:
        _left -= 1
        if _left == 0:
            os.kill(worker_pid or os.getpid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
