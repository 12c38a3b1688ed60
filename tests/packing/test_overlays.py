import pytest

from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL
from scheduler.comparison.diff import compare
from scheduler.config import Config
from scheduler.disruption.repack.comparison import repack
from tests.builders import (
    GPU,
    NOW,
    ZONE,
    Bench,
    changes,
    instance_type,
    manifest,
    node,
    node_pool,
    plan,
    pod,
    requirement,
    settings,
)
from tests.disruption.harness import HOUR, TYPES, Cloud, app, pool, refusal

CATALOG = [instance_type("a", 4, "8Gi", 1), instance_type("b", 4, "8Gi", 2)]


def overlay(name, *types, rules=(), **spec):
    spec["requirements"] = [*rules, *([requirement(INSTANCE_TYPE, "In", *types)] if types else [])]
    return manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, spec=spec)


def bought(result):
    return [(each["instance_type"], each["price"]) for each in result["packings"]]


@pytest.mark.parametrize(
    ("manifests", "expected", "left_out"),
    [
        pytest.param([overlay("x", "b", price="0.5")], ("b", 0.5), "", id="a price"),
        pytest.param([overlay("x", priceAdjustment="-15%")], ("a", 0.85), "", id="a discount on all"),
        pytest.param([overlay("x", "a", priceAdjustment="+1.5")], ("b", 2), "", id="a fee"),
        pytest.param([overlay("x", "b", priceAdjustment="-3")], ("b", 0), "", id="never below 0"),
        pytest.param(
            [overlay("x", priceAdjustment="-50%"), settings(nodeFee=1)],
            ("a", 1.5),
            "",
            id="nodeFee comes after",
        ),
        pytest.param(
            [overlay("x", priceAdjustment="-10%", weight=2), overlay("y", priceAdjustment="-50%", weight=1)],
            ("a", 0.9),
            "",
            id="the heaviest alone counts",
        ),
        pytest.param(
            [overlay("x", priceAdjustment="-90%"), overlay("y", "b", price="3")],
            ("a", 1),
            "x",
            id="of one weight the earlier name is left out whole",
        ),
        pytest.param(
            [overlay("x", "a", price="4"), overlay("y", "b", price="3")], ("b", 3), "", id="no overlap"
        ),
        pytest.param(
            [overlay("x", "a", price="0.1"), overlay("y", capacity={GPU: 1})],
            ("a", 0.1),
            "",
            id="price beside capacity",
        ),
        pytest.param(
            [overlay("x", rules=[requirement(CAPACITY_TYPE, "In", "spot")], price="0")],
            ("a", 1),
            "x",
            id="it selects nothing",
        ),
        pytest.param(
            [
                node_pool("p"),
                node_pool("q", labels={"plan": "1y"}),
                overlay("x", "a", rules=[requirement("plan", "Exists")], price="0.2"),
            ],
            ("a", 0.2),
            "",
            id="a template label",
        ),
    ],
)
def test_an_overlay_sets_the_price(manifests, expected, left_out):
    result = plan(CATALOG, manifests, pod("p"))
    assert bought(result) == [expected]
    assert [each.partition(":")[0] for each in result["warnings"]] == [
        f"NodeOverlay {each}" for each in left_out
    ]
    assert result["cost"]["lower_bound"] <= result["cost"]["hourly"]


def test_capacity_is_added_to_every_offering_of_a_type_and_the_heaviest_sets_each_resource():
    overlays = [
        overlay("x", "b", rules=[requirement(ZONE, "In", "east")], capacity={GPU: 1}, weight=2),
        overlay("y", "b", capacity={GPU: 4, "example.com/fuse": 1}, weight=1),
    ]
    tenants = [pod(name, more={GPU: 1}, nodeSelector={ZONE: "west"}) for name in "pq"]
    result = plan(
        CATALOG, node_pool(zones=["east", "west"]), overlays, tenants, pod("r", more={"example.com/fuse": 1})
    )
    assert result["unschedulable"] == [] and result["cost"]["hourly"] == 4


def test_a_waiting_pod_gets_a_node_once_an_overlay_adds_what_it_needs():
    bench = Bench(CATALOG, pod("p", more={GPU: 1}))
    assert bench.pod("p").node is None
    bench.send(overlay("x", "b", capacity={GPU: 1}))
    assert bench.pod("p").node


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"price": "1", "priceAdjustment": "+1"}, "spec.price"),
        ({"priceAdjustment": "10%"}, "spec.priceAdjustment"),
        ({"priceAdjustment": "-101%"}, "spec.priceAdjustment"),
        ({"price": "-1"}, "spec.price"),
        ({"capacity": {"memory": "1Gi"}}, "spec.capacity.memory"),
        ({"weight": 10_001}, "spec.weight"),
    ],
)
def test_what_karpenter_refuses_is_refused(spec, field):
    assert f"{field}:" in refusal(overlay("x", **spec))


def test_a_discount_reprices_running_nodes_and_so_evicts_nothing():
    cloud = Cloud("Assumed", TYPES, pool(), app())
    cloud.run(HOUR)
    cloud.send(overlay("x", priceAdjustment="-50%"))
    cloud.run(HOUR)
    assert [each.purchase.price for each in cloud.nodes] == [0.5] and cloud.evicted == []
    cloud.send(delete=["NodeOverlay/x"])
    assert [each.purchase.price for each in cloud.nodes] == [1]


def test_a_repack_counts_the_discount_on_both_sides():
    running = node("n", labels={INSTANCE_TYPE: "b", NODE_POOL: "default"})
    dump = changes(CATALOG, running, pod("p", on="n"), overlay("x", priceAdjustment="-50%"))
    found = repack(dump, NOW, Config())["repack"]
    assert (found["now"], found["afresh"]) == (1, 0.5)


def test_a_comparison_prices_running_nodes_by_the_overlays_of_each_side():
    base = [*CATALOG, node("n", labels={INSTANCE_TYPE: "b"}), pod("p", on="n")]
    found = compare(changes(base), changes(base, overlay("x", priceAdjustment="-25%")), NOW, Config())
    assert found["diff"] == {"before": 2, "after": 1.5, "change": -0.5}
