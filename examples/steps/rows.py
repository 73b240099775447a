"""Line RW: one payment for each row of a payment run."""

import re

from lib_worker import Fail, Workpiece, define_step


@define_step(slug="RW2_01_prepare", name="Prepare payment")
def prepare(workpiece: Workpiece) -> dict[str, int]:
    """Turn a row into a payment. Cells arrive as text, so this step says how its sender writes amounts."""
    row = workpiece.read_json("row.json")
    if not re.fullmatch(r"\d+(\.\d{3})*,\d\d", row["amount"]):
        raise Fail(f"The amount {row['amount']!r} is not written like 1.234,50.")
    cents = int(re.sub(r"\D", "", row["amount"]))
    workpiece.write_json("payment.json", {"payee": row["payee"], "account": row["account"], "cents": cents})
    return {"cents": cents}
