"""Failures in bulk, search, metrics, and the counts behind them."""

import os
import re
import time

from prometheus_client.parser import text_string_to_metric_families

from fob_worker.monitoring import stock
from fob_worker.monitoring.readings import Readings
from fob_worker.pages.workpieces import documents
from lib_worker.bins import census
from lib_worker.layout import Bin
from lib_worker.project import Project
from tests.dashboard.office import hand_in, link_of, make_keys, payables
from tests.support import until
from tests.workflow.test_at_a_station import PAY, calls, line


def test_a_bulk_action_takes_exactly_the_group_that_was_shown(site, visitor):
    payables(site)
    owner = visitor(link_of(site.start()))
    hand_in(site, "A1", "L1/failed", error="order 17 is unknown", mend="order")
    hand_in(site, "A2", "L1/failed", error="order 18 is unknown", mend="order")
    hand_in(site, "B1", "L1/failed", error="order 19 is unknown to the bank", mend="order")
    until(lambda: "Retry all 2" in (page := owner.get("/failures").text) and "B1" in page)
    retry = owner.find("/failures", "/failures/retry")
    hand_in(site, "A3", "L1/failed", error="order 20 is unknown", mend="order")
    site.write("mended-order", "")
    assert "Retrying 2 workpieces." in owner.submit(retry).text
    until(lambda: site.bin("L1/output") == ["A1", "A2"])
    assert "nothing was done" in owner.submit(retry).text

    owner.submit(owner.find("/failures", r'/failures/dismiss[^"]*bank'), note="paid by hand")
    assert (site.bin("L1/failed"), site.bin("L1/dismissed")) == (["A3"], ["B1"])
    assert "paid by hand" in owner.get(owner.find("/workpieces?q=b1", r"/workpiece\?")).text
    assert "id=A3" in owner.find("/workpieces?q=order+20&inside=1", r"/workpiece\?")
    assert "id=B1" in owner.get("/workpieces?q=the+bank&inside=1").text
    site.audit()


def test_a_long_bin_is_paged_and_namesakes_are_told_apart(site, visitor):
    payables(site)
    for number in range(1, 61):
        site.write(f"temp/stations/L2/output/X~{number}/pointer.json", {"workpiece_id": "X", "uid": f"u{number}"})
    owner = visitor(link_of(site.start()))
    second = owner.get(owner.find("/workpieces?bin=L2/output", r'/workpieces[^"]*page=2')).text
    assert second.count("<b>X~") == 10
    assert "<dd>u37</dd>" in owner.get(owner.find("/workpieces?q=x~37", r"/workpiece\?")).text


def test_an_approver_sees_what_earlier_steps_of_the_station_made(site, visitor):
    site.steps("@define_step(slug='draft')\ndef draft(workpiece): workpiece.write_json('draft.json', 'drafted here')")
    site.line("draft", "lib-worker:approval", watch=True)
    owner = visitor(link_of(site.start()))
    site.drop("order.txt", "an order")
    assert "drafted here" in owner.get(owner.find("/approvals", "/approvals/review")).text


def test_one_that_was_edited_while_it_waited_can_start_over(site, visitor):
    site.steps("@define_step(slug='read', side_effects=False)\ndef read(workpiece): pass")
    site.line("read", "lib-worker:approval", watch=True)
    owner = visitor(link_of(site.start()))
    site.drop("order.txt", "an order")
    review = owner.find("/approvals", "/approvals/review")
    site.write("temp/stations/L1/input/order/order.txt", "another order")
    owner.submit(owner.find(review, "/approvals/approve"))
    page = owner.find("/failures", r"/workpiece\?")
    assert "Start over" in owner.get(page).text
    owner.submit(owner.find(page, r"/workpiece/retry\?fresh"))
    review = owner.find("/approvals", "/approvals/review")
    assert "another order" in owner.get(review).text
    owner.submit(owner.find(review, "/approvals/reject"))
    decisions = re.findall(r"<b>(\w+)</b> by", owner.get(page).text)
    assert decisions == ["Approved", "Retried", "Rejected"]


def test_a_message_opens_at_its_pdf_and_not_at_the_senders_logo():
    given = ["attachments/image001.png", "attachments/invoice.PDF", "log.jsonl", "message.eml"]
    shown = documents({"folder": "nowhere", "files": [{"name": name} for name in given]}, {"file": ""})
    assert [file["name"] for file in shown["files"]] == [given[1], given[0], given[3], given[2]]


