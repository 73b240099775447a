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
