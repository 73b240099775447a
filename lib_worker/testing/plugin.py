"""The pytest plugin, which installing fob registers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from lib_worker.testing.workshop import Workshop


@pytest.fixture
def workshop(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Workshop"]:
    """A throwaway copy of the fob project that holds the test, in which to run a step or a line."""
    from lib_worker.testing.workshop import Workshop

    with Workshop(request.path.parent, tmp_path_factory.mktemp("workshop")) as opened:
        yield opened
