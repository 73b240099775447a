import contextlib

import pytest

from tests.support import Site, lacking
from tests.torture.volume import CannotMount, Volume


@pytest.fixture
def volume(request, tmp_path):
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(Volume(tmp_path, getattr(request, "param", "ext4")))
        except CannotMount as refusal:
            lacking(str(refusal))
        yield made


@pytest.fixture
def mounted(volume):
    """A site on the volume."""
    site = Site(volume.path / "project")
    yield site
    site.close()
