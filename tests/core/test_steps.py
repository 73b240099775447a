import json
import os
import re

import pytest

from fob_worker.actions.deciding import approve
from lib_worker import Wait, templates
from lib_worker.errors import FobError
from tests.core import forked
from tests.support import conveyor, intake


def by_hand(site, name, pointer="{}", station="L1"):
    return site.write(f"temp/stations/{station}/input/{name}/pointer.json", pointer).parent


def test_outputs_and_templates_reach_later_steps_and_stations(site):
    site.write(".env", 'TRICK="{{env.HOME}}"\n')
    site.steps("""
        from decimal import Decimal
        from pydantic import BaseModel

        class Total(BaseModel):
            total: Decimal

        @define_step(slug="seed")
        def seed(ctx):
            return [ctx.create_workpiece("A", source="erp", files={"in/a.txt": "a"}) for _ in range(2)]

        @define_step(slug="rates")
        def rates():
            return {"all": [7, 19]}

        @define_step(slug="add")
        async def add(workpiece, config) -> Total:
            workpiece.write_json("config.json", config)
            return {"total": "1.10"}

        @define_step(slug="use")
        def use(workpiece, config):
            workpiece.write_json("used.json", [config, workpiece.outputs, workpiece.pointer["source"]])
    """)
    site.station("L0", "seed")
    config = {"rate": "{{rates.all.1}}", "text": "at {{rates.all.0}}%", "trick": "{{env.TRICK}}"}
    site.station("L1", conveyor("L0/output", "L1"), "rates", {"slug": "add", "config": config})
    site.station("L2", conveyor("L1/output", "L2"), {"slug": "use", "config": {"total": "{{add.total}}"}})
    forked.complete(site)
    forked.complete(site)
    assert site.bin("L2/output") == ["A"]
    assert site.read("L2/output/A/config.json") == {"rate": 19, "text": "at 7%", "trick": "{{env.HOME}}"}
    assert site.read("L2/output/A/used.json") == [{"total": "1.10"}, {"add": {"total": "1.10"}}, "erp"]
    assert [event["event"] for event in site.events("L2/output/A")][-2:] == ["station_started", "station_complete"]


def test_step_files_import_each_other_and_src(site):
    site.write("src/money.py", "RATE = 19")
    site.write("src/steps/email.py", "NAME = 'mine'")
    site.steps("import money\nfrom src.money import RATE\ndef vat(): return money.RATE + RATE", "taxes")
    site.steps(
        """
        import email.message
        from taxes import vat
        from ..email import NAME

        @define_step(slug="work")
        def work(workpiece):
            workpiece.write_json("out.json", [vat(), NAME])
        """,
        "deep/01-work",
    )
    site.station("L1", "work")
    by_hand(site, "A")
    site.run()
    assert site.read("L1/output/A/out.json") == [38, "mine"]


def test_a_key_outlasts_an_inserted_step_and_no_two_steps_share_one(site):
    site.steps("""
        @define_step(slug="pay")
        def pay(workpiece, ctx):
            with open("keys", "a") as keys:
                print(ctx.idempotency_key, file=keys)

        @define_step(slug="check")
        def check(workpiece):
            assert Path("mended").exists()
    """)
    site.line("pay", "check")
    site.drop("a.txt", "a")
    forked.complete(site)
    site.write("mended", "")
    site.line("check", "pay", "pay")
    site.path("L1/failed/a").rename(site.path("L1/input/a"))
    forked.complete(site)
    first, again, twin = (site.root / "keys").read_text().split()
    assert first == again != twin


