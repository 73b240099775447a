"""The project that `fob-worker init` writes."""

import json
from pathlib import Path

from lib_worker import jsonio, station_schema
from lib_worker.errors import FobError
from lib_worker.flow import schema as flow_schema

_INTAKE = """\
{
  "$schema": "../schemas/station.json",
  "short_code": "IN0",
  "line": "IN",
  "name": "take in invoices",
  "watch_enabled": true,
  "steps": [
    {
      "slug": "lib-worker:intake_files",
      "config": {"source_dir": "inbox", "pattern": "*.json", "save_as": "invoice.json"}
    }
  ]
}
"""
_CHECK = """\
{
  "$schema": "../schemas/station.json",
  "short_code": "IN1",
  "line": "IN",
  "name": "check invoices",
  "dependencies": ["IN0"],
  "watch_enabled": true,
  "steps": [
    {"slug": "lib-worker:move_files", "config": {"source_bin": "IN0/output", "target_bin": "IN1/input"}},
    {"slug": "IN1_01_check", "config": {"limit": 5000}}
  ]
}
"""
_STEP = '''\
from decimal import Decimal

from pydantic import BaseModel

from lib_worker import Fail, Workpiece, define_step


class Invoice(BaseModel):
    number: str
    currency: str
    payable: Decimal


class Limit(BaseModel):
    limit: Decimal


@define_step(slug="IN1_01_check", name="Check invoice", side_effects=False)
def check(workpiece: Workpiece, config: Limit) -> Invoice:
    """Fails an invoice above the limit."""
    invoice = Invoice.model_validate(workpiece.read_json("invoice.json"))
    if invoice.payable > config.limit:
        raise Fail(f"{invoice.payable} {invoice.currency} is above the limit of {config.limit}")
    workpiece.write_json("check.json", invoice)
    return invoice
'''
_TEST = """\
def invoice(payable):
    return {"number": "A-1", "currency": "EUR", "payable": payable}


def test_an_invoice_at_the_limit_passes(workshop):
    result = workshop.run_step("IN1_01_check", {"invoice.json": invoice("100.00")}, config={"limit": 100})
    assert result.output["payable"] == "100.00"


def test_the_line_fails_only_the_invoice_above_the_limit(workshop):
    workshop.drop("IN0", {"small.json": invoice("99.00"), "large.json": invoice("101.00")})
    results = workshop.run_line("IN", limit=100)
    assert results["small"].bin == "IN1/output"
    assert "above the limit" in results["large"].reason
"""
_INVOICES = {"INV-1001": "120.00", "INV-1002": "1860.00", "INV-1003": "7440.00"}
_UNTRACKED = ("/temp/", "/inbox/", "/.env", "__pycache__/")


def _files() -> dict[str, str]:
    documents = {
        ".orchestrator/lines/IN.json": {"code": "IN", "name": "Invoices"},
        ".orchestrator/schemas/station.json": station_schema.json_schema(),
        ".orchestrator/schemas/flow.json": flow_schema.json_schema(),
    }
    return {
        ".orchestrator/stations/IN0__intake.json": _INTAKE,
        ".orchestrator/stations/IN1__check.json": _CHECK,
        **{name: jsonio.encode(value, indent=True).decode() + "\n" for name, value in documents.items()},
        "src/steps/invoices.py": _STEP,
        "tests/test_invoices.py": _TEST,
        **{
            f"inbox/{number}.json": json.dumps({"number": number, "currency": "EUR", "payable": payable}) + "\n"
            for number, payable in _INVOICES.items()
        },
    }


def write_project(root: Path) -> list[str]:
    """Returns the files written. Nothing that is there is overwritten."""
    if (root / ".orchestrator").exists():
        raise FobError(f"{root} is a project already. Name a new folder.")
    files = _files()
    # The line would take in, and so remove, whatever an inbox holds already.
    if taken := [name for name in (*files, "inbox", "temp") if (root / name).exists()]:
        raise FobError(f"{root / taken[0]} is in the way. Move it, or name a new folder.")
    for name in reversed(files):  # .orchestrator last: it is what makes the folder a project
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name], encoding="utf-8")
    with (root / ".gitignore").open("a+b") as ignore:
        ignore.seek(0)
        there = ignore.read().decode(errors="replace")
        missing = "".join(f"{line}\n" for line in _UNTRACKED if line not in there.splitlines())
        ignore.write((missing if there.endswith("\n") or not there else f"\n{missing}").encode())
    return [*files, ".gitignore"]
