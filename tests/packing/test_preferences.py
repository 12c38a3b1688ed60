"""Preferences are kept where they cost nothing extra."""

import random
from collections import Counter

import pytest

from tests.builders import (
    HOST,
    PREFERRED,
    ZONE,
    instance_type,
    node_pool,
    plan,
    pod,
    pods,
    requirement,
    seats,
    selector,
    spread,
    taint,
)

SMALL = instance_type("small", 2, "8Gi", 1)
WEB = {"app": "web"}


def liking(key, value):
    term = {"weight": 10, "preference": {"matchExpressions": [requirement(key, "In", value)]}}
    return {"affinity": {"nodeAffinity": {PREFERRED: [term]}}}


def rather_apart(**labels):
    term = {"weight": 10, "podAffinityTerm": {"topologyKey": HOST, "labelSelector": selector(**labels)}}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [term]}}}


def label(result, key):
    return {
        name.partition("/")[2]: n["labels"].get(key)
        for p in result["packings"]
        for n in p["nodes"]
        for name in n["pods"]
    }


@pytest.mark.parametrize(("price", "disk"), [(1, "ssd"), (1.01, None)], ids=["free", "dearer"])
def test_preferred_node_affinity(price, disk):
    fast = instance_type("with-ssd", 2, "8Gi", price, labels={"disk": "ssd"})
    assert label(plan(SMALL, fast, pod("p", **liking("disk", "ssd"))), "disk") == {"p": disk}


def test_like_pods_are_sorted_onto_nodes_in_the_zones_that_they_prefer():
    wanted = [pod(f"{zone}-{n}", **liking(ZONE, zone)) for n in range(8) for zone in "bc"]
    random.Random(1).shuffle(wanted)
    assert all(
        name[0] == zone for name, zone in label(plan(SMALL, node_pool(zones="abc"), wanted), ZONE).items()
    )


def test_one_wish_that_would_cost_does_not_spoil_the_others():
    fast = instance_type("with-ssd", 2, "8Gi", 9, labels={"disk": "ssd"})
    wanted = [pod("costly", 2, **liking("disk", "ssd")), pod("free", 2, **liking(ZONE, "c"))]
    wanted += pods("web", 4, labels=WEB, **rather_apart(**WEB)) + pods("other", 4)
    result = plan(SMALL, fast, node_pool(zones="abc"), wanted)
    assert (result["cost"]["hourly"], label(result, ZONE)["free"]) == (6, "c")
    assert len({at for name, at in seats(result).items() if name.startswith("web")}) == 4


@pytest.mark.parametrize(
    ("price", "nodes"), [(2, 2), (1.9, 2), (1.8, 1)], ids=["free", "a little dearer", "too dear"]
)
def test_preferred_anti_affinity_splits_a_node(price, nodes):
    wanted = pods("p", 2, 2, labels=WEB, **rather_apart(**WEB))
    assert len(set(seats(plan(SMALL, instance_type("large", 4, "16Gi", price), wanted)).values())) == nodes


def test_a_soft_zone_spread_uses_the_nodes_that_are_bought_anyway():
    result = plan(
        SMALL, node_pool(zones="abc"), pods("p", 4, labels=WEB, **spread(ZONE, when="ScheduleAnyway", **WEB))
    )
    assert (result["cost"]["hourly"], sorted(Counter(label(result, ZONE).values()).values())) == (2, [2, 2])


def test_a_prefer_no_schedule_taint_is_avoided():
    pools = [node_pool("a-reluctant", taints=[taint("batch", "PreferNoSchedule")]), node_pool("b-willing")]
    assert plan(SMALL, pools, pod("p"))["packings"][0]["node_pool"] == "b-willing"


@pytest.mark.parametrize(
    ("rule", "asked", "others"),
    [
        (("Exists",), "blue", "any"),
        (("NotIn", "red"), "blue", None),
        (("Gt", "4"), "9", "5"),
        (("Lte", "4"), "2", "4"),
    ],
    ids=["Exists", "NotIn", "Gt", "Lte"],
)
def test_a_label_that_a_pool_leaves_open_takes_the_value_that_a_pod_asks_for(rule, asked, others):
    pool = node_pool(requirements=[requirement("team", *rule)])
    assert label(plan(SMALL, pool, pod("p", nodeSelector={"team": asked})), "team") == {"p": asked}
    assert label(plan(SMALL, pool, pod("p")), "team") == {"p": others}