def test_a_failed_workpiece_is_its_untouched_input_and_mv_retries_it(site):
    site.steps("""
        @define_step(slug="work")
        def work(workpiece, ctx):
            with open("keys", "a") as keys:
                print(ctx.idempotency_key, ctx.attempt, file=keys)
            (workpiece.path / "a.txt").write_text("spoilt")
            (workpiece.path / "pointer.json").unlink()
            workpiece.log("tried", attempt=ctx.attempt)
            if not Path("mended").exists():
                raise KeyError("vendor")
    """)
    site.line("work", retry={"attempts": 3, "base_seconds": 0.01})
    site.drop("a.txt", "a")
    forked.complete(site)
    error = site.read("L1/failed/a/error.json")
    assert (error["name"], error["step"], error["attempts"]) == ("KeyError", "work", 3)
    assert "steps.py" in error["stack"]
    assert site.path("L1/failed/a/a.txt").read_text() == "a"
    assert site.path("L1/failed/a/.progress/work/a.txt").read_text() == "spoilt"
    assert [event["attempt"] for event in site.events("L1/failed/a") if event["event"] == "tried"] == [1, 2, 3]

    site.write("mended", "")
    site.path("L1/failed/a").rename(site.path("L1/input/a"))
    forked.complete(site)
    for bin in "output", "done":
        assert sorted(os.listdir(site.path(f"L1/{bin}/a"))) == ["a.txt", "log.jsonl", "pointer.json"]
    keys, attempts = zip(*map(str.split, (site.root / "keys").read_text().splitlines()), strict=True)
    assert len(set(keys)) == 1 and attempts == ("1", "2", "3", "1")

    site.path("L1/output/a").rename(site.path("L1/input/a"))
    forked.complete(site)
    assert (site.bin("L1/done"), site.bin("L1/output")) == (["a", "a~2"], ["a"])


def test_damaged_and_misbehaving_workpieces_fail_alone(site, tmp_path):
    site.steps("""
        @define_step(slug="work")
        def work(workpiece, ctx):
            match workpiece.id:
                case "set": return {1}
                case "nan": return float("nan")
                case "exit": sys.exit(3)
                case "route": workpiece.route("../..")
                case "child": ctx.create_workpiece("../x")
                case "write": workpiece.write_json("../x.json", 1)
                case "report": ctx.attach_report(None)
                case "claim": ctx.claim(None)
    """)
    site.station("L1", "work", retry={"attempts": 1})
    outside = tmp_path / "outside"
    outside.write_text("private")
    for name in "set", "nan", "exit", "route", "child", "write", "report", "claim", "fine":
        by_hand(site, name)
    by_hand(site, "pointer", "{")
    (by_hand(site, "link") / "a.txt").symlink_to(outside)
    (by_hand(site, "log") / "log.jsonl").symlink_to(outside)
    os.mkfifo(by_hand(site, "pipe") / "a.txt")
    (by_hand(site, "own") / "error.json").write_text('"mine"')
    site.write("temp/stations/L1/input/stray.txt", "")
    forked.run(site)
    assert site.bin("L1/output") == ["fine", "own"]
    assert site.read("L1/output/own/error.json") == "mine"
    causes = {
        "set": "Step work returned something that is not JSON",
        "nan": "not JSON",
        "exit": "exit(3)",
        "route": "cannot name a sub-bin",
        "child": "cannot be a workpiece id",
        "write": "not a path inside",
        "report": "A report must be text",
        "claim": "None cannot be claimed",
        "pointer": "pointer.json cannot be read",
        "link": "symbolic link",
        "log": "symbolic link",
        "pipe": "not a plain file",
    }
    assert {name: cause in site.read(f"L1/failed/{name}/error.json")["message"] for name, cause in causes.items()} == (
        dict.fromkeys(causes, True)
    )
    assert outside.read_text() == "private" and os.listdir(site.path("L1/input")) == ["stray.txt"]
    assert "private" not in site.path("L1/failed/log/log.jsonl").read_text()


def test_a_wait_resumes_at_its_step_and_an_edited_input_fails(site):
    site.steps("""
        @define_step(slug="first")
        def first(workpiece, ctx):
            with open("calls", "a") as calls:
                print(workpiece.id, file=calls)
            workpiece.write_json("first.json", 1)
            ctx.create_workpiece(f"{workpiece.id}-1")
            return "kept"

        @define_step(slug="second")
        def second(workpiece, ctx):
            ctx.create_workpiece(f"{workpiece.id}-2")
            if ctx.signal is None:
                raise Wait(reason="for a word")
            assert workpiece.read_json("first.json") == 1
            return [workpiece.outputs["first"], ctx.signal]

        @define_step(slug="third")
        def third(workpiece, ctx):
            assert ctx.signal is None
    """)
    site.line("first", "second", "third")
    for name in "ab":
        site.drop(f"{name}.txt", name)
    assert forked.complete(site)["notes"] == ["L1: 2 waiting, for a signal or an approval."]
    assert site.bin("L1/input") == ["a", "b"] and os.listdir(site.path("L1/doing")) == []
    site.path("L1/input/b/b.txt").write_text("edited")
    for name in "ab":
        site.fob("workpieces", "signal", name, "--data", '"go"')
    forked.complete(site)
    assert (site.root / "calls").read_text().split() == ["a", "b"]
    assert site.bin("L1/output") == ["a-1", "a-2"]
    assert site.read("L1/output/a-2/.outputs.json")["second"] == ["kept", "go"]
    assert site.read("L1/output/a-2/pointer.json").items() >= {"parent": "a", "siblings": 2}.items()
    assert "retry --fresh" in site.read("L1/failed/b/error.json")["message"]


