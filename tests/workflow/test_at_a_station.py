import contextlib
import sqlite3
import textwrap

import pytest

from tests.core import forked

OPENING = """
from lib_worker.workflow import *

def note(text):
    with open("calls.txt", "a") as calls:
        print(text, file=calls)

class Do(Action):
    def main(self):
        note(self.argument)
        if Path(f"kill-{self.argument}").exists():
            os._exit(1)
        assert not Path(f"break-{self.argument}").exists(), "refused"
        return self.idempotency_key

    def undo(self):
        note(f"undo-{self.argument}")
"""
PAY = """
    @define_workflow(slug="pay", rollback_on_error={})
    class Pay(Workflow):
        def define(self):
            self.next(lambda: self.save_at_step_start("began.json", self.argument) or Do("hold"))
            self.next(lambda: Do("send"))
"""


def line(site, source, *more, **fields):
    site.steps(OPENING + textwrap.dedent(source))
    site.line({"slug": "pay", "config": {"bank": "ours"}}, *more, **fields)
    site.drop("one.txt", "1")


def calls(site):
    return (site.root / "calls.txt").read_text().split()


def show(site, id="one"):
    return site.fob("workpieces", "show", id, env={"COLUMNS": "300"}).stdout


def test_the_example_pays_one_order_and_releases_the_hold_of_the_other(site):
    def ledger(query):
        with contextlib.closing(sqlite3.connect(site.root / "temp/payments-ledger.db")) as db, db:
            return dict(db.execute(query))

    balances, states = "SELECT name, cents FROM accounts", "SELECT payee, state FROM payments ORDER BY rowid"
    site.copy_examples()
    site.fob("lines", "run", "PY")
    assert (site.bin("PY1/output"), site.bin("PY1/failed")) == (["PAY-1"], ["PAY-2"])
    assert site.read("PY1/output/PAY-1/.outputs.json")["PY1_01_pay"]["paid_cents"] == 12000
    assert "old-printer is closed" in site.read("PY1/failed/PAY-2/error.json")["message"]
    assert ledger(states) == {"paper-mill": "confirmed", "old-printer": "released"}
    assert ledger(balances) == {"ours": 88000, "paper-mill": 12000, "old-printer": 0}
    assert all(words in show(site, "PAY-2") for words in ("Reserve", "undone", "Transfer", "rolled back"))

    ledger("UPDATE accounts SET is_open = 1")
    site.fob("workpieces", "retry", "PAY-2")
    site.fob("lines", "run", "PY", "--strict")
    site.fob("workpieces", "rollback", "PAY-1", "--yes")
    assert ledger(states) == {"paper-mill": "released", "old-printer": "confirmed"}
    assert ledger(balances) == {"ours": 55000, "paper-mill": 0, "old-printer": 45000}
    site.audit("PY")


def test_a_doubt_fails_the_workpiece_until_it_is_resolved_and_a_resolution_counts_once(site):
    line(site, PAY.format(True))
    site.write("kill-send", "")
    site.run()
    error = site.read("L1/failed/one/error.json")
    assert error["name"] == "InDoubt" and "--resolve" in error["message"] and "in doubt" in show(site)
    site.fob("workpieces", "retry", "one", code=1)
    site.path("L1/failed/one").rename(site.path("L1/input/one"))
    site.run()
    assert (site.bin("L1/failed"), calls(site)) == (["one"], ["hold", "send"])
    site.fob("workpieces", "retry", "one", "--resolve", "redo")
    site.run()
    assert (site.bin("L1/failed"), calls(site)) == (["one"], ["hold", "send", "send"])
    site.fob("workpieces", "retry", "one", "--resolve", "done", "--result", '"REF-7"')
    site.run("--strict")
    assert site.read("L1/output/one/.outputs.json")["pay"] == "REF-7"
    assert (site.read("L1/output/one/began.json"), calls(site)) == ({"bank": "ours"}, ["hold", "send", "send"])


def test_a_step_that_is_inserted_or_renamed_does_not_make_a_workflow_pay_again(site):
    stamp = '\n    @define_step(slug="stamp")\n    def stamp(workpiece): note("stamp")'
    line(site, PAY.format(False) + PAY.format(False).replace("pay", "renamed").replace("Pay", "Renamed") + stamp)
    site.write("kill-send", "")
    site.run()
    site.line("renamed")
    site.path("L1/failed/one").rename(site.path("L1/input/one"))
    forked.complete(site)
    assert "lost the step pay" in site.read("L1/failed/one/error.json")["message"]
    site.line("stamp", "pay")
    site.path("L1/failed/one").rename(site.path("L1/input/one"))
    forked.complete(site)
    site.fob("workpieces", "retry", "one", "--resolve", "done")
    forked.complete(site)
    assert (site.bin("L1/output"), calls(site)) == (["one"], ["hold", "send", "stamp"])


