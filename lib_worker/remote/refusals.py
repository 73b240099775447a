"""Which stations cannot run on Dask, and why."""

import importlib

from lib_worker.definitions import WorkerSettings
from lib_worker.errors import DefinitionError
from lib_worker.steps import Kind, Step


def check(steps: list[Step], kinds: list[Kind], settings: WorkerSettings) -> None:
    for place, (step, kind) in enumerate(zip(steps, kinds, strict=True)):
        if step.backend and kind != "run":
            raise DefinitionError(
                f"steps[{place}]: {step.slug} is a flow, pipeline or workflow, which needs its checkpoints on the "
                'worker\'s disk and cannot run on Dask. Set "executor": "local", or give it a station of its own.'
            )
    if "workpiece" not in kinds:
        raise DefinitionError(
            'executor: only steps with a `workpiece` parameter run on Dask, and this station has none. Use "local".'
        )
    if not settings.dask:
        raise DefinitionError(
            'executor: Dask needs its scheduler\'s address. Add "dask": "tcp://HOST:8786" to .orchestrator/worker.json.'
        )
    try:
        importlib.import_module("lib_worker.remote.cluster_try")  # here, so that every runner is forked with it
    except ImportError as error:
        raise DefinitionError(f"executor: Dask cannot be loaded ({error}). Install 'fob-lines[dask]'.") from None
