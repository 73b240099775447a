"""What cannot run on Dask is refused before anything moves."""

import pytest

from lib_worker.bins.names import OUTPUTS

STEPS = """
    @define_step(slug="each")
    def each(workpiece): return "distributed" in sys.modules
"""
FLOW = {"slug": "lib-worker:flow", "config": {"file": "flow.yaml"}}
SETTINGS = {"dask": "tcp://127.0.0.1:0"}  # never dialled


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        ([FLOW], SETTINGS, "needs its checkpoints on the worker's disk"),
        ([], SETTINGS, "this station has none"),
        (["each"], {}, "needs its scheduler's address"),
    ],
)
def test_refused(site, steps, settings, message):
    site.steps(STEPS)
    site.write("flow.yaml", {"stages": {"one": {"job": {"script": "one.py"}}}})
    site.write("one.py", "def main(input): return 1")
    site.write(".orchestrator/worker.json", settings)
    site.line(*steps, executor="dask")
    source = site.drop("a.txt", "a")
    said = site.run(code=2).stderr
    assert message in said and "L1.json" in said
    assert source.exists()


def test_a_local_station_never_imports_dask(site):
    site.steps(STEPS)
    site.write(".orchestrator/worker.json", SETTINGS)
    site.station("M1", "each", line="M", executor="dask")
    site.line("each")
    site.drop("a.txt", "a")
    site.run()
    assert site.read(f"L1/output/a/{OUTPUTS}") == {"each": False}
