"""Line AP: accounts payable, from two inboxes to one payment file a week."""

import csv
import io
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from examples.steps.invoices import read_ubl
from lib_worker import Context, Dismiss, Workpiece, Workpieces, define_step


class Invoice(BaseModel):
    supplier: str = Field(min_length=1)
    number: str = Field(min_length=1)
    currency: str = Field(pattern="^[A-Z]{3}$")
    payable: Decimal = Field(gt=0)
    account: str = Field(min_length=1)


class Approval(BaseModel):
    approval_above: Decimal
    currency: str


class Books(BaseModel):
    books: Path


@define_step(slug="AP1_01_read", name="Read invoice", side_effects=False)
def read(workpiece: Workpiece) -> Invoice:
    """Brings an e-invoice or a portal export into one shape."""
    if (workpiece.path / "portal.json").exists():
        return Invoice.model_validate(workpiece.read_json("portal.json"))
    found = read_ubl(
        workpiece.path / "invoice.xml",
        kinds=["Invoice"],  # a credit note is not to be paid
        supplier="cac:AccountingSupplierParty/cac:Party/cac:PartyLegalEntity/cbc:RegistrationName",
        account="cac:PaymentMeans/cac:PayeeFinancialAccount/cbc:ID",
    )
    return Invoice.model_validate(found)


@define_step(slug="AP1_02_check", name="Check invoice", side_effects=False)
def check(workpiece: Workpiece, ctx: Context, config: Approval) -> None:
    """Dismisses a duplicate, and sends a large invoice for approval, as it does one in another currency."""
    invoice = Invoice.model_validate(workpiece.outputs["AP1_01_read"])
    key = [" ".join(text.casefold().split()) for text in (invoice.supplier, invoice.number)]
    if first := ctx.claim(repr(key)):
        raise Dismiss(f"a duplicate of {first}")
    if invoice.currency != config.currency or invoice.payable > config.approval_above:
        workpiece.route("large")


@define_step(slug="AP3_01_post", name="Post invoice")
def post(workpiece: Workpiece, ctx: Context, config: Books) -> Invoice:
    """Posts the invoice, with the approver's corrections. A folder stands in for the accounting system."""
    corrected = workpiece.outputs.get("lib-worker:approval", {}).get("fields", {})
    invoice = Invoice.model_validate(workpiece.outputs["AP1_01_read"] | corrected)
    if not ctx.dry_run:
        config.books.mkdir(parents=True, exist_ok=True)
        # A step can run again after a crash. Under the same key, the second posting replaces the first.
        (config.books / f"{ctx.idempotency_key}.json").write_text(invoice.model_dump_json())
    return invoice


@define_step(slug="AP4_01_payment_file", name="Make the payment file", side_effects=False)
def payment_file(workpieces: Workpieces, ctx: Context) -> dict[str, int]:
    """Gathers every posted invoice into one file for the bank."""
    text = io.StringIO()
    rows = csv.DictWriter(text, list(Invoice.model_fields))
    rows.writeheader()
    for workpiece in workpieces:
        rows.writerow({name: _as_text(value) for name, value in workpiece.outputs["AP3_01_post"].items()})
    ctx.create_workpiece(f"payments-{ctx.idempotency_key[:8]}", files={"payments.csv": text.getvalue()})
    return {"payments": len(workpieces)}


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running what a supplier wrote."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
