import random
import subprocess
import sys
import textwrap
import time

import pytest

from lib_worker.pipeline import DirectLink, Pipeline
from tests.support import until

OPENING = """
import os, sys, time
from lib_worker.pipeline import *
pipeline = Pipeline(sys.argv[1])
"""


@pytest.fixture
def spawn(tmp_path):
    processes = []

    def spawn(source):
        command = [sys.executable, "-c", OPENING + textwrap.dedent(source), tmp_path / "queues"]
        processes.append(subprocess.Popen(command, cwd=tmp_path))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()


def test_four_processes_killed_at_random_deliver_each_of_ten_thousand_items_once(tmp_path, spawn):
    worker = """
        queues = [pipeline.queue(name, max_tries=1000) for name in "abcd"]
        def hop(item, link):
            if item.payload["n"] % 100 == 0 and link.src().name == "b":
                pipeline.queue("copies").push(item.payload["n"])
            return Result(update={"$inc": {"hops": 1}})
        for source, target in zip(queues, queues[1:]):
            DirectLink(source, target).on_data(hop)
        pipeline.drain()
    """
    chance, kills = random.Random(6), 0
    with Pipeline(tmp_path / "queues") as pipeline:
        pipeline.queue("a").push_many({"n": n} for n in range(10_000))
        first, last = pipeline.queue("a"), pipeline.queue("d")
        workers = [spawn(worker) for _ in range(4)]
        while (left := first.size()) or last.size() < 9000:
            victim = chance.randrange(4)
            workers[victim].kill()
            kills += workers[victim].wait() < 0
            workers[victim] = spawn(worker)
            goal = left - chance.randrange(50, 500)
            until(lambda goal=goal: first.size() <= max(goal, 0))
            time.sleep(0 if left else 0.1)
        assert [each.wait(120) for each in workers] == [0] * 4
        assert sorted((item.payload["n"], item.payload["hops"]) for item in last.peek(20_000)) == [
            (n, 3) for n in range(10_000)
        ]
        assert sorted(item.payload for item in pipeline.queue("copies").peek(1000)) == list(range(0, 10_000, 100))
        assert kills >= 5 and pipeline.deadletter.size() == 0


def test_a_live_holder_keeps_its_item_and_a_dead_one_gives_it_back_for_a_try(tmp_path, spawn, pipeline, clock, a, b):
    a.push("slow")
    # The forked child outlives its parent, and must not keep the item reserved.
    holder = spawn("""
        def hold(item):
            if not os.fork():
                deadline = time.time() + 60
                while not os.path.exists("over") and time.time() < deadline:
                    time.sleep(0.05)
                os._exit(0)
            open("held", "w").close()
            time.sleep(200)
        Sink(pipeline.queue("a")).on_data(hold)
        pipeline.drain()
    """)
    until((tmp_path / "held").exists)
    clock.now += 1e9
    assert (a.pop(), a.size()) == (None, 1)
    holder.kill()
    holder.wait()
    tries = []
    DirectLink(a, b).on_data(lambda item: tries.append(item.tries))
    until(lambda: pipeline.run_due() is None, 20)
    (tmp_path / "over").touch()
    assert (tries, b.size()) == ([1], 1)


def test_an_item_that_kills_its_process_ends_as_a_dead_letter_alone(spawn, pipeline, a, b):
    a.push_many([1, 2, 3])
    worker = """
        link = DirectLink(pipeline.queue("a", max_tries=2), pipeline.queue("b"))
        link.on_data(lambda item: os._exit(9) if item.payload == 2 else None)
        pipeline.drain()
    """
    assert [spawn(worker).wait() for _ in range(3)] == [9, 9, 0]
    (dead,) = pipeline.deadletter.peek()
    assert ([item.payload for item in b.peek()], dead.payload) == ([1, 3], 2) and "process died" in dead.error


def test_a_pipeline_that_is_open_can_be_used_on_both_sides_of_a_fork(spawn, a, b):
    worker = spawn("""
        pipeline.queue("a").push_many(range(300))
        DirectLink(pipeline.queue("a"), pipeline.queue("b")).on_data(lambda item: None)
        child = os.fork()
        pipeline.drain()
        pipeline.close()
        os._exit(os.waitpid(child, 0)[1] if child else 0)
    """)
    assert worker.wait(60) == 0
    assert sorted(item.payload for item in b.peek(1000)) == list(range(300))
