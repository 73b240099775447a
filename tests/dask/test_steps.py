"""Steps behave on the cluster as they do on the worker."""

import os
import random

import psutil

from tests.support import until


def run_on_dask(site, *steps, files=("a",), **fields):
    site.line(*steps, executor="dask", **fields)
    for name in files:
        site.drop(f"{name}.txt", name)
    return site.run()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_outcome_of_a_step_comes_back(site, cluster):
    site.write(".env", "TOKEN=hunter2-hunter2\n")
    site.steps("""
        import shutil, signal
        @define_step(slug="judge")
        def judge(workpiece, ctx, config):
            workpiece.write_json("partial.json", ctx.attempt)
            workpiece.log("judged", token=config["token"])
            print("the token is", os.environ["TOKEN"])
            if workpiece.id == "raises": raise ValueError(f"bad {config['token']}")
            if workpiece.id == "fails": raise Fail("no good", code=7)
            if workpiece.id == "dismissed": raise Dismiss("a newsletter")
            if workpiece.id == "crashes": os.kill(os.getpid(), getattr(signal, "SIGRTMIN", 8) + 1)  # which has no name
            if workpiece.id == "flaky" and ctx.attempt == 1: raise OSError("once")
            if workpiece.id == "routed": workpiece.route("odd")
            if workpiece.id == "splits":
                ctx.create_workpieces({"id": f"part{n}", "files": {"sub/n.txt": str(n)}} for n in range(300))
            if workpiece.id == "waits" and not (ctx.state_dir / "asked").exists():
                (ctx.state_dir / "asked").touch()
                raise Wait(0.01)
            if workpiece.id == "waits": shutil.rmtree(ctx.state_dir)
    """)
    names = "raises", "fails", "dismissed", "crashes", "flaky", "routed", "splits", "waits"
    step = {"slug": "judge", "config": {"token": "{{env.TOKEN}}"}}
    result = run_on_dask(site, step, files=names, retry={"attempts": 2, "base_seconds": 0.01})

    assert site.bin("L1/output") == sorted(["flaky", "waits", *(f"part{n}" for n in range(300))])
    assert site.path("L1/output/part299/sub/n.txt").read_text() == "299"
    assert (site.bin("L1/output/odd"), site.bin("L1/dismissed")) == (["routed"], ["dismissed"])
    errors = {name: site.read(f"L1/failed/{name}/error.json") for name in site.bin("L1/failed")}
    assert {name: (error["name"], error["attempts"]) for name, error in errors.items()} == {
        "raises": ("ValueError", 2),
        "fails": ("Fail", 1),
        "crashes": ("RunnerDied", 3),
    }
    assert errors["fails"]["code"] == 7
    assert "was killed by" in errors["crashes"]["message"]
    assert f"{site.root}/src/steps/steps.py" in errors["raises"]["stack"]
    assert list(site.path("L1/failed/raises").rglob("partial.json"))
    assert "judged" in [event["event"] for event in site.events("L1/failed/crashes")]
    assert "the token is" in result.stdout + result.stderr
    written = b"".join(path.read_bytes() for path in site.path("L1/failed").rglob("*") if path.is_file())
    assert "hunter2" not in result.stdout + result.stderr + written.decode()
    site.audit()


def test_a_large_file_travels_both_ways(site, cluster):
    site.steps("""
        @define_step(slug="reverse")
        def reverse(workpiece):
            (workpiece.path / "back.bin").write_bytes((workpiece.path / "big.bin").read_bytes()[::-1])
    """)
    site.drop("big.bin", content := random.Random(1).randbytes(20 << 20))
    run_on_dask(site, "reverse", files=())
    assert site.path("L1/output/big/back.bin").read_bytes() == content[::-1]


def test_a_time_out_kills_the_step_and_its_child_and_frees_the_thread(site, cluster):
    site.steps("""
        import subprocess
        @define_step(slug="hang")
        def hang(workpiece):
            if workpiece.id == "a":
                workpiece.log("pids", pids=[os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
                time.sleep(600)
    """)
    run_on_dask(site, "hang", files="ab", timeout_seconds=3)
    assert site.read("L1/failed/a/error.json")["name"] == "Timeout"
    assert site.bin("L1/output") == ["b"]
    pids = next(event["pids"] for event in site.events("L1/failed/a") if "pids" in event)
    until(lambda: all(map(is_gone, pids)))


def test_a_killed_worker_takes_its_steps_with_it_and_resumes_from_the_checkpoint(site, cluster):
    site.steps("""
        @define_step(slug="long")
        def long(workpiece, ctx):
            if not (mark := ctx.state_dir / "half").exists():
                mark.touch()
                workpiece.write_json("first.json", os.getpid())
                ctx.checkpoint()
                print("half way")
                time.sleep(600)
    """)
    site.line("long", executor="dask", watch=True)
    site.drop("a.txt", "a")
    daemon = site.start()
    daemon.wait_for("half way")
    pid = site.read("L1/doing/a/first.json")
    daemon.kill()
    until(lambda: is_gone(pid))
    site.run()
    assert site.read("L1/output/a/first.json") == pid
    site.audit()


