"""Line IN: read a UBL e-invoice and hold it against a limit."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

from pydantic import BaseModel

from lib_worker import Fail, Workpiece, define_step

UBL = "urn:oasis:names:specification:ubl:schema:xsd:"
NAMESPACES = {"cac": f"{UBL}CommonAggregateComponents-2", "cbc": f"{UBL}CommonBasicComponents-2"}


class Limit(BaseModel):
    limit: Decimal


def read_ubl(path: Path, kinds: Sequence[str] = ("Invoice", "CreditNote"), **more: str) -> dict[str, str]:
    """The number, currency and payable amount of an invoice or a credit note, and any `more` paths in it."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError) as error:
        raise Fail(f"{path.name} is not well-formed XML: {error}") from None
    if root.tag not in [f"{{{UBL}{kind}-2}}{kind}" for kind in kinds]:
        raise Fail(f"{path.name} is not a UBL {' or '.join(kinds)}: its root is {root.tag}")
    wanted = {
        "number": "cbc:ID",
        "currency": "cbc:DocumentCurrencyCode",
        "payable": "cac:LegalMonetaryTotal/cbc:PayableAmount",
        **more,
    }
    found = {name: root.findtext(where, "", NAMESPACES).strip() for name, where in wanted.items()}
    for name, value in found.items():
        if not value:
            raise Fail(f"{path.name} has no {wanted[name]}")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", found["payable"]):
        raise Fail(f"the payable amount {found['payable']!r} is not a decimal number with a point")
    return found


@define_step(slug="IN1_01_check", name="Check invoice", side_effects=False)
def check(workpiece: Workpiece, config: Limit) -> dict[str, str]:
    """Reads number, currency and payable amount, and fails an invoice above the limit."""
    invoice = read_ubl(workpiece.path / "invoice.xml")
    workpiece.write_json("check.json", invoice)
    if Decimal(invoice["payable"]) > config.limit:
        raise Fail(f"{invoice['payable']} {invoice['currency']} is above the limit of {config.limit}")
    return invoice
