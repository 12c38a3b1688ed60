"""Soft spread and soft anti-affinity are met within preferenceCost, and the result says how it went."""

import random
from collections import Counter

import pytest

from models.warnings import fails_strict
from scheduler.packing.preference_cost import pay_for_soft_rules
from tests.builders import (
    HOST,
    PREFERRED,
    ZONE,
    Bench,
    instance_type,
    node_pool,
    plan,
    pod,
    pods,
    selector,
    settings,
    spread,
    workload,
)
from tests.disruption.harness import HOUR, Cloud, app, pool

SMALL = instance_type("s", 2, "4Gi", 0.1)
TYPES = [SMALL, instance_type("m", 4, "8Gi", 0.19)]
POOL = node_pool(zones="ab")


def soft(*keys, app="web"):
    rules = [spread(key, when="ScheduleAnyway", app=app)["topologySpreadConstraints"][0] for key in keys]
    return {"topologySpreadConstraints": rules}


def rather_apart(key, app="web"):
    term = {"weight": 10, "podAffinityTerm": {"topologyKey": key, "labelSelector": selector(app=app)}}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [term]}}}


def web(**rules):
    return workload("Deployment", "web", "500m", replicas=6, **rules)


def nodes(result):
    return sorted((p["instance_type"], len(n["pods"])) for p in result["packings"] for n in p["nodes"])


def zones(result):
    return Counter(n["labels"][ZONE] for p in result["packings"] for n in p["nodes"] for _ in n["pods"])


@pytest.mark.parametrize("rules", [soft(ZONE, HOST), soft(ZONE), soft(HOST)], ids=["both", "zone", "host"])
def test_a_spread_is_bought_and_its_cost_is_told(rules):
    result = plan(TYPES, POOL, web(**rules))
    assert (nodes(result), result["warnings"]) == ([("s", 3)] * 2, [])
    assert result["cost"] == {"hourly": 0.2, "lower_bound": 0.19, "preferences": 0.01}
    assert rules == soft(HOST) or zones(result) == {"a": 3, "b": 3}


@pytest.mark.parametrize(("key", "why"), [(ZONE, "outnumber the 2 values"), (HOST, "at least 0.41 an hour")])
def test_anti_affinity_that_cannot_be_had_becomes_a_spread(key, why):
    result = plan(TYPES, POOL, web(**rather_apart(key)))
    (warning,) = result["warnings"]
    assert (nodes(result), why in warning) == ([("s", 3)] * 2, True)


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ([POOL, settings(preferenceCost=0.05)], "add 0.01 an hour to 0.19, and preferenceCost allows 5%"),
        ([POOL, settings(preferenceCost=0)], "preferenceCost allows 0%"),
        ([POOL, settings(maxHourlyCost=0.195)], "within their limits"),
        ([POOL, settings(packer="classic")], "the classic packer"),
        ([], "no node that can be bought has that label"),
    ],
)
def test_a_dropped_spread_says_why(given, why):
    result = plan(TYPES, given, web(**soft(ZONE)))
    (warning,) = result["warnings"]
    assert (nodes(result), "preferences" in result["cost"]) == ([("m", 6)], False)
    assert why in warning and "default/web-" in warning and not fails_strict(warning)


def test_pods_that_ask_for_nothing_are_not_repriced():
    result = plan(TYPES, POOL, settings(preferenceCost=5), web())
    assert (nodes(result), result["warnings"]) == ([("m", 6)], [])


def test_a_dear_rule_does_not_spoil_a_cheap_one():
    many = pods("tiny", 30, "10m", labels={"app": "tiny"}, **rather_apart(HOST, "tiny"))
    result = plan(TYPES, POOL, many, web(**soft(ZONE)))
    (warning,) = result["warnings"]
    assert (result["cost"]["hourly"], "web" in warning, len(zones(result))) == (0.2, False, 2)


def test_pods_that_run_already_count():
    bench = Bench(TYPES, POOL, pod("old", 2, labels={"app": "web"}, nodeSelector={ZONE: "a"}))
    assert zones(bench.send(pod("new", 2, labels={"app": "web"}, **soft(ZONE)))) == {"b": 1}


@pytest.mark.parametrize("seed", range(8))
def test_the_price_stays_within_the_share(seed):
    rng = random.Random(seed)
    share, plain, asking = rng.choice([0, 0.06, 0.3]), [], []
    for name in "xyz":
        rules = rng.choice([soft(ZONE, HOST, app=name), soft(HOST, app=name), rather_apart(ZONE, name)])
        shape = name, rng.randint(1, 3), rng.choice(["300m", "700m", "1100m"])
        plain += pods(*shape, labels={"app": name})
        asking += pods(*shape, labels={"app": name}, **rules)
    cheapest = plan(TYPES, POOL, plain)["cost"]["hourly"]
    result = plan(TYPES, POOL, settings(preferenceCost=share), asking)
    assert result["unschedulable"] == []
    assert result["cost"]["hourly"] == pytest.approx(cheapest + result["cost"].get("preferences", 0))
    assert result["cost"]["hourly"] <= cheapest * (1 + share) + 1e-9


@pytest.mark.parametrize(("share", "fleet"), [(0.2, ["s", "s"]), (0.1, ["m"])])
@pytest.mark.parametrize("rules", [soft(HOST), rather_apart(HOST)], ids=["spread", "anti-affinity"])
def test_a_move_undoes_it_only_for_more_than_the_share(rules, share, fleet):
    cloud = Cloud("Assumed", SMALL, pool(), app(cpu="1500m", **rules), preferenceCost=share)
    cloud.run(60)
    cloud.send(instance_type("m", 4, "8Gi", 0.17))
    cloud.run(12 * HOUR)
    assert cloud.fleet == fleet


def test_rules_that_hold_by_chance_are_kept_in_the_first_try(monkeypatch):
    tries = []

    def counting(fitting, cheapest, price, solve):
        def recorded(specs):
            tries.append(
                sorted(
                    spec.labels["app"]
                    for spec in specs.values()
                    if spec.anti_affinity or spec.spreads[-1].hard
                )
            )
            return solve(specs)

        return pay_for_soft_rules(fitting, cheapest, price, recorded)

    monkeypatch.setattr("scheduler.packing.proposal.pay_for_soft_rules", counting)
    lucky = pods("big", 2, 4, labels={"app": "big"}, **rather_apart(HOST, "big"))
    plan(TYPES, POOL, lucky, web(**soft(ZONE, HOST)))
    assert tries[0] == ["big", "web"]