def test_more_runners_than_threads_settle_a_claim(site, cluster):
    site.steps("""
        @define_step(slug="unique")
        def unique(workpiece, ctx):
            if holder := ctx.claim("same"):
                raise Dismiss(holder)
    """)
    run_on_dask(site, "unique", files="abcd", concurrency=2)
    assert (len(site.bin("L1/output")), len(site.bin("L1/dismissed"))) == (1, 3)


def test_a_thread_that_outlives_its_step_disturbs_no_other(site, cluster):
    site.steps("""
        import contextlib, threading
        @define_step(slug="chatter")
        def chatter(workpiece):
            def go_on():
                with contextlib.suppress(Exception):
                    while True:
                        workpiece.log("still here")
                        begun.set()
            begun = threading.Event()
            threading.Thread(target=go_on, daemon=True).start()
            begun.wait()

        @define_step(slug="next")
        def next_one(workpiece): pass
    """)
    run_on_dask(site, "chatter", "next", files="abc")
    assert site.bin("L1/output") == ["a", "b", "c"]
    assert "station_retry" not in [event["event"] for name in "abc" for event in site.events(f"L1/output/{name}")]


def test_edited_code_is_sent_again(site, cluster):
    site.steps("""
        from rates import RATE
        @define_step(slug="rate")
        def rate(workpiece): workpiece.write_json("rate.json", RATE)
    """)
    for name, rate in ("a", 1), ("b", 2):
        site.write("src/rates.py", f"RATE = {rate}")
        run_on_dask(site, "rate", files=[name])
        assert site.read(f"L1/output/{name}/rate.json") == rate


def test_what_comes_back_cannot_write_outside_the_working_copy(site, cluster):
    site.steps("""
        @define_step(slug="stray")
        def stray(workpiece, ctx, config):
            if workpiece.id == "link":
                (workpiece.path / "out").symlink_to(config["target"])
            elif workpiece.id == "project":
                Path("escaped").write_text("x")
            elif workpiece.id == "route":
                workpiece.routed_to = "../../escaped"
            elif workpiece.id != "sound":  # as a step process that has gone wrong might
                send = ctx.host._wire.send
                send("changes", "work")
                if workpiece.id == "remove":
                    send("remove", "../../../../../inbox")
                else:
                    send("file", {"up": "../../escaped", "absolute": config["target"]}[workpiece.id], 0o644)
                    send("piece", body=b"x")
                    send("piece")
                send("end")
    """)
    strays = ["absolute", "link", "project", "remove", "route", "up"]
    step = {"slug": "stray", "config": {"target": str(site.root / "escaped")}}
    run_on_dask(site, step, files=[*strays, "sound"])
    assert (site.bin("L1/failed"), site.bin("L1/output")) == (strays, ["sound"])
    messages = {name: site.read(f"L1/failed/{name}/error.json")["message"] for name in strays}
    assert all("not a path inside the workpiece" in messages[name] for name in ("absolute", "remove", "up"))
    assert "symbolic link" in messages["link"] and "sub-bin" in messages["route"]
    assert "in the project's folder" in messages["project"]
    assert not [path for path in site.root.rglob("*") if path.name == "escaped" or os.path.islink(path)]
    assert (site.root / "inbox").is_dir()


def test_a_library_that_the_cluster_lacks_fails_no_workpiece(site, cluster, tmp_path):
    (tmp_path / "only_here.py").touch()
    site.env["PYTHONPATH"] = str(tmp_path)
    site.steps("""
        import only_here
        @define_step(slug="needs")
        def needs(workpiece): pass
    """)
    site.line("needs", executor="dask")
    site.drop("a.txt", "a")
    assert "No module named 'only_here'" in site.run(code=1).stderr
    assert (site.bin("L1/input"), site.bin("L1/doing"), site.bin("L1/failed")) == (["a"], [], [])


def test_a_secret_of_another_station_or_of_the_worker_stays_off_the_cluster(site, cluster):
    site.write(".env", "MAILBOX=for-the-mailbox\nNAMED=read-by-code\nIMPLICIT=read-by-a-library\nHOOK=for-alerts\n")
    site.steps("""
        @define_step(slug="look")
        def look(workpiece):
            workpiece.write_json("seen.json", [os.environ["NAMED"], *os.environ.values()])

        @define_step(slug="fetch")
        def fetch(config): pass
    """)
    site.station("M0", {"slug": "fetch", "config": {"a": "{{env.MAILBOX}}", "b": "{{env.NAMED}}"}}, line="M")
    site.line("look", executor="dask")
    site.write(".orchestrator/worker.json", {"dask": cluster.address, "alerts": {"webhook": "{{env.HOOK}}"}})
    site.drop("a.txt", "a")
    site.run()
    seen = site.read("L1/output/a/seen.json")
    assert {"read-by-code", "read-by-a-library"} <= set(seen)
    assert not {"for-the-mailbox", "for-alerts"} & set(seen)
