import csv
import hashlib
import json
import re
import shutil
from decimal import Decimal

import pytest

from tests.support import REPO

TABLE = """\
STATION  INPUT  DOING  OUTPUT  FAILED  (DONE)
---------------------------------------------
IN0      —      —      0       —       —
IN1      0      0      2       1       (2)
live     0      0      2       1       —
"""


def test_the_demo_prints_the_same_table_each_time(site):
    site.copy_examples()
    assert site.fob("lines", "run", "IN", "--strict", code=1).stdout == TABLE
    assert site.fob("lines", "run", "IN").stdout == TABLE
    assert site.fob("-C", site.root / "examples/steps", "lines", "status", "IN").stdout == TABLE
    assert site.read("IN1/output/INV-1001/check.json") == {"number": "INV-1001", "currency": "EUR", "payable": "120.00"}


def test_real_invoices_give_the_expected_amounts(site):
    invoices = REPO.parent / "shared/invoices"
    if not invoices.is_dir():
        pytest.skip("the KoSIT test invoices are not beside the checkout")

    def state():
        return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in invoices.iterdir()}

    before = state()
    site.copy_examples()
    site.fob("lines", "run", "IN", f"--source_dir={invoices}")
    assert state() == before
    rows = list(csv.DictReader((invoices / "expected.csv").read_text().splitlines()))
    assert len(rows) == len(site.bin("IN1/output") + site.bin("IN1/failed")) == 33
    for row in rows:
        name = row.pop("file").removesuffix(".xml")
        if Decimal(row["payable"]) > 5000:
            assert f"{row['payable']} EUR is above the limit" in site.path(f"IN1/failed/{name}/error.txt").read_text()
        else:
            assert site.read(f"IN1/output/{name}/check.json") == row
    site.audit("IN")


def test_a_credit_note_is_read_and_other_xml_fails_alone(site):
    site.copy_examples()
    invoice = (REPO / "examples/invoices/INV-1001.xml").read_text()
    site.drop("credit.XML", re.sub(r"Invoice(?=[ >]|-2)", "CreditNote", invoice))
    site.drop("order.xml", "<Order/>")
    site.drop("cut.xml", invoice[:500])
    site.fob("lines", "run", "IN", "--source_dir=inbox", "--settle_seconds=0")
    assert site.read("IN1/output/credit/check.json")["payable"] == "120.00"
    assert "not well-formed" in site.read("IN1/failed/cut/error.json")["message"]
    assert "not a UBL" in site.read("IN1/failed/order/error.json")["message"]


def test_the_audit_names_what_is_missing_doubled_or_torn(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): assert workpiece.id != "lost"')
    site.line("work")
    for name in "lost", "twice", "torn", "collected", "fine":
        site.drop(name, name)
    site.run()
    shutil.rmtree(site.path("L1/output/collected"))
    assert "1 collected" in site.audit().stdout
    shutil.rmtree(site.path("L1/failed/lost"))
    shutil.copytree(site.path("L1/output/twice"), site.path("L1/input/twice"))
    site.path("L1/output/torn/pointer.json").write_text("")
    findings = json.loads(site.fob("lines", "audit", "L", "--json", code=1).stdout)["findings"]
    found = {(each["problem"], each["workpiece_id"]) for each in findings}
    assert found == {("missing", "lost"), ("doubled", "twice"), ("torn", "torn")}


def test_accounts_payable_pays_each_invoice_once(site):
    site.copy_examples()

    def paid():
        files = (site.root / "temp/archive").glob("*/payments.csv")
        return sorted(row["payable"] for file in files for row in csv.DictReader(file.read_text().splitlines()))

    assert "AP2: 1 waiting" in site.fob("lines", "run", "AP", "--settle_seconds=0").stderr
    assert paid() == ["120.00", "1860.00"]
    assert len(site.bin("AP1/dismissed")) == 1
    site.fob("workpieces", "approve", "M-88", "--set", "payable=7400.00")
    site.fob("lines", "run", "AP")
    assert paid() == ["120.00", "1860.00", "7400.00"]
    assert len(list((site.root / "temp/books").iterdir())) == 3
    site.audit("AP")
    assert "temp/archive/payments-" in site.fob("workpieces", "show", "M-88").stdout
