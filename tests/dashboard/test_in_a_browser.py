"""The dashboard as a clerk uses it, in Chromium."""

import base64
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.office import address_of, hand_in, link_of, make_keys, payables
from tests.support import Site, need, until

expect.set_options(timeout=60_000)
SCRIPT = "<script>localStorage.ran = 1</script><img src=x onerror=localStorage.ran=1>"
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7").decode("latin-1")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    program, site = need("chromium"), Site(tmp_path_factory.mktemp("office"))
    payables(site, approvers=["payer"])
    try:
        daemon = site.start()
        keys = make_keys(site.root / "temp/orchestrator.db", payer="operator", clerk="operator", auditor="viewer")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program)
            yield SimpleNamespace(site=site, daemon=daemon, keys=keys, browser=browser, address=address_of(daemon))
    finally:
        site.close()


@pytest.fixture
def page(office, request):
    with office.browser.new_context(base_url=office.address, **getattr(request, "param", {})) as context:
        context.set_default_timeout(60_000)
        faults, requested = [], []
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: faults.extend([line.text] * ("Content Security Policy" in line.text)))
        context.on("request", lambda request: requested.append(request.url))
        yield context.new_page()
    assert not faults
    assert [url for url in requested if url.startswith("http") and not url.startswith(office.address)] == []


def log_in(page, key, path="/"):
    page.context.clear_cookies()
    page.goto(path)
    page.get_by_label("Key").fill(key["api_key"])
    page.get_by_label("Secret").fill(key["api_secret"])
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def test_counts_change_as_a_file_is_dropped_and_a_failed_invoice_is_retried(office, page):
    site = office.site
    page.goto(link_of(office.daemon))
    assert page.url == f"{office.address}/"
    expect(page.locator(".graph svg path")).to_have_count(2)
    before = len(site.bin("L1/failed"))
    site.drop("INV-1.json", {"error": "no such supplier", "mend": "supplier"})
    failed = page.locator('[data-bin="L1/failed"]')
    expect(failed).to_have_text(str(before + 1))

    failed.click()
    page.get_by_role("link", name="INV-1").click()
    expect(page.locator(".notice.bad b")).to_have_text("no such supplier")
    expect(page.locator("pre.viewer")).to_contain_text('"mend": "supplier"')
    site.write("mended-supplier", "")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("INV-1 Output")
    assert "INV-1" in site.bin("L1/output")
    expect(page.locator(".timeline").last).to_contain_text("Retried by")