def test_a_once_per_run_step_resumes_after_a_wait_and_starts_afresh_after_success(site):
    site.steps("""
        def note(*words):
            with open("calls", "a") as calls:
                print(*words, file=calls)

        @define_step(slug="first")
        def first():
            note("first", "-")
            return 5

        @define_step(slug="second")
        def second(ctx, config):
            note("second", ctx.idempotency_key)
            assert config == {"n": 5}
            if not (ctx.state_dir / "asked").exists():
                (ctx.state_dir / "asked").touch()
                raise Wait(seconds=0.01)
    """)
    site.station("L0", "first", {"slug": "second", "config": {"n": "{{first}}"}})
    forked.complete(site)
    forked.complete(site)
    steps, keys = zip(*map(str.split, (site.root / "calls").read_text().splitlines()), strict=True)
    assert steps == ("first", "second", "second") * 2
    assert keys[1] == keys[2] != keys[4] == keys[5]


def test_a_station_wide_wait_holds_the_others_back_across_restarts(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): raise Wait(seconds=600, scope="station", reason="429")')
    site.station("L1", "work")
    for name in "abc":
        by_hand(site, name)
    for _ in range(2):
        assert "L1 holds off until" in forked.run(site)["notes"][0]
        assert [path.parts[-3] for path in site.path("L1/input").glob("*/.progress/wait.json")] == ["a"]


def test_conveyors_take_batches_in_natural_order_and_leave_sub_bins(site):
    site.steps("""
        @define_step(slug="work")
        def work(workpiece):
            with open("calls", "a") as calls:
                print(workpiece.id, file=calls)
    """)
    site.station("L0", intake())
    site.station("L1", conveyor("L0/output", "L1", batch_size=2), "work")
    for name in "n10", "n9", "n1", "held/n2":
        site.write(f"temp/stations/L0/output/{name}/pointer.json", "{}")
    site.fob("stations", "run", "L1")
    assert (site.root / "calls").read_text().split() == ["n1", "n9"]
    (record,) = json.loads(site.orc("work-records", "list", "--json").stdout)
    output = json.loads(site.orc("work-records", "show", record["id"], "--json").stdout)["step_outputs"]
    assert output["lib-worker:move_files"] == {
        "moved_count": 2,
        "total_available": 3,
        "left_count": 1,
        "entries": ["n1", "n9"],
    }
    forked.complete(site)
    assert (site.bin("L1/output"), site.bin("L0/output/held")) == (["n1", "n10", "n9"], ["n2"])


def test_a_station_that_takes_in_and_works_does_both(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): workpiece.write_json("worked.json", True)')
    site.station("L0", intake(), "work")
    site.drop("a.txt", "a")
    forked.complete(site)
    assert site.read("L0/output/a/worked.json") is True


