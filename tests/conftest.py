import pytest

from tests.support import Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "project")
    yield site
    site.close()
