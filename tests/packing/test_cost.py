import random
from collections import Counter
from functools import cache
from itertools import product

import pytest

from bench.workloads import Workload
from models.records import Node
from tests.builders import (
    GPU,
    HOST,
    ZONE,
    Bench,
    apart,
    daemon_set,
    instance_type,
    messages,
    node_pool,
    plan,
    pod,
    pods,
    requirement,
    seats,
    settings,
    spread,
)
from tests.generated import random_market, random_pods

DAEMON_MILLICORES = 300


def random_types(rng, zones):
    """Each is (cores, GiB, GPUs, pod slots, price by zone)."""
    types = [(16, 64, 2, 30, dict.fromkeys(zones, 3.0))]
    for _ in range(rng.randint(2, 7)):
        cores, gpus = rng.choice([1, 2, 4, 8, 16]), rng.choice([0, 0, 1])
        memory = cores * rng.choice([1, 2, 4, 8])
        base = 0.03 * cores + 0.004 * memory + 0.4 * gpus
        types.append(
            (
                cores,
                memory,
                gpus,
                rng.choice([3, 30]),
                {z: round(base * rng.uniform(0.8, 1.2), 4) for z in zones},
            )
        )
    return types


def catalog(types):
    return [
        daemon_set("logs", f"{DAEMON_MILLICORES}m"),
        *(
            instance_type(
                f"t{n}",
                cores,
                f"{memory}Gi",
                pods=slots,
                more={GPU: gpus},
                offerings=[{"zone": z, "price": p} for z, p in prices.items()],
            )
            for n, (cores, memory, gpus, slots, prices) in enumerate(types)
        ),
    ]


def random_needs(rng, count, rules):
    """Each is (millicores, GiB, GPUs, rule). Pods with the same rule are one service."""
    shapes = [
        (
            rng.choice([100, 500, 1500, 3000, 7000]),
            rng.choice([1, 2, 6, 20]),
            int(rng.random() < 0.2),
            rng.choice(rules),
        )
        for _ in range(rng.randint(2, 6))
    ]
    return [rng.choice(shapes) for _ in range(count)]


def manifests(needs):
    rules = {"": {}, "apart": apart(HOST, app="apart"), "spread": spread(ZONE, app="spread")}
    return [
        pod(f"p{n}", f"{cpu}m", f"{memory}Gi", more={GPU: gpus}, labels={"app": rule}, **rules[rule])
        for n, (cpu, memory, gpus, rule) in enumerate(needs)
    ]


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [(items[0],), *rest]
        for position, block in enumerate(rest):
            yield [*rest[:position], (items[0], *block), *rest[position + 1 :]]


def brute_force(types, needs, zones):
    """The least cost and, for that cost, the fewest nodes, over every partition and every choice of zones."""

    @cache
    def price(block, zone):
        cpu, memory, gpus = (sum(need[n] for need in block) for n in range(3))
        if sum(need[3] == "apart" for need in block) > 1:
            return float("inf")
        fitting = [
            prices[zone]
            for cores, gib, cards, slots, prices in types
            if cpu + DAEMON_MILLICORES <= cores * 1000
            and memory <= gib
            and gpus <= cards
            and len(block) < slots
        ]
        return min(fitting, default=float("inf"))

    best = (float("inf"), 0)
    for blocks in partitions(needs):
        if sum(min(price(block, zone) for zone in zones) for block in blocks) > best[0] + 1e-9:
            continue
        for where in product(zones, repeat=len(blocks)):
            counts = Counter(
                zone
                for block, zone in zip(blocks, where, strict=True)
                for need in block
                if need[3] == "spread"
            )
            if max(counts[zone] for zone in zones) - min(counts[zone] for zone in zones) <= 1:
                best = min(best, (round(sum(map(price, blocks, where)), 6), len(blocks)))
    return best


@pytest.mark.parametrize("seed", range(60))
def test_up_to_eight_pods_get_the_true_optimum_and_a_true_bound(seed):
    rng = random.Random(seed)
    zones = rng.choice(["a", "ab", "abc"])
    types, needs = random_types(rng, zones), random_needs(rng, rng.randint(1, 8), ["", "", "apart", "spread"])
    result = plan(catalog(types), manifests(needs))
    cost, nodes = brute_force(types, needs, zones)
    assert (result["cost"]["hourly"], len(set(seats(result).values()))) == (pytest.approx(cost), nodes)
    assert 0 < result["cost"]["lower_bound"] <= cost + 1e-9


