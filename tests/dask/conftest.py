import uuid

import pytest

from tests.dask.rig import Cluster, can_hide
from tests.support import Site


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="session")
def hidden(projects):
    """The folder of all the projects, where the system can keep a cluster from seeing it."""
    return projects if can_hide(projects) else None


@pytest.fixture
def site(projects):
    site = Site(projects / uuid.uuid4().hex)
    yield site
    site.close()


@pytest.fixture(scope="module")
def _shared(tmp_path_factory, hidden):
    with Cluster(tmp_path_factory.mktemp("cluster"), hidden) as cluster:
        cluster.start_scheduler()
        cluster.start_worker()
        yield cluster


@pytest.fixture
def cluster(_shared, site):
    """One Dask worker of one thread, which the site is set to use. Tests must leave it running."""
    site.write(".orchestrator/worker.json", {"dask": _shared.address})
    return _shared


@pytest.fixture
def own_cluster(tmp_path, hidden):
    with Cluster(tmp_path / "cluster", hidden) as cluster:
        yield cluster
