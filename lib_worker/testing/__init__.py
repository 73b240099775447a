"""Testing steps and lines. pytest loads this package in every project, so it imports the rest only when asked."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lib_worker.testing.workshop import Result, StepResult, Workshop

__all__ = ["Result", "StepResult", "Workshop"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'lib_worker.testing' has no attribute {name!r}")
    from lib_worker.testing import workshop

    return getattr(workshop, name)