def test_an_action_in_doubt_is_not_repeated_in_bulk_and_is_settled_on_its_own_page(site, visitor):
    line(site, PAY.format(True), watch=True)
    site.write("kill-send", "")
    owner = visitor(link_of(site.start()))
    assert "is in doubt" in owner.submit(owner.find("/failures", "/failures/retry")).text
    page = owner.find("/failures", r"/workpiece\?")
    assert "Workflow at L1" in owner.get(page).text
    redo = owner.find(page, r"/workpiece/retry\?resolve=redo")
    owner.submit(redo)
    until(lambda: calls(site) == ["hold", "send", "send"] and site.bin("L1/failed"))
    assert "failed anew" in owner.submit(redo).text  # a second click must not send it a third time
    owner.submit(owner.find(page, r"/workpiece/retry\?resolve=done"), result="REF-7")
    until(lambda: site.bin("L1/output"))
    assert (calls(site), site.read("L1/output/one/.outputs.json")["pay"]) == (["hold", "send", "send"], "REF-7")


def test_metrics_tell_of_bins_ages_steps_failures_and_the_outbox(site, visitor):
    payables(site)
    daemon = site.start()
    key = make_keys(site.root / "temp/orchestrator.db", prometheus="viewer")["prometheus"]
    hand_in(site, "bad", "L1/failed", error="no")
    hand_in(site, "large", "L2/input", total=2000)
    scraper = visitor(link_of(daemon).partition("/login")[0])

    def value(name, **labels):
        text = scraper.get("/metrics", auth=tuple(key.values())).raise_for_status().text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        (found,) = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        return found

    until(lambda: value("fob_step_duration_seconds_count", step="check") == 2)
    until(lambda: value("fob_outbox_backlog") == 0)
    until(lambda: value("fob_bin_workpieces", station="L2", bin="input") == 1)
    assert value("fob_step_duration_seconds_sum", step="check") > 0
    assert value("fob_bin_workpieces", station="L1", bin="failed") == 1
    assert value("fob_workpieces_total", station="L1", outcome="failed") == 1
    assert value("fob_oldest_age_seconds", station="L2") > value("fob_oldest_age_seconds", station="L1") == 0


def test_a_count_that_builds_on_the_last_agrees_with_the_disk(site):
    project, address, last = Project(site.root), Bin("L1", "output"), None

    def put(name):
        site.write(f"temp/stations/L1/output/{name}/pointer.json", {})

    changes = [
        lambda: put("a"),
        lambda: put("large/b"),
        lambda: site.write("temp/stations/L1/output/stray.txt", ""),
        lambda: site.path("L1/output/by-hand").mkdir(),
        lambda: put("by-hand"),
        lambda: put("large/c"),
        lambda: site.path("L1/output/a").rename(site.root / "collected"),
    ]
    for change in changes:
        change()
        last = stock.take(project, address, last)
        assert stock.size(last) == census.counts(project, "L1")["output"]
        os.utime(site.path("L1/output"), (1, 1))
        last = stock.take(project, address, last)


def test_a_namesake_does_not_inherit_an_age_or_a_cause(site):
    project = Project(site.root)

    def fail(message):
        site.write("temp/stations/L1/failed/a/pointer.json", {})
        site.write("temp/stations/L1/failed/a/error.json", {"failed_at": "", "name": "Fail", "message": message})

    fail("first")
    before = stock.failures(project, "L1", None)
    site.path("L1/failed/a").rename(site.root / "retried")
    until(lambda: time.time() > stock.oldest(before.stock) + 0.05)
    fail("second")
    after = stock.failures(project, "L1", before)
    assert [cause.text for cause in after.groups] == ["Fail: second"]
    assert stock.oldest(after.stock) > stock.oldest(before.stock)


def test_a_costly_reading_rests_until_someone_acts():
    def take(last):
        began = time.thread_time()
        while last and time.thread_time() - began < 0.3:
            pass
        return (last or 0) + 1

    readings = Readings()
    reading = readings.get("bin", take)
    for _ in range(5):
        readings.refresh([reading], 60)
    assert reading.value == 2
    readings.expire()
    readings.refresh([reading], 60)
    assert reading.value == 3
    readings.close()