def test_a_secret_is_in_no_log_error_file_or_record(site):
    secret = "s3cr3t/+ &value"
    site.write(".env", f'BANK="{secret}"\nPIN=73918264\n')
    site.steps("""
        import subprocess
        from urllib.parse import quote

        @define_step(slug="once")
        def once(ctx, config):
            ctx.attach_report(f"used {config['key']}")
            return config | {"pin": int(config["pin"])}

        @define_step(slug="work")
        def work(workpiece, ctx, config):
            key = config["key"]
            print("printed", key[:5], end="", flush=True)
            print(key[5:])
            subprocess.run(["echo", "echoed", key])
            ctx.log.info("logged %s", key)
            workpiece.log("called", url=f"https://bank.example/?k={quote(key)}")
            if workpiece.id == "bad":
                raise ValueError(f"refused {key!r}")
            return key
    """)
    config = {"key": "{{env.BANK}}", "pin": "{{env.PIN}}"}
    site.line(*({"slug": slug, "config": config} for slug in ("once", "work")))
    for name in "good", "bad":
        site.drop(name, name)
    printed = site.run().stderr
    assert all(f"[L1 good] {verb} ***" in printed for verb in ("printed", "logged")) and "echoed ***" in printed
    files = [path for path in (site.root / "temp").rglob("*") if path.is_file()]
    holding = [path for path in files if re.search(b"s3cr3t|73918264", path.read_bytes())]
    assert holding == [site.path("L1/output/good/.outputs.json")] and "s3cr3t" not in printed
    assert site.read("L1/output/good/.outputs.json") == {"work": secret}


def test_a_run_says_where_its_step_failed_and_what_it_skipped(site):
    site.steps('@define_step(slug="total")\ndef total(): json.loads("")')
    site.station("L0", "total")
    site.station("L1", "total", is_enabled=False)
    result = forked.run(site)
    assert result["runs"][0]["error"].endswith("(char 0) (src/steps/steps.py, line 5)")
    assert result["notes"] == ["L1 is disabled, and did not run. Set is_enabled in its file."]


def test_an_error_of_fob_is_shown_without_the_name_of_its_class(site):
    site.steps('@define_step(slug="first")\ndef first(): return {}\n@define_step(slug="use")\ndef use(config): pass')
    site.station("L0", "first", {"slug": "use", "config": {"total": "{{first.total}}"}})
    assert forked.run(site)["runs"][0]["error"].startswith("Step use failed: {{first.total}}: the output")


def test_a_stray_file_uses_up_no_start_of_a_rate_limit(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece): pass')
    site.station("L1", "work", rate_limit="1/hour")
    site.write("temp/stations/L1/input/a.txt", "")
    by_hand(site, "b")
    assert forked.run(site)["notes"] == [] and site.bin("L1/output") == ["b"]


def test_the_wait_of_a_step_that_has_gone_holds_nothing_back(site):
    site.steps('@define_step(slug="old")\ndef old(): raise Wait(600)\n@define_step(slug="new")\ndef new(): pass')
    site.station("L0", "old")
    assert "holds off" in forked.run(site)["notes"][0]
    site.station("L0", "new")
    assert [run["status"] for run in forked.run(site)["runs"]] == ["completed"]


def test_approvers_may_come_from_the_environment(site):
    site.write(".env", "BOSS=alice\nLINK=hidden-path\n")
    config = {"approvers": ["{{env.BOSS}}"], "prompt": "See {{env.LINK}}"}
    site.station("L1", {"slug": "lib-worker:approval", "config": config})
    by_hand(site, "a")
    site.run()
    assert "hidden-path" not in site.path("L1/input/a/.progress/wait.json").read_text()
    with forked.open_floor(site.root) as floor:
        assert approve(floor, "a", by="alice")["changed"] == ["L1/input/a"]


def test_a_wait_until_a_time_in_milliseconds_is_refused():
    with pytest.raises(ValueError, match="seconds since 1970"):
        Wait(until=1_800_000_000_000)


def test_a_variable_without_its_prefix_is_recognised():
    with pytest.raises(FobError, match=r"Did you mean \{\{env\.HR_TOKEN\}\}"):
        templates.resolve("{{HR_TOKEN}}", {"HR_TOKEN": "x"}, dict)


def test_an_amount_is_corrected_only_to_an_amount(site):
    site.line({"slug": "lib-worker:approval", "config": {"fields": {"amount": "12.50", "number": "17"}}})
    site.drop("a.txt", "a")
    forked.complete(site)
    with forked.open_floor(site.root) as floor:
        for typed in "abc", "7.400,00", "":
            with pytest.raises(FobError, match=r"a number like 12\.50"):
                approve(floor, "a", by="eve", fields={"amount": typed})
        approve(floor, "a", by="eve", fields={"amount": "7400", "number": "A-17"})
    forked.complete(site)
    assert site.read("L1/output/a/.outputs.json")["lib-worker:approval"]["fields"] == {
        "amount": "7400",
        "number": "A-17",
    }
