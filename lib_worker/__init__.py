"""What step authors import."""

from importlib import import_module
from typing import TYPE_CHECKING

from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail, Wait

if TYPE_CHECKING:
    from lib_worker.context import Context
    from lib_worker.steps import define_step
    from lib_worker.workpiece import NewWorkpiece, Workpiece, Workpieces

__all__ = [
    "Context",
    "Dismiss",
    "Fail",
    "FobError",
    "NewWorkpiece",
    "Wait",
    "Workpiece",
    "Workpieces",
    "define_step",
]

# Loaded on first use, so that commands which only read the bins do not pay for pydantic.
_MODULES = {
    "Context": "context",
    "define_step": "steps",
    "NewWorkpiece": "workpiece",
    "Workpiece": "workpiece",
    "Workpieces": "workpiece",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'lib_worker' has no attribute {name!r}")
    return getattr(import_module(f"lib_worker.{_MODULES[name]}"), name)
