"""A small payables line with a dashboard, and visitors to it."""

import html
import re

import httpx

from fob_orc.rules import Orchestrator
from tests.support import conveyor, intake, until

STEPS = """
@define_step(slug="check", side_effects=False)
def check(workpiece, ctx):
    invoice = workpiece.read_json("invoice.json")
    if invoice.get("report"):
        ctx.attach_report(invoice["report"])
    for name, text in invoice.get("files", {}).items():
        (workpiece.path / name).write_bytes(text.encode("latin-1"))
        ctx.attach_file(name, workpiece.path / name)
    if invoice.get("error") and not Path(f"mended-{invoice.get('mend')}").exists():
        raise Fail(invoice["error"])
    if invoice.get("total", 0) > 1000:
        workpiece.route("large")
    return {"total": invoice.get("total", 0)}
"""
APPROVAL = {"prompt": "Pay {{check.total}}?", "fields": {"total": "{{check.total}}", "memo": "two\nlines"}}


def payables(site, approvers=()):
    """L0 takes invoices in, L1 checks them, and at L2 the large ones wait for approval."""
    site.steps(STEPS)
    site.station("L0", intake(save_as="invoice.json"), watch_enabled=True)
    site.station("L1", conveyor("L0/output", "L1"), "check", watch_enabled=True)
    approval = {"slug": "lib-worker:approval", "config": APPROVAL | {"approvers": list(approvers)}}
    site.station("L2", conveyor("L1/output/large", "L2"), approval, watch_enabled=True)


def hand_in(site, name, bin, **invoice):
    site.drop(f"{name}.json", {"name": ascii(name), **invoice})
    until(lambda: name in site.bin(bin))
    if bin == "L2/input":
        until(site.path(f"{bin}/{name}/.progress/wait.json").exists)


def make_keys(database, **roles):
    with Orchestrator(database) as orchestrator:
        made = {name: orchestrator.keys.create(name, role) for name, role in roles.items()}
    return {name: {"api_key": key["api_key"], "api_secret": key["api_secret"]} for name, key in made.items()}


def link_of(daemon):
    return re.search(r"dashboard at (\S+)", daemon.output)[1]


def address_of(daemon):
    return link_of(daemon).partition("/login")[0]


class Visitor(httpx.Client):
    """Reads pages and sends their forms, without a browser."""

    def __init__(self, address):
        super().__init__(base_url=address, follow_redirects=True, timeout=60, trust_env=False)

    def find(self, path, pattern):
        """The first address on a page that matches, once there is one."""
        found = until(lambda: re.search(rf'(?:href|action)="({pattern}[^"]*)"', self.get(path).text))
        return html.unescape(found[1])

    def submit(self, action, **fields):
        csrf = re.search(r'name="csrf" value="([^"]+)"', self.get("/nowhere").text)[1]
        return self.post(action, data={"csrf": csrf, **fields})
