import json
import textwrap

from lib_worker.pipeline.status import describe
from tests.support import until

OPENING = """
from pydantic import BaseModel
from lib_worker.pipeline import *

def note(text):
    with open("calls.txt", "a") as calls:
        print(text, file=calls)
"""


def steps(site, source):
    site.steps(OPENING + textwrap.dedent(source))


def line(site, source, **fields):
    steps(site, source)
    site.line("book", **fields)
    site.drop("one.txt", "1")


def calls(site):
    return (site.root / "calls.txt").read_text().split()


def tables(site, address):
    return {
        table["title"]: table["rows"] for table in describe(min(site.path(address).glob(".progress/state/*")))["tables"]
    }


def test_the_example_fails_on_a_bad_row_and_a_retry_runs_only_that_row(site):
    def booked():
        return {path: path.stat().st_mtime_ns for path in site.root.glob("temp/books/*/*.json")}

    site.copy_examples()
    site.fob("lines", "run", "ST")
    assert (site.bin("ST1/output"), site.bin("ST1/failed")) == (["2026-01"], ["2026-02"])
    counts = site.read("ST1/output/2026-01/.outputs.json")["ST1_01_book"]
    assert {name: (each["done"], each["dropped"]) for name, each in counts.items()} == {
        "rows->{large,small}": (3, 1),
        "large->(sink)": (1, 0),
        "small->(sink)": (2, 0),
    }
    (letter,) = site.read("ST1/failed/2026-02/error.json")["dead_letters"]
    assert letter["payload"]["amount"] == "-18.40" and "Corner Cafe has no account" in letter["error"]
    shown = site.fob("workpieces", "show", "2026-02", env={"COLUMNS": "300"}).stdout
    assert all(words in shown for words in ("Queues", "(deadletter)", "Dead letters", "has no account"))

    before = booked()
    site.write("examples/statements/accounts.json", {"Corner Cafe": "6640 meals"})
    site.fob("workpieces", "retry", "2026-02")
    site.fob("lines", "run", "ST", "--strict")
    (new,) = dict(booked().items() - before.items())
    assert (len(before), new.parent.name, json.loads(new.read_text())["account"]) == (5, "posted", "6640 meals")
    site.audit("ST")


def test_delayed_items_make_the_workpiece_wait_and_dead_letters_are_not_run_again_by_that(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece):
            rows, later = pipeline.queue("rows", max_tries=1), pipeline.queue("later")
            def first(item):
                note(item.payload)
                assert item.payload != "bad", "secret " + os.environ["TOKEN"]
            DirectLink(rows, later, delay=3600).start(first)
            Sink(later).start(print)
            pipeline.seed(rows, ["good", "bad"])
    """
    line(site, source)
    site.line({"slug": "book", "config": {"token": "{{env.TOKEN}}"}})
    site.write(".env", "TOKEN=hunter2hunter2")
    site.run()
    site.fob("workpieces", "signal", "one", "--data", "{}")
    site.run()
    shown = tables(site, "L1/input/one")
    assert (calls(site), shown["Queues"]) == (
        ["good", "bad"],
        [["rows", 0, 0], ["later", 1, 1], ["(deadletter)", 1, 0]],
    )
    assert "secret" in shown["Dead letters"][0][2] and "hunter2" not in str(shown)


def test_a_crash_repeats_only_the_item_in_hand_and_keeps_children(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece, ctx) -> None:
            def post(item):
                note(f"{item.payload}.{item.tries}")
                if (item.payload, item.tries) == (3, 0):
                    os._exit(1)
                ctx.create_workpiece(f"row-{item.payload}", files={"n.txt": str(item.payload)})
            Sink(pipeline.queue("rows")).on_data(post)
            pipeline.seed(pipeline.queue("rows"), [1, 2, 3, 4])
    """
    line(site, source)
    site.run("--strict")
    assert calls(site) == ["1.0", "2.0", "3.0", "3.1", "4.0"]
    assert site.bin("L1/output") == ["row-1", "row-2", "row-3", "row-4"]
    site.audit()


def test_a_kill_of_the_worker_costs_an_item_no_try(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece):
            Sink(pipeline.queue("rows", max_tries=1)).on_data(lambda item: note(f"{item.payload}.{item.tries}"))
            pipeline.seed(pipeline.queue("rows"), [1, 2])
    """
    line(site, source)
    assert site.run(code=None, env={"FOB_FAULT": "pipeline.settling:2"}).returncode < 0
    site.run("--strict")
    assert calls(site) == ["1.0", "2.0", "2.0"]


def test_a_killed_worker_resumes_and_a_queue_with_no_processor_goes_on_as_a_file(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece):
            def keep(item):
                workpiece.write_json(f"rows/{item.payload}.json", item.payload)
                if (item.payload, item.tries) == (250, 0):  # among so many files, items are settled in groups
                    os._exit(1)
            DirectLink(pipeline.queue("rows"), pipeline.queue("kept")).on_data(keep)
            pipeline.seed(pipeline.queue("rows"), range(400))
            for name in "a/b", "a_b":
                pipeline.seed(pipeline.queue(name), [name])
    """
    line(site, source)
    for fault in "pipeline.settling:3", "pipeline.settled:50":
        assert site.run(code=None, env={"FOB_FAULT": fault}).returncode < 0
    site.run("--strict")
    assert site.path("L1/output/one/book.kept.jsonl").read_text().split() == [str(n) for n in range(400)]
    assert len(list(site.path("L1/output/one/rows").iterdir())) == 400
    assert {path.read_text() for path in site.path("L1/output/one").glob("*a_b.jsonl")} == {'"a/b"\n', '"a_b"\n'}


