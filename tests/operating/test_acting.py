import functools
import json
import shutil
import time

from fob_worker.actions import clearing, deciding, restarting, retrying, rolling_back
from lib_worker.errors import FobError
from tests.core import forked
from tests.operating.commands import asked
from tests.support import conveyor, until

PAY = """
@define_step(slug="pay")
def pay(workpiece, ctx):
    with open("paid", "a") as paid:
        paid.write(workpiece.id + " ")
    ctx.checkpoint()

@define_step(slug="confirm", side_effects=False)
def confirm(workpiece):
    assert workpiece.id == "good" or Path("fixed").exists()
"""
UNDOABLE = """
from lib_worker.workflow import Action, Workflow, define_workflow

class Hold(Action):
    def main(self): Path("held").touch()
    def undo(self): Path("held").unlink()

@define_workflow(slug="hold")
class Holding(Workflow):
    def define(self): self.next(lambda: Hold())

@define_step(slug="confirm", side_effects=False)
def confirm(workpiece):
    assert Path("fixed").exists()
"""


def _or_refusal(action, floor):
    try:
        return action(floor)
    except FobError as error:
        return {"refused": [str(error)]}


def act(site, action, **arguments):
    forked.perform(site, functools.partial(_or_refusal, functools.partial(action, **arguments)))
    return json.loads((site.root / ".result").read_text())


def held_and_failed_further_on(site):
    site.steps(UNDOABLE)
    site.line("hold")
    site.station("L2", conveyor("L1/output", "L2"), "confirm")
    site.drop("one", "1")
    forked.complete(site)


def paying(site, *ids):
    site.steps(PAY)
    for id in ids:
        site.drop(id, id)
    return lambda: (site.root / "paid").read_text().split()


def test_a_retry_resumes_and_a_fresh_start_repeats_an_effect_only_when_told(site):
    paid = paying(site, "one", "two")
    site.line("pay", "confirm")
    site.run()
    assert "--repeat-effects" in site.fob("workpieces", "retry", "one", "--fresh", code=1).stderr
    site.fob("workpieces", "retry", "one", "--fresh", "--repeat-effects")
    site.fob("workpieces", "retry", "--match", "tw")
    site.write("fixed", "")
    site.run("--strict")
    assert paid() == ["one", "two", "one"]


def test_starting_again_from_a_receipt_leaves_one_live_copy(site):
    paid = paying(site, "one")
    site.line("pay")
    site.station("L2", conveyor("L1/output", "L2"), "confirm")
    site.run()
    assert "would repeat pay" in site.fob("workpieces", "retry", "one", "--from", "L1", code=1).stderr
    site.fob("workpieces", "retry", "one", "--from", "L1", "--repeat-effects")
    site.write("fixed", "")
    site.run("--strict")
    assert (paid(), site.bin("L2/output"), site.bin("L2/failed")) == (["one", "one"], ["one"], [])
    site.audit()


def test_only_an_approver_decides_and_only_on_the_fields_offered(site):
    site.line({"slug": "lib-worker:approval", "config": {"approvers": ["finance"], "fields": {"total": 5}}})
    site.drop("one", "1")
    site.run()
    approve = "workpieces", "approve", "one"
    assert "Its approvers: finance" in site.fob(*approve, code=1).stderr
    assert "'total'" in site.fob(*approve, "--by", "finance", "--set", "totl=6", code=2).stderr
    assert (
        "waits for approval"
        in site.fob("workpieces", "signal", "one", "--data", '{"decision": "approved"}', code=1).stderr
    )
    site.fob(*approve, "--by", "finance")
    assert "already" in site.fob("workpieces", "reject", "one", "--by", "finance", code=1).stderr


def test_a_pause_outlasts_a_restart_and_an_emptied_registry_takes_a_file_again(site):
    paying(site, "good")
    site.line("confirm", watch=True)
    site.fob("stations", "pause", "L1")
    daemon = site.start()
    until(lambda: site.bin("L0/output"))
    assert "L1 is paused" in site.run().stderr and site.bin("L0/output") == ["good"]
    site.fob("lines", "resume", "L")
    until(lambda: site.bin("L1/output"))
    refused = site.fob("lines", "empty-bins", "L", "--all", code=1, stdin="n\n")
    assert "1 in L1/output" in refused.stderr and site.bin("L1/output") == ["good"]
    site.fob("lines", "empty-bins", "L", "--all", stdin="y\n")
    assert site.bin("L1/output") == site.bin("L1/done") == []
    site.drop("good", "good")
    until(lambda: site.bin("L1/output"))
    daemon.stop()
    assert "1 taken in, 1 live" in site.audit().stdout


