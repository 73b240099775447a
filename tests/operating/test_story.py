"""A day in the life of an invoice line, with the worker running."""

from tests.operating.commands import asked, on_terminal, snapshot
from tests.support import conveyor, intake, until

STEPS = """
@define_step(slug="check", side_effects=False)
def check(workpiece, config):
    invoice = workpiece.read_json("invoice.json")
    if invoice["currency"] not in json.loads(Path("currencies.json").read_text()):
        raise Fail(f"there is no rate for '{invoice['currency']}'")
    if not invoice["order"]:
        raise Fail(f"{workpiece.id} names no order")
    if invoice["total"] > config["limit"]:
        workpiece.route("large")
    return {"total": invoice["total"]}
"""


def test_two_hundred_invoices(site):
    def check_station(limit):
        check = {"slug": "check", "config": {"limit": limit}}
        site.station("L1", conveyor("L0/output", "L1"), check, watch_enabled=True)

    def named(numbers):
        return sorted(f"INV-{number}" for number in numbers)

    site.steps(STEPS)
    site.write("currencies.json", ["EUR"])
    site.station("L0", intake(save_as="invoice.json"), watch_enabled=True)
    check_station(1980)
    approval = {"slug": "lib-worker:approval", "config": {"fields": {"total": "{{check.total}}"}}}
    site.station("L2", conveyor("L1/output/large", "L2"), approval, watch_enabled=True)
    daemon = site.start()
    for number in range(1, 201):
        currency = ("CHF", "NOK")[number % 2] if number <= 18 else "EUR"
        site.drop(f"INV-{number}.json", {"currency": currency, "order": not 18 < number <= 30, "total": 10 * number})
    until(lambda: [len(site.bin(bin)) for bin in ("L1/output", "L1/failed")] == [168, 30])
    until(lambda: len(list(site.path("L2/input").glob("*/.progress/wait.json"))) == 2)
    (line,) = asked(site, "lines", "status")
    assert (line["in_flight"], line["stuck"], line["finished"], line["health"]) == (2, 30, 168, "failures")
    assert "L2: waiting: 2 for approval" in on_terminal(site, "lines", "status", "L")
    assert "approval" not in site.fob("lines", "status", "L").stdout

    causes = site.fob("workpieces", "list", "--bin", "L1/failed").stdout.splitlines()[2:5]
    assert [each.split(maxsplit=3) for each in causes] == [
        ["18", "L1", "check", "Fail: there is no rate for …"],
        ["12", "L1", "check", "Fail: … names no order"],
        [],
    ]
    site.write("currencies.json", ["EUR", "CHF", "NOK"])
    assert "Retried 18" in site.fob("workpieces", "retry", "--line", "L", "--error", "no rate").stdout
    until(lambda: len(site.bin("L1/output")) == 186)
    assert site.bin("L1/failed") == named(range(19, 31))
    assert all(event["event"] != "workpiece_retried" for event in site.events("L1/failed/INV-19"))

    site.fob("workpieces", "approve", "INV-199", "--by", "controller", "--note", "agreed", "--set", "total=1900")
    site.fob("workpieces", "reject", "INV-200", "--by", "controller", "--note", "never ordered")
    assert site.fob("workpieces", "watch", "INV-199").stdout.splitlines()[-1].endswith("L2/output")
    decision = site.read("L2/output/INV-199/.outputs.json")["lib-worker:approval"]
    assert (decision["by"], decision["note"], decision["fields"]) == ("controller", "agreed", {"total": 1900})
    for address, word in ("L2/output/INV-199", "approved"), ("L2/dismissed/INV-200", "rejected"):
        (event,) = [event for event in site.events(address) if event["event"] == word]
        assert event["by"] == "controller" and event["at"]

    assert asked(site, "stations", "replay", "L1")["changed"] == []
    assert asked(site, "stations", "replay", "L2") == {
        "station": "L2", "replayed": 1, "outcome_only": 0, "changed": [], "undecided": []
    }  # fmt: skip
    check_station(1900)
    daemon.wait_for("reloaded")
    before = snapshot(site)
    report = asked(site, "stations", "replay", "L1")
    assert (report["replayed"], [each["id"] for each in report["changed"]]) == (200, named(range(191, 199)))
    assert report["changed"][0]["how"] == ["route: none -> large"]
    assert snapshot(site) == before
    assert "200 taken in" in site.audit().stdout
    daemon.stop()
