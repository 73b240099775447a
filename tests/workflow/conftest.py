import pytest

from tests.clock import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def run(tmp_path, clock):
    """Start or resume a workflow in the test's folder, on a clock that costs no time."""
    return lambda workflow, **options: workflow.run(tmp_path, **{"clock": clock, "sleep": clock.sleep} | options)


@pytest.fixture(autouse=True)
def _no_effects_yet():
    from tests.workflow import parts

    parts.effects.clear()
    parts.keys.clear()
