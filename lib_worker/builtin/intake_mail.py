"""`lib-worker:intake_mail`: a workpiece for each message in an IMAP folder."""

import contextlib
import hashlib
import json
import time
from typing import TYPE_CHECKING, Any

from pydantic import Field

from lib_worker import faults, jsonio
from lib_worker.bins import disk
from lib_worker.context import Context
from lib_worker.errors import FobError, check_format
from lib_worker.mail.account import Account
from lib_worker.project import Project
from lib_worker.steps import define_step

if TYPE_CHECKING:
    from lib_worker.mail.mailbox import Mailbox

FORMAT = 1
MAX_MESSAGE_BYTES = 150 << 20
_GROUP_MESSAGES = 100
_GROUP_BYTES = 16 << 20
_RECONNECT_SECONDS = (0, 0.5, 2)


class IntakeMail(Account):
    batch_size: int | None = Field(None, ge=1)
    expect_at_least: int = Field(0, ge=0)


@define_step(slug="lib-worker:intake_mail", name="Take in mail")
def intake_mail(ctx: Context, config: IntakeMail) -> dict[str, Any]:
    """Take each message of an IMAP folder in as a workpiece, with its attachments."""
    from lib_worker.mail.mailbox import Dropped, Mailbox, Refused

    # Not in the station's folder: a dry run, or another station, spends the same refresh token.
    tokens = Project(ctx.host.root).worker_dir / "oauth2"
    intake = _Intake(ctx, config)
    pauses = iter(_RECONNECT_SECONDS)
    while True:
        before = intake.put_away
        try:
            with contextlib.closing(Mailbox(config, tokens, read_only=ctx.dry_run)) as mailbox:
                intake.take(mailbox)
            break
        except (Dropped, Refused) as error:
            if intake.put_away > before:
                pauses = iter(_RECONNECT_SECONDS)
            if isinstance(error, Refused) or (pause := next(pauses, None)) is None:
                raise FobError(str(error)) from None
            ctx.log.warning("%s Connecting again.", error)
            time.sleep(pause)
    created = len(intake.created)
    if intake.problems:
        raise FobError(
            f"{' '.join(intake.problems[:3])} Move such messages out of {config.folder}; {created} others were taken."
        )
    if created < config.expect_at_least:
        raise FobError(
            f"Expected at least {config.expect_at_least} new messages in {config.folder}, and found {created}."
        )
    return {
        "created_count": created,
        "duplicate_count": len(intake.duplicates),
        "left_count": intake.left,
        "entries": list(intake.created.values())[:100],
    }


class _Intake:
    """One run, over as many connections as it takes."""

    def __init__(self, ctx: Context, config: IntakeMail) -> None:
        self._ctx = ctx
        self._config = config
        place = ascii((config.host, config.username, config.folder)).encode()
        self._taken_file = ctx.station_dir / f"mail-{hashlib.sha256(place).hexdigest()[:16]}.json"
        self.created: dict[str | None, str] = {}
        self.duplicates: set[tuple[str, int]] = set()
        self._handled: set[tuple[str, int]] = set()
        self.problems: list[str] = []
        self.put_away = 0
        self.left = 0

    def take(self, mailbox: "Mailbox") -> None:
        from lib_worker.mail.mailbox import Refused

        present = mailbox.uids()
        taken = self._taken_before(mailbox.uidvalidity).intersection(present)
        waiting = [uid for uid in present if uid not in taken]
        oversized = set(mailbox.uids(f"UID {waiting[0]}:* LARGER {MAX_MESSAGE_BYTES}") if waiting else ()) - taken
        self.problems = [f"Message {uid} is over the limit of {MAX_MESSAGE_BYTES >> 20} MB." for uid in oversized]
        waiting = [uid for uid in waiting if uid not in oversized]
        self.left = len(waiting)
        group: dict[int, bytes] = {}
        for uid in waiting:
            if self._config.batch_size and len(self.created) >= self._config.batch_size:
                break
            self.left -= 1
            try:
                if (raw := mailbox.fetch(uid)) is not None:
                    group[uid] = raw
            except Refused as error:
                self.problems.append(str(error))
            full = len(group) >= _GROUP_MESSAGES or sum(map(len, group.values())) >= _GROUP_BYTES
            if full or len(self.created) + len(group) == self._config.batch_size:
                self._commit(mailbox, group, taken)
                group = {}
        if group:
            self._commit(mailbox, group, taken)

    def _commit(self, mailbox: "Mailbox", group: dict[int, bytes], taken: set[int]) -> None:
        from lib_worker.mail.messages import as_workpiece

        workpieces = [as_workpiece(raw) for raw in group.values()]
        faults.point("mail.fetched")
        for uid, workpiece, is_new in zip(group, workpieces, self._ctx.create_workpieces(workpieces), strict=True):
            if is_new:
                self.created[workpiece.key] = workpiece.id
                if problem := workpiece.source.get("unpack_error"):
                    self._ctx.log.warning("%s holds only message.eml: %s", workpiece.id, problem)
            elif (mailbox.uidvalidity, uid) not in self._handled:
                self.duplicates.add((mailbox.uidvalidity, uid))
            self._handled.add((mailbox.uidvalidity, uid))
        faults.point("mail.created")
        if self._ctx.dry_run:
            return
        mailbox.put_away(list(group))
        self.put_away += len(group)
        faults.point("mail.put_away")
        if not self._config.move_to:
            taken.update(group)
            record = {"format": FORMAT, "uidvalidity": mailbox.uidvalidity, "uids": sorted(taken)}
            disk.write_durably(self._taken_file, jsonio.encode(record))

    def _taken_before(self, uidvalidity: str) -> set[int]:
        """Only spares downloads: the registry decides what is new. The read flag cannot, since people set it too."""
        if self._config.move_to or not self._taken_file.exists():
            return set()
        record = json.loads(self._taken_file.read_bytes())
        check_format(self._taken_file, record.get("format"), FORMAT)
        return set(record["uids"]) if uidvalidity and record["uidvalidity"] == uidvalidity else set()
