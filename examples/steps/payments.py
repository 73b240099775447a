"""Line PY: a workflow that pays an order once, against a small ledger that stands in for a bank."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

from lib_worker.workflow import Action, Workflow, define_workflow

OPENING = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, cents INTEGER, is_open INTEGER);
CREATE TABLE IF NOT EXISTS payments (hold TEXT PRIMARY KEY, payee TEXT, cents INTEGER, state TEXT);
INSERT OR IGNORE INTO accounts VALUES ('ours', 100000, 1), ('paper-mill', 0, 1), ('old-printer', 0, 0);
"""


class LedgerAction(Action):
    """Its argument has `ledger`, `payee`, `cents` and, once there is one, `hold`."""

    @contextlib.contextmanager
    def ledger(self) -> Iterator[sqlite3.Connection]:
        """One transaction. A dry run gets a ledger of its own."""
        path = self.ctx.state_dir / "ledger.db" if self.ctx and self.ctx.dry_run else self.argument["ledger"]
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as db, db:
            db.executescript(OPENING)
            yield db

    def advance(self, db: sqlite3.Connection, hold: str, before: str, after: str) -> bool:
        """False if that has been done already, which is what makes each undo safe to repeat."""
        query = "UPDATE payments SET state = ? WHERE hold = ? AND state = ?"
        return db.execute(query, (after, hold, before)).rowcount == 1

    def credit(self, db: sqlite3.Connection, account: str, sign: int) -> None:
        db.execute("UPDATE accounts SET cents = cents + ? WHERE name = ?", (sign * self.argument["cents"], account))


class Reserve(LedgerAction):
    repeatable = True  # the ledger knows a hold by its key

    def main(self) -> dict[str, Any]:
        hold, payee, cents = self.idempotency_key, self.argument["payee"], self.argument["cents"]
        with self.ledger() as db:
            if db.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?, 'reserved')", (hold, payee, cents)).rowcount:
                self.credit(db, "ours", -1)
            if db.execute("SELECT cents < 0 FROM accounts WHERE name = 'ours'").fetchone()[0]:
                raise ValueError(f"our account does not hold {cents} cents")
        return {"hold": hold}

    def undo(self) -> None:
        with self.ledger() as db:
            if self.advance(db, self.idempotency_key, "reserved", "released"):
                self.credit(db, "ours", +1)
            if db.execute(
                "SELECT state != 'released' FROM payments WHERE hold = ?", (self.idempotency_key,)
            ).fetchone()[0]:
                raise ValueError("the money has gone out, so the hold cannot be released")


class Transfer(LedgerAction):
    """With neither a watcher nor `repeatable`, a crash in its main leaves it in doubt."""

    def main(self) -> None:
        payee = self.argument["payee"]
        with self.ledger() as db:
            if not db.execute("SELECT 1 FROM accounts WHERE name = ? AND is_open", (payee,)).fetchone():
                raise ValueError(f"the account {payee} is closed or unknown")
            if not self.advance(db, self.argument["hold"], "reserved", "transferred"):
                raise ValueError("no money is reserved under this hold")
            self.credit(db, payee, +1)

    def undo(self) -> None:
        with self.ledger() as db:
            if self.advance(db, self.argument["hold"], "transferred", "reserved"):
                self.credit(db, self.argument["payee"], -1)


class Confirm(LedgerAction):
    repeatable = True

    def main(self) -> dict[str, Any]:
        with self.ledger() as db:
            self.advance(db, self.argument["hold"], "transferred", "confirmed")
        return {"paid_cents": self.argument["cents"], "reference": self.argument["hold"]}

    def undo(self) -> None:
        with self.ledger() as db:
            self.advance(db, self.argument["hold"], "confirmed", "transferred")


@define_workflow(slug="PY1_01_pay", name="Pay order", rollback_on_error=True)
class Pay(Workflow):
    """Reserve the amount, transfer it and confirm. If any of that fails, undo the rest."""

    def define(self) -> None:
        self.next(self.reserve).next(self.transfer).next(lambda: Confirm(self.bag))

    def reserve(self) -> Action:
        assert self.workpiece
        try:
            order = self.workpiece.read_json("order.json")
            payee, cents = str(order["payee"]), order["cents"]
        except (ValueError, KeyError, TypeError):  # left to itself, a callback that raises is called again later
            return Action.reject('an order is JSON, like {"payee": "paper-mill", "cents": 12000}')
        if type(cents) is not int or cents <= 0:
            return Action.reject(f"cents must be a whole number above 0, not {cents!r}")
        self.bag.update(ledger=self.argument["ledger"], payee=payee, cents=cents)
        return Reserve(self.bag)

    def transfer(self, reserved: dict[str, Any]) -> Action:
        self.bag.update(reserved)
        return Transfer(self.bag)
