"""`lib-worker:approval`: the workpiece waits until a person has decided."""

import time
from typing import Any

from pydantic import Field

from lib_worker.bins import disk
from lib_worker.context import Context
from lib_worker.definitions import Definition, Seconds
from lib_worker.masking import MASK
from lib_worker.outcomes import Fail, Wait
from lib_worker.reports import timestamp
from lib_worker.steps import define_step
from lib_worker.workpiece import Workpiece


class Config(Definition):
    prompt: str = "Approve this workpiece?"
    fields: dict[str, Any] = Field(default_factory=dict)
    approvers: list[str] = Field(default_factory=list)
    expires_seconds: Seconds | None = None


@define_step(slug="lib-worker:approval", name="Approval", side_effects=False)
def approval(workpiece: Workpiece, ctx: Context, config: Config) -> dict[str, Any]:
    """Waits for `workpieces approve` or `workpieces reject`."""
    # A rejection never comes here: the worker dismisses the workpiece at once.
    if isinstance(word := ctx.signal, dict) and word.get("decision") == "approved":
        shown = word.get("shown", config.fields)
        if config.fields.keys() <= shown.keys():  # or else the station has gained a field, and asks again
            # Its file may have been edited since. Only a value that was shown masked has to be today's.
            fields = {name: now if MASK in str(shown[name]) else shown[name] for name, now in config.fields.items()}
            decision = {key: word.get(key) for key in ("decision", "by", "at", "note")}
            return decision | {"fields": fields | word.get("fields", {})}
    until = None
    if config.expires_seconds:
        asked = ctx.state_dir / "asked-at"
        if not asked.exists():
            disk.write_durably(asked, str(time.time()).encode())
        until = float(asked.read_text()) + config.expires_seconds
        if until <= time.time():
            asked.unlink()  # a retry asks anew
            raise Fail(f"Nobody had approved it when its time ran out, at {timestamp(until)}.")
    question = config.model_dump(include={"prompt", "fields", "approvers"})
    raise Wait(until=until, reason=f"approval: {config.prompt}", details={"approval": question})
