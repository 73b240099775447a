"""What became of workpieces that are no longer in a bin under their own uid.

One ledger serves the project, keyed by uid. Each record has `fate`, `workpiece_id`, `station`, `wr` and `ts`:

| fate | also |
|---|---|
| `split` | `children`, as [id, uid] pairs, and `family`: the parent's own place among siblings |
| `gathered` | `into`, as [id, uid] pairs; empty when the member went on itself |
| `routed` | `route`, the sub-bin |
| `dismissed` | `reason` |
| `archived` | `path` |
| `removed` | `bin`: a person deleted it, or its last receipt was pruned |

A receipt or a dismissed workpiece that is archived or removed gets a record of its own, keyed `uid@STATION/bin`.
"""

import os
from typing import Any

from lib_worker.bins import ledger, names
from lib_worker.bins.pointer import Pointer
from lib_worker.layout import Bin
from lib_worker.reports import timestamp

FAMILY_FIELDS = ("parent", "parent_uid", "siblings")
CLOSED = ("dismissed", "archived", "removed")


def fate(station_folder: str, run: str | None, pointer: Pointer, what: str, /, **fields: Any) -> ledger.Line:
    stations, station = os.path.split(station_folder)
    return ledger.line(
        f"{stations}/{names.LINEAGE}",
        pointer["uid"],
        fate=what,
        workpiece_id=pointer["workpiece_id"],
        station=station,
        wr=run,
        ts=timestamp(),
        **fields,
    )


def receipt_archived(station_folder: str, bin: Bin, pointer: Pointer, path: str) -> ledger.Line:
    return fate(station_folder, None, pointer | {"uid": f"{pointer['uid']}@{bin}"}, "archived", path=path)