def test_only_an_approver_approves_and_may_correct_a_field(office, page):
    site = office.site
    hand_in(site, "INV-2", "L2/input", total=7300, files={"scan.gif": PIXEL, "scan.pdf": "%PDF-1.4"})
    log_in(page, office.keys["clerk"], "/approvals")
    page.get_by_role("link", name="View INV-2").click()
    expect(page.get_by_text("Only payer can decide on this.")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    log_in(page, office.keys["payer"], "/approvals")
    page.get_by_role("link", name="Review INV-2").click()
    expect(page.locator("iframe.viewer")).to_have_attribute("title", "scan.pdf")
    page.get_by_label("Total").fill("a lot")
    page.get_by_label("Note").fill("less the discount")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("total must be the same kind of value")
    page.get_by_label("Total").fill("7154")
    page.get_by_label("Total").press("Enter")
    page.get_by_role("link", name="scan.gif").click()
    expect(page.locator(".viewer img")).to_have_js_property("naturalWidth", 1)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_have_text("Approved INV-2.")

    until(lambda: "INV-2" in site.bin("L2/output"))
    decision = site.read("L2/output/INV-2/.outputs.json")["lib-worker:approval"]
    assert (decision["by"], decision["note"]) == ("payer", "less the discount")
    assert decision["fields"] == {"total": 7154, "memo": "two\nlines"}


def test_rejecting_asks_first(office, page):
    hand_in(office.site, "INV-3", "L2/input", total=2000)
    log_in(page, office.keys["payer"], "/approvals")
    page.get_by_role("link", name="Review INV-3").click()
    page.get_by_role("button", name="Reject…").click()
    assert "INV-3" in office.site.bin("L2/input")
    page.get_by_role("button", name="Reject", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("Rejected INV-3.")
    assert "INV-3" in office.site.bin("L2/dismissed")


def test_a_viewer_sees_everything_and_cannot_act(office, page):
    hand_in(office.site, "INV-4", "L1/failed", error="for the auditor")
    log_in(page, office.keys["clerk"], "/failures")
    retry = page.locator(".cause", has_text="INV-4").locator("form").last.get_attribute("action")
    log_in(page, office.keys["auditor"])
    for path, text in ("/", "L1"), ("/stations", "L1"), ("/failures", "INV-4"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main button")).to_have_count(0)
    csrf = page.locator("[name=csrf]").input_value()
    for action in retry, retry.replace("retry", "dismiss", 1), "/pause?line=L", "/stations/L1/run":
        answer = page.request.post(action, form={"csrf": csrf})
        assert answer.status == 403 and "has the role viewer" in answer.text()
    assert "INV-4" in office.site.bin("L1/failed")


@pytest.mark.parametrize("page", [{"bypass_csp": True}], indirect=True, ids=["by escaping alone"])
def test_scripts_in_ids_errors_reports_and_files_stay_text(office, page):
    id = "\"'><img src=x onerror=localStorage.ran=1>"
    svg = '<svg xmlns="http://www.w3.org/2000/svg"><script>localStorage.ran = 1</script></svg>'
    report = f"**Checked** {SCRIPT} [more](javascript:localStorage.ran=1) ![logo](http://127.0.0.1/logo.png)"
    files = {"page.html": SCRIPT, "logo.svg": svg, "fake.pdf": SCRIPT}
    hand_in(office.site, id, "L1/failed", error=SCRIPT, mend="script", report=report, files=files)
    log_in(page, office.keys["clerk"], "/failures")
    expect(page.get_by_role("heading", name=SCRIPT)).to_be_visible()
    page.get_by_role("link", name=id).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(id)
    office.site.write("mended-script", "")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{id} Output")
    addresses = []
    for name, text in files.items():
        page.get_by_role("link", name=name).click()
        expect(page.locator("#files [aria-current]")).to_have_text(name)
        expect(page.locator("pre.viewer")).to_have_text(text)
        addresses.append(page.get_by_role("link", name="Download").get_attribute("href") + "&inline=1")

    record = page.locator(".timeline .complete a").get_attribute("href")
    until(lambda: "Checked" in page.request.get(record).text())
    page.goto(record)
    expect(page.locator(".prose strong")).to_have_text("Checked")
    expect(page.locator(".prose")).to_contain_text(SCRIPT)
    expect(page.locator("main img, main script, main a[href^=javascript]")).to_have_count(0)
    addresses.append(page.get_by_role("link", name="logo.svg").get_attribute("href") + "/file?inline=1")
    for address in addresses:
        with page.expect_download():
            page.evaluate("address => { location = address }", address)
    assert page.evaluate("localStorage.ran") is None


def test_pause_cancel_resume_and_run(office, page):
    site = office.site
    log_in(page, office.keys["clerk"])
    page.get_by_role("button", name="Pause L1").click()
    expect(page.get_by_label("Station L1")).to_contain_text("Paused")
    hand_in(site, "INV-5", "L0/output")
    page.goto("/stations")
    page.get_by_role("button", name="Run L1").click()
    page.get_by_role("button", name="Cancel run…").click()
    page.get_by_role("button", name="Cancel run", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Cancelled")
    page.goto("/")
    page.get_by_role("button", name="Resume line L").click()
    until(lambda: "INV-5" in site.bin("L1/output"))

    page.get_by_role("link", name="Stations").click()
    page.get_by_role("button", name="Run L0").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile(r"L0\s+Completed"))
    expect(page.locator(".timeline")).to_contain_text("by clerk")
