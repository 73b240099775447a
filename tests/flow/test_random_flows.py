"""Random flows, held to the rules as the manual words them."""

import json
import random
from dataclasses import dataclass

import pytest

from lib_worker.flow import rules
from lib_worker.flow.loading import load, step_finder
from lib_worker.flow.rules import State


@dataclass
class Plan:
    fails: bool
    follows: list
    in_input: list
    in_when: list
    when: bool


def random_flow(rng):
    plans = {}
    for number in range(rng.randint(2, 7)):

        def reads(most):
            others = rng.sample(list(plans), min(len(plans), rng.randint(0, most)))
            return [(other, rng.choice(["output", "output", "failed", "error", "skipped"])) for other in others]

        follows = [other for other, _ in reads(1)]
        plans[f"s{number}"] = Plan(rng.random() < 0.3, follows, reads(2), reads(2), rng.random() < 0.85)
    stages = {}
    for name in rng.sample(list(plans), len(plans)):
        plan = plans[name]
        mentioned = ", ".join(f"stages.{other}.{field}" for other, field in plan.in_when)
        given = [f"${{stages.{other}.{field}}}" for other, field in plan.in_input]
        stages[name] = {
            "job": {"script": "fail.py" if plan.fails else "echo.py", "input": given},
            "when": f"${{[{plan.when}, {mentioned}][0]}}",
            "follows": plan.follows,
        }
    return plans, json.dumps({"stages": stages})


def expected(plans):
    states, unhandled = {}, set()
    for name, plan in plans.items():
        watched = {other for other, field in plan.in_when if field in ("failed", "error")}
        excused = {other for other, field in plan.in_when if field == "skipped"}
        needed = {other for other, field in plan.in_input + plan.in_when if field == "output"} | set(plan.follows)
        cut_off = any(states[other] == "failed" for other in needed - watched)
        cut_off |= any(states[other] == "skipped" for other in before(plan) - excused)
        states[name] = "skipped" if cut_off or not plan.when else "failed" if plan.fails else "done"
        if states[name] != "skipped":
            unhandled -= watched
        if states[name] == "failed":
            unhandled.add(name)
    return "failed" if unhandled else "done", states


def before(plan):
    return {other for other, _ in plan.in_input + plan.in_when} | set(plan.follows)


def test_the_rules_give_one_result_in_whatever_order_jobs_end(flows):
    seen = set()
    for seed in range(120):
        rng = random.Random(seed)
        plans, text = random_flow(rng)
        flow = load(flows.write("flow.yaml", text), step_finder(None))
        for _ in range(5):
            states = dict.fromkeys(plans, State.PENDING)
            while True:
                while moves := rules.moves(flow, states, lambda stage, plans=plans: plans[stage.name].when):
                    states |= moves
                for name, plan in plans.items():
                    free = all(states[other] in rules.ENDED for other in before(plan))
                    assert (states[name] != "pending") == free, seed
                if not (running := [name for name in plans if states[name] == "running"]):
                    break
                name = rng.choice(running)
                states[name] = State.FAILED if plans[name].fails else State.DONE
            failed = any(states[name] == "failed" and rules.fails_flow(flow, states, name) for name in plans)
            assert ("failed" if failed else "done", states) == expected(plans), seed
            seen.add((failed, "failed" in states.values()))
    assert len(seen) == 3


@pytest.mark.parametrize("seed", range(1000, 1015))
def test_real_runs_keep_to_the_rules(flows, seed):
    plans, text = random_flow(random.Random(seed))
    status, states = flows.states(text)
    assert (status, states) == expected(plans)
    order = flows.order()
    for name, plan in plans.items():
        assert order.count(f"start {name}") == (states[name] != "skipped")
        if states[name] != "skipped":
            assert all(order.index(f"{states[other]} {other}") < order.index(f"start {name}") for other in before(plan))
