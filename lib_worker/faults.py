"""Named fault points, at which a test can have the worker killed.

`FOB_FAULT=commit.manifest:2` kills the worker the second time that one of its processes passes that point.
`FOB_FAULT_TRACE=FILE` appends the name of each point passed, so that a test can go through them all.
"""

import os
import signal

_target = _trace = ""
_left = 0
worker_pid: int | None = None
"""Set in a runner, where a fault must take the worker down too."""


def arm(fault: str, trace: str) -> None:
    global _target, _trace, _left
    _target, _, count = fault.partition(":")
    _trace, _left = trace, int(count or 1)


arm(os.environ.get("FOB_FAULT", ""), os.environ.get("FOB_FAULT_TRACE", ""))


def point(name: str) -> None:
    global _left
    if _trace:
        with open(_trace, "a") as trace:
            trace.write(name + "\n")
    if name == _target:
        _left -= 1
        if _left == 0:
            os.kill(worker_pid or os.getpid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