def test_pruning_spares_what_is_live_and_the_audit_still_passes(site):
    paying(site, "good", "stuck")
    site.line("pay")
    site.station("L2", conveyor("L1/output", "L2"), "confirm")
    site.run()
    assert "a number of days" in site.fob("prune", "--older-than", "1w", code=2).stderr
    assert asked(site, "prune", "--older-than", "1d", "--yes")["deleted"] == {}
    pruned = asked(site, "prune", "--older-than", "0", "--station", "L2", "--yes")
    assert pruned["deleted"] == {"L2/done": 1}
    site.line("pay", keep_done_days=0)
    daemon = site.start()
    daemon.wait_for("pruned 1 from L1/done")
    daemon.stop()
    assert [site.bin(bin) for bin in ("L1/done", "L2/failed", "L2/output")] == [["stuck"], ["stuck"], ["good"]]
    site.path("L2/output/good").rename(site.root / "collected")
    site.audit()
    site.fob("workpieces", "dismiss", "--line", "L", stdin="y\n")
    site.fob("stations", "empty-bins", "L2", "--all-bins", "--yes")
    assert site.bin("L2/dismissed") == []
    site.audit()


def test_starting_again_knows_of_an_effect_whose_receipt_was_pruned(site):
    paying(site, "good")
    site.line("confirm")
    site.station("L2", conveyor("L1/output", "L2"), "pay")
    forked.complete(site)
    act(site, clearing.prune, station="L2", days=0)
    assert "would repeat pay" in str(act(site, restarting.retry_from, station="L1", ids=["good"], by="me")["refused"])


def test_an_approval_is_of_the_values_that_were_shown(site):
    def offering(**fields):
        site.line({"slug": "lib-worker:approval", "config": {"fields": {"bank": "{{env.BANK}}", **fields}}})
        forked.complete(site)

    site.write(".env", "BANK=a-secret-name")
    site.drop("one", "1")
    site.drop("two", "2")
    offering(total=5)
    act(site, deciding.approve, id="one", by="me")
    offering(total=500)
    assert site.read("L1/output/one/.outputs.json")["lib-worker:approval"]["fields"] == {
        "bank": "a-secret-name",
        "total": 5,
    }
    act(site, deciding.approve, id="two", by="me")
    offering(total=5, payee="unseen")
    assert "payee" in site.read("L1/input/two/.progress/wait.json")["details"]["approval"]["fields"]


def test_a_retry_does_not_go_on_as_if_an_earlier_station_had_not_been_rolled_back(site):
    held_and_failed_further_on(site)
    act(site, rolling_back.rollback, id="one", by="me")
    site.write("fixed", "")
    assert "--from L1" in str(act(site, retrying.retry, filters={"line": "L"}, by="me")["refused"])
    assert act(site, restarting.retry_from, station="L1", ids=["one"], by="me")["refused"] == []
    forked.complete(site)
    assert (site.root / "held").exists() and site.bin("L2/output") == ["one"]
    assert "would repeat hold" in str(act(site, restarting.retry_from, station="L1", ids=["one"], by="me")["refused"])


def test_emptying_the_receipts_leaves_an_unfinished_workpiece_its_rollback(site):
    held_and_failed_further_on(site)
    act(site, clearing.empty_bins, bins=["done"], registry=False)
    act(site, rolling_back.rollback, id="one", by="me")
    assert not (site.root / "held").exists()


def test_a_rollback_with_no_copy_to_work_on_does_not_claim_success(site):
    held_and_failed_further_on(site)
    for address in "L1/done/one", "L2/failed/one":
        shutil.rmtree(site.path(address))
    assert "no receipt" in str(act(site, rolling_back.rollback, id="one", by="me").get("refused"))


def test_a_rollback_undoes_no_more_than_was_shown(site):
    site.steps(UNDOABLE)
    site.line("hold")
    site.drop("one", "1")
    forked.complete(site)
    shown = act(site, rolling_back.rollback, id="one", by="me", dry_run=True)
    site.station("L2", conveyor("L1/output", "L2"), "hold")
    forked.complete(site)
    assert "Nothing was undone" in str(act(site, rolling_back.rollback, id="one", by="me", shown=shown)["refused"])


def test_what_happens_while_a_question_stands_is_neither_pruned_nor_dismissed(site):
    held_and_failed_further_on(site)
    shown_at = time.time()
    site.write("fixed", "")
    act(site, retrying.retry, ids=["one"], by="me")
    forked.complete(site)
    assert act(site, clearing.prune, days=0, now=shown_at)["deleted"] == {}
    (site.root / "fixed").unlink()
    site.drop("one", "a namesake")
    forked.complete(site)
    assert act(site, deciding.dismiss, filters={"line": "L"}, by="me", now=shown_at)["changed"] == []


def test_a_workpiece_that_was_started_again_may_leave_by_an_earlier_exit(site):
    site.steps(
        """
        @define_step(slug="sort", side_effects=False)
        def sort(workpiece, ctx):
            if Path("odd").exists():
                workpiece.route("odd")
        """
    )
    site.line("sort")
    site.station("L2", conveyor("L1/output", "L2"), "sort")
    site.station("L3", conveyor("L2/output", "L3"), "lib-worker:approval")
    site.drop("one", "1")
    forked.complete(site)
    site.write("odd", "")
    act(site, restarting.retry_from, station="L1", ids=["one"], by="me")
    forked.complete(site)
    site.path("L1/output/odd/one").rename(site.root / "collected")
    assert forked.findings(site) == []
    assert act(site, clearing.prune, days=0)["spared"] == 0
