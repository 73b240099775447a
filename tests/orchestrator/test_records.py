import base64
import itertools

import pytest

from fob_orc import limits
from fob_orc.errors import Refused
from lib_worker.errors import FobError
from lib_worker.reports import timestamp
from tests.orchestrator.rig import client, report, station


@pytest.fixture(autouse=True)
def _stations(rules):
    rules.definitions.push([], [station("L1", overridable=["batch_size"]), station("L2"), station("M1", "M")])


def send(orc, *reports):
    return orc.worker("local").report("project", None, reports)


def ids(orc, **filters):
    page = orc.records.list(**filters)
    return [record["id"] for record in page["data"]], page["page_context"]["total"]


def test_listings_are_newest_first_with_true_totals(orc, clock):
    runs = [("a", "L1", "completed"), ("b", "L2", "failed"), ("c", "M1", "completed"), ("d", "L1", "running")]
    for age, (id, code, status) in enumerate(reversed(runs)):
        send(orc, report(id, status, station=code, started_at=timestamp(clock.now - age)))
    tag = orc.tags.create({"name": "audit"})
    for id in "ac":
        orc.records.set_tags(id, [tag["id"]])
    assert ids(orc) == (list("dcba"), 4)
    assert ids(orc, line="L", limit=2) == (list("db"), 3)
    assert ids(orc, line="L", limit=2, page=2) == (["a"], 3)
    assert ids(orc, line="L", status="failed") == (["b"], 1)
    assert ids(orc, station="M1", line="L") == ([], 0)
    assert ids(orc, tag="audit") == (list("ca"), 2)
    assert ids(orc, tag="audit", station="L1", status="completed") == (["a"], 1)
    assert orc.tags.list()["data"][0]["usage"]["total"] == 2


def test_reports_give_one_result_in_any_order_and_any_number_of_times(rules):
    def parts(id):
        document = {"id": f"{id}-doc", "title": "t", "type": "markdown", "step_slug": "check", "content": "é"}
        final = report(id, "completed", 5, step_outputs={"check": 1}, documents=[document])
        return report(id, "running", 0, definition={"name": "as run"}), report(id, "running", 3), final

    for number, order in enumerate(itertools.permutations(range(3))):
        for place in order * 2:
            send(rules, parts(f"apart{number}")[place])
        send(rules, *(parts(f"together{number}")[place] for place in order))
    found = rules.records.list(status="completed", include=["step_outputs", "supporting_docs"])
    assert found["page_context"]["total"] == len(found["data"]) == 12
    for record in found["data"]:
        assert (record["done_count"], record["step_outputs"]) == (5, {"check": 1})
        assert (record["definition"], len(record["supporting_docs"])) == ({"name": "as run"}, 1)


def test_odd_text_is_kept_and_a_huge_output_is_cut(orc):
    odd = "nul\0 and not UTF-8 \udce9"
    outputs = {"names": {odd: [odd]}, "huge": "x" * limits.OUTPUTS_BYTES}
    assert send(orc, report("a", "failed", error=odd, report="y" * (2 << 20), step_outputs=outputs)) == {}
    record = orc.records.get("a", include=["report", "step_outputs"])
    assert record["error"] == r"nul\x00 and not UTF-8 \udce9"
    assert record["step_outputs"]["names"] == {odd: [odd]}
    assert "too large to record" in record["step_outputs"]["huge"]["cut"]
    assert len(record["report"]) == limits.REPORT_CHARACTERS
    assert "[Cut:" in record["report"][-100:]


def test_a_bad_report_is_rejected_alone(orc):
    rejected = send(orc, report("a", station="gone"), report("b", done=-1), report("c", started_at="x"), report("d"))
    assert set(rejected) == set("abc")
    assert ids(orc) == (["d"], 1)


def test_a_download_is_never_a_page(orc, http):
    page = b"<script>alert(1)</script>"
    document = {"id": "doc", "title": "t", "type": "file", "step_slug": "check", "filename": 'a"\r\n.html'}
    send(orc, report("a", documents=[document | {"content": base64.b64encode(page).decode()}]))
    answer = http.get("/api/v1/supporting-docs/doc/download")
    assert (answer.content, answer.headers["content-type"]) == (page, "application/octet-stream")
    assert answer.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22__.html"
    assert answer.headers["x-content-type-options"] == "nosniff"


def test_pruning_spares_unfinished_and_recent_runs(orc, clock):
    old = timestamp(clock.now - 1000)
    send(orc, report("old", started_at=old, completed_at=old), report("long", started_at=old))
    send(orc, report("running", "running", started_at=old))
    assert orc.records.prune(500, dry_run=True) == orc.records.prune(500) == 1
    assert ids(orc) == (["running", "long"], 2)


def test_overrides_must_be_taken_and_allowed(orc, rules, url):
    with pytest.raises(Refused, match="Did you mean 'limit'"):
        orc.runs.trigger("L1", {"limt": 1})
    assert orc.records.get(orc.runs.trigger("L1", {"limit": 1}))["step_overrides"] == {"limit": 1}
    with client(url, rules.keys.create("olga", "operator")) as operator:
        with pytest.raises(Refused, match="Only an admin"):
            operator.runs.trigger("L1", {"limit": 1})
        assert orc.records.get(operator.runs.trigger("L1", {"batch_size": 1}))["performed_by"] == "olga"


def test_overrides_that_could_not_be_sent_on_are_refused(orc, rules):
    for either, value in itertools.product((orc, rules), ([float("inf")], "x" * limits.OUTPUT_BYTES)):
        with pytest.raises(FobError, match=r"Infinity|256 KB"):
            either.runs.trigger("L1", {"limit": value})
    assert ids(orc) == ([], 0)


def test_an_idempotency_key_makes_a_repeat_harmless(orc):
    first = orc.runs.trigger("L1", idempotency_key="k")
    assert orc.runs.trigger("L1", idempotency_key="k") == first
    with pytest.raises(Refused, match="other overrides"):
        orc.runs.trigger("L1", {"limit": 2}, idempotency_key="k")
    assert ids(orc) == ([first], 1)