def test_each_action_and_step_makes_its_own_child_once_though_all_give_one_id(site):
    source = """
    class Make(Action):
        def main(self):
            if self.argument == "after" and not Path("mended").exists():
                raise ValueError("not yet")
            self.ctx.create_workpiece("part", files={"by.txt": self.argument})
            assert self.argument != "last" or Path("mended-too").exists()

    @define_workflow(slug="pay")
    class Pay(Workflow):
        def define(self):
            self.next(lambda: Make("before")).next(lambda: Make("after")).next(lambda: Make("last"))

    @define_step(slug="later")
    def later(workpiece, ctx):
        if not (asked := ctx.state_dir / "asked").exists():
            asked.touch()
            raise Wait(seconds=0)
        ctx.create_workpiece("other", files={"by.txt": "later"})

    @define_step(slug="sooner")
    def sooner(workpiece, ctx):
        ctx.create_workpiece("other", files={"by.txt": "sooner"})
    """
    line(site, source, "sooner", "later")
    for mend in "mended", "mended-too":
        forked.complete(site)
        site.write(mend, "")
        site.path("L1/failed/one").rename(site.path("L1/input/one"))
    forked.complete(site)
    makers = sorted(path.read_text() for path in site.path("L1/output").glob("*/by.txt"))
    assert makers == ["after", "before", "last", "later", "sooner"]


@pytest.mark.parametrize("by_itself", [True, False])
def test_a_fresh_start_after_a_rollback_has_new_keys(site, by_itself):
    line(site, "")
    site.steps(
        OPENING.replace("note(self.argument)", "note(self.idempotency_key)") + textwrap.dedent(PAY.format(by_itself))
    )
    broken = site.write("break-send", "")
    forked.complete(site)
    if not by_itself:
        site.fob("workpieces", "rollback", "one", "--yes")
    broken.unlink()
    site.fob("workpieces", "retry", "one", "--fresh", "--repeat-effects")
    forked.complete(site)
    assert calls(site)[2] == "undo-hold" and len(set(calls(site))) == 5


def test_a_rollback_names_the_action_in_doubt_that_it_left(site):
    line(site, PAY.format(False))
    site.write("kill-send", "")
    site.run()
    said = site.fob("workpieces", "rollback", "one", "--yes").stdout
    assert "in doubt: Do in step 1" in said and calls(site) == ["hold", "send", "undo-hold"]


def test_a_retry_goes_on_from_the_failed_action_and_after_a_rollback_starts_anew(site):
    line(site, PAY.format(False))
    broken = site.write("break-send", "")
    site.run()
    site.fob("workpieces", "retry", "one")
    site.run()
    site.fob("workpieces", "rollback", "one", "--yes")
    broken.unlink()
    site.fob("workpieces", "retry", "one")
    site.run("--strict")
    assert calls(site) == ["hold", "send", "send", "undo-hold", "hold", "send"]


def test_a_finished_workpiece_that_comes_again_is_paid_again_only_after_a_rollback(site):
    def again():
        site.path("L1/output/one").rename(site.path("L1/input/one"))
        site.run("--strict")
        return site.read("L1/output/one/.outputs.json")["pay"]

    line(site, PAY.format(False))
    site.run("--strict")
    key = site.read("L1/output/one/.outputs.json")["pay"]
    assert again() == key
    site.fob("workpieces", "rollback", "one", "--yes")
    assert again() != key
    assert calls(site) == ["hold", "send", "undo-send", "undo-hold", "hold", "send"]


def test_a_workflow_rolled_back_after_a_later_step_failed_is_run_again_by_a_retry(site):
    later = """
    @define_step(slug="later")
    def later(workpiece):
        assert Path("fixed").exists()
    """
    line(site, PAY.format(False) + later, "later")
    site.run()
    site.fob("workpieces", "rollback", "one", "--yes")
    site.write("fixed", "")
    site.fob("workpieces", "retry", "one")
    site.run("--strict")
    assert calls(site) == ["hold", "send", "undo-send", "undo-hold", "hold", "send"]


@pytest.mark.parametrize("after_the_last_entry", [0, 1])
def test_a_kill_between_failing_and_reaching_failed_is_no_retry(site, tmp_path, after_the_last_entry):
    line(site, PAY.format(True))
    site.write("break-send", "")
    site.run(env={"FOB_FAULT_TRACE": str(tmp_path / "trace")})
    points = (tmp_path / "trace").read_text().split()
    at = len(points) - 1 - points[::-1].index("journal.synced") + after_the_last_entry
    site.drop("two.txt", "2")
    fault = f"{points[at]}:{points[: at + 1].count(points[at])}"
    assert site.run(code=None, env={"FOB_FAULT": fault}).returncode < 0
    site.run()
    assert (site.bin("L1/failed"), calls(site)) == (["one", "two"], ["hold", "send", "undo-hold"] * 2)


def test_a_waiting_workflow_lets_others_pass_and_says_why_it_waits(site):
    source = """
        class Send(Do):
            watch_seconds = 3600

            def main(self):
                return Action.IN_PROGRESS if super().main() and self.argument == "one" else "sent"

            def watcher(self):
                return "arrived"

        @define_workflow(slug="pay")
        class Pay(Workflow):
            def define(self):
                self.next(lambda: Send(self.workpiece.id)).next(self.check)

            def check(self):
                if self.workpiece.id == "two" and not self.ctx.signal:
                    raise ConnectionError("the rates are down")
    """
    line(site, source)
    site.drop("two.txt", "2")
    site.drop("zed.txt", "3")
    site.run()
    assert (site.bin("L1/input"), site.bin("L1/output")) == (["one", "two"], ["zed"])
    assert "Send in step 0 (next) of Pay is in progress" in show(site) and "the rates are down" in show(site, "two")
    for id in "one", "two":
        site.fob("workpieces", "signal", id, "--data", '{"go": true}')
    site.run("--strict")
    assert (site.bin("L1/output"), calls(site)) == (["one", "two", "zed"], ["one", "two", "zed"])
