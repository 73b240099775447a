import pytest

from lib_worker.pipeline import Pipeline


class Clock:
    now = 1_000_000.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock():
    return Clock()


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
