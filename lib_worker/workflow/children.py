"""Children that actions make. One that a finished action made must not be taken for a later action's, on resuming."""

import copy
import dataclasses
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from lib_worker.workflow.history import ActionRecord

if TYPE_CHECKING:
    from lib_worker.context import Context, Host
    from lib_worker.workpiece import NewWorkpiece


class _ActionHost:
    def __init__(self, host: "Host", record: ActionRecord) -> None:
        self._host, self._record = host, record

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def create(self, workpieces: Iterable["NewWorkpiece"]) -> list[bool]:
        maker = re.sub(r"/\d+\.", "/", self._record.id)  # without its pass, since a rollback leaves children be
        return self._host.create(dataclasses.replace(new, key=f"{maker} {new.known_by}") for new in workpieces)


def context_of(ctx: "Context", record: ActionRecord) -> "Context":
    own = copy.copy(ctx)
    own.host = cast("Host", _ActionHost(ctx.host, record))
    return own