def test_looking_at_a_running_pipeline_after_a_checkpoint_harms_nothing(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece, ctx):
            def post(item):
                ctx.checkpoint()
                note(item.payload)
                while item.payload == 2 and not Path("looked").exists():
                    time.sleep(0.02)
                if (item.payload, item.tries) == (4, 0):
                    os._exit(1)
            Sink(pipeline.queue("rows")).on_data(post)
            pipeline.seed(pipeline.queue("rows"), [1, 2, 3, 4])
    """
    line(site, source, watch=True)
    daemon = site.start()
    until(lambda: (site.root / "calls.txt").exists() and "2" in calls(site))
    assert "rows" in site.fob("workpieces", "show", "one").stdout
    site.write("looked", "")
    until(lambda: site.bin("L1/output"))
    daemon.stop()
    assert calls(site) == ["1", "2", "3", "4", "4"]


def test_the_time_limit_is_for_each_item(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece):
            Sink(pipeline.queue("rows")).on_data(lambda item: note(item.payload) or time.sleep(item.payload))
            pipeline.seed(pipeline.queue("rows"), [0.4] * 6 + [100])
    """
    line(site, source, timeout_seconds=2)
    site.run()
    assert (site.bin("L1/failed"), calls(site)[-1]) == (["one"], "100")


def test_once_per_run_the_queues_are_the_stations_and_each_run_seeds_once(site):
    source = """
        class Rows(BaseModel):
            rows: list[str]

        @define_pipeline(slug="sweep")
        def sweep(pipeline, config: Rows):
            def post(item):
                note(item.payload)
                assert item.tries if item.payload == "slow" else not Path(item.payload).exists()
            queue = pipeline.queue("rows", max_tries=1 + (config.rows == ["slow"]))
            DirectLink(queue, pipeline.queue("kept"), retry_base_t=0.3).on_data(post)
            pipeline.seed(queue, config.rows)
            note(f"kept-{pipeline.queue('kept').size()}")
    """
    steps(site, source)

    def run(*rows, code=0):
        site.write("calls.txt", "")
        site.station("L0", {"slug": "sweep", "config": {"rows": rows}})
        site.run(code=code)
        return calls(site)

    assert run("slow") in (["kept-0", "slow", "kept-0", "slow"], ["kept-0", "slow", "slow"])
    broken = site.write("bad", "")
    assert run("a", "bad", code=1) == ["kept-1", "a", "bad"]
    broken.unlink()
    assert run("b") == ["kept-2", "bad", "b"]


def test_a_child_is_made_once_for_each_pass_of_each_item(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece, ctx):
            def split(item):
                ctx.create_workpiece("part", files={"n.txt": item.payload})
                if (item.payload, item.tries) == ("crashes", 0):
                    os._exit(1)
                assert (item.payload, item.tries) != ("raises", 0)
                return Result(drop=item.payload != "loops" or bool(item.headers), headers={"again": True})
            rows = pipeline.queue("rows")
            DirectLink(rows, rows, retry_base_t=0).on_data(split)
            pipeline.seed(rows, ["loops", "raises", "crashes"])
    """
    line(site, source)
    site.run("--strict")
    made = sorted(path.read_text() for path in site.path("L1/output").glob("*/n.txt"))
    assert made == ["crashes", "loops", "loops", "raises"]


def test_a_push_in_the_layout_counts_once_and_ids_outlast_a_fresh_start(site):
    source = """
        @define_pipeline(slug="book")
        def book(pipeline, workpiece):
            def post(item):
                note(f"{item.payload}:{item.id}")
                assert item.payload != "bad"
            rows, fees = pipeline.queue("rows"), pipeline.queue("fees", max_tries=1)
            DirectLink(rows, fees).on_data(lambda item: fees.push("fee") and None)
            Sink(fees).on_data(post)
            pipeline.seed(rows, Path("rows.txt").read_text().split())
            fees.push_many(["total", "total"])
    """
    line(site, source)

    def run(rows, *retry):
        site.write("calls.txt", "")
        site.write("rows.txt", rows)
        if retry:
            site.fob("workpieces", "retry", *retry)
        site.run()
        return calls(site)

    first = run("bad a a")
    assert len(set(first)) == len(first) == 8
    assert [call[:4] for call in run("bad a a", "one")] == ["bad:"]
    mended = run("a a", "one", "--fresh", "--repeat-effects")
    assert len(set(mended)) == 6 and set(mended) < set(first)


def test_once_per_run_a_crash_just_after_seeding_doubles_nothing(site):
    source = """
        @define_pipeline(slug="sweep")
        def sweep(pipeline):
            Sink(pipeline.queue("rows")).on_data(lambda item: note(item.payload))
            pipeline.seed(pipeline.queue("rows"), [1, 2])
            if not Path("calls.txt").exists():
                note("crash")
                os._exit(1)
    """
    steps(site, source)
    site.station("L0", "sweep")
    site.run(code=1)
    site.run()
    assert calls(site) == ["crash", "1", "2"]
