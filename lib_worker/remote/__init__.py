"""Running a station's per-workpiece steps on a Dask cluster.

| Where | Module | Job |
|---|---|---|
| A runner | `cluster_try` | Stages and commits as always, but calls each step over a wire, and answers its `ctx` |
| | `cluster` | Takes a seat: one thread of one Dask worker, for one try |
| A Dask worker | `seat` | Holds that thread, and carries the wire's bytes to and from a step process |
| A step process | `step_process` | Calls the steps, on its own copies of the code and the workpiece |

The Dask task is only the seat. So Dask never runs a step a second time behind the worker's back, and the scheduler
keeps no files and no secrets.
"""