@pytest.mark.parametrize("seed", range(40))
def test_the_bound_of_the_search_for_large_batches_is_true_as_well(seed, monkeypatch):
    rng = random.Random(seed)
    types, needs = random_types(rng, "a"), random_needs(rng, rng.randint(5, 10), ["", "", "apart"])
    optimum = plan(catalog(types), manifests(needs))["cost"]["hourly"]
    monkeypatch.setattr("scheduler.packing.cost.exact.MOST_UNITS", 0)
    searched = plan(catalog(types), manifests(needs))["cost"]
    assert 0 < searched["lower_bound"] <= optimum <= searched["hourly"]


@pytest.mark.parametrize("seed", range(25))
def test_never_dearer_than_classic(seed):
    rng = random.Random(seed)
    given = random_market(rng) + random_pods(rng, rng.choice([6, 40]), odds=0.05)
    cost, classic = plan(given), plan(given, settings(packer="classic"))
    if classic["unschedulable"]:
        assert seats(cost) or not seats(classic)
    else:
        assert not cost["unschedulable"]
        assert (cost["cost"]["lower_bound"] or 0) <= cost["cost"]["hourly"] <= classic["cost"]["hourly"]


@pytest.mark.parametrize("seed", range(30))
def test_limits_are_never_passed_and_each_refusal_names_one(seed):
    rng = random.Random(seed)
    types, needs = (
        random_types(rng, "ab"),
        random_needs(rng, rng.choice([7, 40]), ["", "", "apart", "spread"]),
    )
    limits = {"cpu": rng.choice([20, 60, 999]), "nodes": rng.choice([3, 8, 99])}
    cap = rng.choice([4, 10, 999])
    pools = [
        node_pool("main", limits=limits, weight=5),
        node_pool("spare", limits={"nodes": rng.choice([0, 2])}),
    ]
    bench = Bench(catalog(types), pools, settings(maxHourlyCost=cap))
    results = [bench.send(half) for half in (manifests(needs)[:4], manifests(needs)[4:])]
    bought = list(bench.state.all(Node).values())
    main = [each for each in bought if each.purchase.node_pool == "main"]
    assert (
        len(main) <= limits["nodes"] and sum(each.allocatable["cpu"] for each in main) <= limits["cpu"] * 1000
    )
    assert 0 < sum(each.purchase.price for each in bought) <= cap + 1e-9
    for text in (text for result in results for text in messages(result).values()):
        assert " is left and a node for it " in text or "wherever it was bought" in text
    assert [fault for decided in bench.plans for fault in decided.faults] == []


SMALL, LARGE = instance_type("small", 2, "8Gi", 1), instance_type("large", 8, "32Gi", 5)


def summary(result):
    return sorted(
        (each["node_pool"], each["instance_type"], each["node_quantity"]) for each in result["packings"]
    )


def test_on_equal_cost_fewer_nodes_win():
    assert summary(plan(SMALL, instance_type("large", 8, "32Gi", 4), pods("p", 40))) == [
        ("default", "large", 5)
    ]


def test_a_node_limit_is_met_with_larger_and_dearer_nodes():
    result = plan(SMALL, LARGE, node_pool(limits={"nodes": 3}), pods("p", 20))
    assert len(seats(result)) == 20 and sum(quantity for _, _, quantity in summary(result)) == 3


def test_pods_that_exceed_a_node_pools_limit_go_to_the_next_lower_weight():
    result = plan(SMALL, node_pool("reserved", weight=9, limits={"cpu": 4}), node_pool("rest"), pods("p", 14))
    assert summary(result) == [("reserved", "small", 2), ("rest", "small", 5)]


def test_of_two_pools_of_one_weight_the_cheap_one_is_used_up_to_its_limit():
    only = [
        node_pool(name, requirements=[requirement("node.kubernetes.io/instance-type", "In", name)], **more)
        for name, more in (("small", {"limits": {"nodes": 4}}), ("large", {}))
    ]
    assert summary(plan(SMALL, LARGE, only, pods("p", 24))) == [("large", "large", 2), ("small", "small", 4)]


