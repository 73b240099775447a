"""What became of workpieces that are no longer in a bin under their own uid.

One ledger serves the project, keyed by uid. Each record has `fate`, `workpiece_id`, `station`, `wr` and `ts`:

| fate | also |
|---|---|
| `split` | `children`, as [id, uid] pairs, and `family`: the parent's own place among siblings |
| `gathered` | `into`, as [id, uid] pairs; empty when the member went on itself |
| `routed` | `route`, the sub-bin |
| `dismissed` | `reason` |
| `archived` | `path` |
| `restarted` | nothing: `retry --from`, or a move out of `dismissed`, has voided the record before |
| `removed` | `bin`: a person deleted it, or its last receipt was pruned |

A receipt or a dismissed workpiece that is archived or removed gets a record of its own, keyed `uid@STATION/bin`.
One that went on without its whole family gets one too, keyed `uid@STATION`.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from lib_worker.bins import ledger, names
from lib_worker.bins.census import Found
from lib_worker.bins.pointer import Pointer, read_log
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


def last_output(
    record_of: Callable[[str], ledger.Record | None], uid: str, receipts: Sequence[Found], order: Sequence[str]
) -> Bin | None:
    """The bin that a workpiece was last published to, going by its receipts and those that are gone."""
    gone = [code for code in order if record_of(f"{uid}@{code}/done")]
    record = record_of(uid) or {}
    if record.get("fate") != "routed" or record["station"] not in order:
        last = max([*gone, *(each.bin.station for each in receipts)], key=order.index, default=None)
        return Bin(last, "output") if last else None
    # Receipts further on may be left from before a new start. Those from after the routing have it in their logs.
    further, run = order[order.index(record["station"]) + 1 :], str(record["wr"]).encode()
    since = [each.bin.station for each in receipts if each.bin.station in further and run in read_log(each.folder)]
    last = max([record["station"], *gone, *since], key=order.index)
    return Bin(last, "output", record["route"] if last == record["station"] else "")
