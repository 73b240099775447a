"""Line ST: a pipeline that books each row of a bank statement."""

import json
import re
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from lib_worker import Context, Workpiece
from lib_worker.bins import disk
from lib_worker.pipeline import ChoiceLink, Drop, Item, Pipeline, Result, Sink, define_pipeline
from lib_worker.tables import read_rows


class Booking(BaseModel):
    accounts: Path
    books: Path
    review_above: Decimal


@define_pipeline(slug="ST1_01_book", name="Book statement")
def book(pipeline: Pipeline, workpiece: Workpiece, config: Booking, ctx: Context) -> None:
    """Post small rows, and put large ones up for review. A row with no account becomes a dead letter."""
    accounts = json.loads(config.accounts.read_bytes())

    def classify(item: Item) -> Result:
        row = item.payload
        if not re.fullmatch(r"-?\d+(\.\d\d?)?", row["amount"]):
            raise ValueError(f"the amount {row['amount']!r} is not written like -1234.50")
        amount = abs(Decimal(row["amount"]))
        if not amount:
            raise Drop
        if row["counterparty"] not in accounts:
            raise ValueError(f"{row['counterparty']} has no account. Add one to {config.accounts}")
        return Result(
            dst="large" if amount > config.review_above else "small",
            update={"$set": {"account": accounts[row["counterparty"]], "statement": workpiece.id}},
        )

    def file_under(shelf: str, item: Item) -> None:
        # Named after the item, so a row that runs again after a crash is still booked once.
        if not ctx.dry_run:
            disk.make_folder(config.books / shelf)
            disk.write_durably(config.books / shelf / f"{item.id}.json", json.dumps(item.payload).encode())

    # Trying a row again changes nothing until someone has edited the accounts.
    rows, large, small = pipeline.queue("rows", max_tries=1), pipeline.queue("large"), pipeline.queue("small")
    ChoiceLink(rows, [large, small]).on_data(classify)
    Sink(large).on_data(lambda item: file_under("review", item))
    Sink(small).on_data(lambda item: file_under("posted", item))
    table = read_rows(workpiece.path / "statement.csv", columns=["date", "counterparty", "amount"])
    pipeline.seed(rows, (row.values for row in table))