def test_under_the_cost_cap_priority_goes_before_pool_weight():
    pools = [node_pool("heavy", weight=9), node_pool("light", labels={"light": "yes"})]
    wanted = [pod("low", 2), pod("high", 2, priority=1, nodeSelector={"light": "yes"})]
    assert list(seats(plan(SMALL, pools, settings(maxHourlyCost=1), wanted))) == ["high"]


def test_no_option_could_pass_a_limit():
    (packing,) = plan(SMALL, LARGE, node_pool(limits={"cpu": 7}), pod("p"))["packings"]
    assert packing["instance_type_options"] == ["small"]


def test_a_node_fee_favours_fewer_nodes():
    assert summary(plan(SMALL, LARGE, pods("p", 16))) == [("default", "small", 8)]
    assert summary(plan(SMALL, LARGE, pods("p", 16), settings(nodeFee=0.5))) == [("default", "large", 2)]


def test_the_cheapest_offering_that_a_pod_allows_is_taken():
    offerings = [{"zone": "a", "price": 1}, {"zone": "b", "capacityType": "spot", "price": 0.3}]
    steady = pod("steady", 2, nodeSelector={"karpenter.sh/capacity-type": "on-demand"})
    result = plan(instance_type("t", 2, "8Gi", offerings=offerings), pod("any", 2), steady)
    assert {p["nodes"][0]["pods"][0]: p["price"] for p in result["packings"]} == {
        "default/any": 0.3,
        "default/steady": 1,
    }


def test_a_zone_that_nothing_offers_is_no_spread_domain():
    offered = instance_type("t", 2, "8Gi", offerings=[{"zone": zone, "price": 1} for zone in "ab"])
    wanted = pods("p", 12, labels={"app": "web"}, **spread(ZONE, app="web"))
    assert len(seats(plan(offered, node_pool(zones="abc"), wanted))) == 12


def test_free_types_give_a_bound_of_nothing():
    assert plan(instance_type("free", 2, "8Gi", 0), LARGE, pods("p", 30))["cost"] == {
        "hourly": 0,
        "lower_bound": 0,
    }


@pytest.mark.parametrize("packer", ["cost", "classic"])
@pytest.mark.parametrize("count", [8, 40])
def test_min_values_keeps_each_node_small_enough_for_several_families(packer, count):
    sizes = [("a-2", 2, 1), ("b-2", 2, 1.1), ("a-8", 8, 2)]
    types = [
        instance_type(name, cores, "32Gi", price, labels={"family": name[0]}) for name, cores, price in sizes
    ]
    pool = node_pool(requirements=[requirement("family", "Exists") | {"minValues": 2}])
    result = plan(settings(packer=packer), types, pool, pods("p", count), pod("big", 3))
    assert summary(result) == [("default", "a-2", count // 2)]
    assert result["packings"][0]["instance_type_options"][:2] == ["a-2", "b-2"]
    assert messages(result)["big"].endswith(
        "wants 2 values of family (minValues), and the types that hold it have 1."
    )


@pytest.mark.parametrize(
    ("arguments", "best_known"),
    [(("pack-web", 500), 21.11), (("pack-openb", 50), 47.26)],
    ids=["web", "openb"],
)
def test_close_to_the_best_known_plan_and_the_same_every_time(arguments, best_known):
    workload = Workload.named(*arguments)
    result, again = (plan(workload.items) for _ in range(2))
    workload.check(result)
    assert result == again
    assert result["cost"]["hourly"] <= min(1.02 * best_known, 1.05 * result["cost"]["lower_bound"])


@pytest.mark.filterwarnings("error")
def test_the_highest_prices_overflow_nothing():
    types = [instance_type("cpu", 8, "32Gi", 9e8), instance_type("gpu", 4, "32Gi", 1e9, more={GPU: 1})]
    result = plan(types, pods("p", 11, 3), pods("g", 2, 3, more={GPU: 1}))
    assert result["cost"]["lower_bound"] <= result["cost"]["hourly"] == 6 * 9e8 + 2 * 1e9


def test_patterns_are_not_sought_where_a_node_holds_thousands_of_like_pods(monkeypatch):
    monkeypatch.delattr("scheduler.packing.cost.search.Generator")
    roomy = instance_type("roomy", 64, "256Gi", 1, pods=10**6)
    assert (
        plan(roomy, pods("tiny", 1100, "1m"), pods("big", 3, 40), pods("mid", 2, 30))["cost"]["hourly"] == 4
    )
