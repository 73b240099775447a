import pytest

from lib_worker.pipeline import Pipeline
from tests.clock import Clock


@pytest.fixture
def clock():
    return Clock(1_000_000.0)


@pytest.fixture
def pipeline(tmp_path, clock):
    with Pipeline(tmp_path / "queues", clock=clock, sleep=clock.sleep) as pipeline:
        yield pipeline


@pytest.fixture
def a(pipeline):
    return pipeline.queue("a")


@pytest.fixture
def b(pipeline):
    return pipeline.queue("b")
