"""Offerings with a count, the spot share, and limits in the linear programs."""

import random
from collections import Counter
from functools import cache
from itertools import product

import pytest

from models.batches import Event
from models.errors import InputError
from models.labels import CAPACITY_TYPE, INSTANCE_TYPE
from models.manifests.catalog import catalog_documents
from models.manifests.yaml_documents import Unreadable
from models.records import InstanceType, Node, Offering
from scheduler.invariants import InvariantChecker
from tests.builders import ZONE, Bench, instance_type, messages, node_pool, plan, pod, pods, seats, settings


def reserved(count, price=0.6, **more):
    return {"capacityType": "reserved", "price": price, "count": count, **more}


def sold(bench):
    nodes = bench.state.all(Node).values()
    return Counter((each.labels[INSTANCE_TYPE], each.labels[CAPACITY_TYPE]) for each in nodes)


@pytest.mark.parametrize("packer", ["cost", "classic"])
@pytest.mark.parametrize("count", [4, 9, 40])
def test_a_count_is_shared_by_pools_zones_and_requests(packer, count):
    offered = instance_type("t", 1, "8Gi", offerings=[reserved(3), {"price": 1}])
    bench = Bench(offered, node_pool("a", zones="ab"), node_pool("b", zones="bc"), settings(packer=packer))
    bench.send(pods("first", 2))
    bench.send(pods("then", count))
    assert sold(bench) == {("t", "reserved"): 3, ("t", "on-demand"): count - 1}
    assert [fault for decided in bench.plans for fault in decided.faults] == []


@pytest.mark.parametrize("count", [1, 20])
def test_a_reservation_is_used_first_though_another_offering_is_listed_for_less(count):
    types = [instance_type("held", 4, "8Gi", offerings=[reserved(2, 5)]), instance_type("t", 1, "8Gi", 1)]
    bench = Bench(types)
    cost = bench.send(pods("p", count))["cost"]
    assert sold(bench)["held", "reserved"] == min(count, 2)
    assert cost["lower_bound"] <= cost["hourly"] == {1: 5, 20: 22}[count]


def test_a_pod_that_waits_for_a_count_is_told_so_and_gets_the_node_that_is_added():
    bench = Bench(instance_type("t", 1, "8Gi", offerings=[reserved(1, zone="a")]))
    assert messages(bench.send(pod("p"), pod("q")))["q"].endswith(
        "reserved t in a has a count of 1, and none is left."
    )
    bench.send(instance_type("t", 1, "8Gi", offerings=[reserved(2, zone="a")]))
    assert sold(bench) == {("t", "reserved"): 2}


@pytest.mark.parametrize(("count", "options"), [(2, ["t"]), (3, ["t", "rare"])])
def test_a_fallback_needs_a_count_for_every_node_that_could_take_it(count, options):
    rare = instance_type("rare", 1, "8Gi", offerings=[{"price": 2, "count": count}])
    (packing,) = plan(instance_type("t", 1, "8Gi", 1), rare, pods("p", 3))["packings"]
    assert packing["instance_type_options"] == options


def test_verify_finds_a_node_past_a_count():
    checker = InvariantChecker({}, lambda _: True)
    listed = InstanceType("t", {}, (Offering(1, None, "reserved", 1), Offering(1, "c", "reserved")))
    labels = {INSTANCE_TYPE: "t", CAPACITY_TYPE: "reserved"}
    records = [listed, *(Node(zone, labels | {ZONE: zone}, {}) for zone in "cab")]
    breaches = [
        breach
        for each in records
        for breach in checker.see(Event(type="node.planned", kind=each.kind, name=each.name, record=each))
    ]
    assert breaches == ["node b took reserved t to 2, past its count of 1"]


@pytest.mark.parametrize(("cell", "count"), [("3", 3), ("0", 0), ("3.0", 3), ('"1,200"', 1200), ("", None)])
def test_a_catalog_has_a_count_column(cell, count):
    (listed,) = catalog_documents(f"name,price,cpu,Count\r\nt,1,2,{cell}\r\n".encode())
    assert listed["spec"]["offerings"][0].get("count") == count


@pytest.mark.parametrize("rows", ["t,1,2,1.5", "t,1,2,-1", "t,1,2,1\nt,1,2,2"])
def test_a_bad_count_is_refused(rows):
    with pytest.raises(Unreadable, match="count"):
        catalog_documents(f"name,price,cpu,count\n{rows}\n".encode())


@pytest.mark.parametrize("packer", ["cost", "classic"])
@pytest.mark.parametrize("count", [8, 64])
def test_no_spot_offering_gets_more_than_its_share_of_a_pool(packer, count):
    types = [
        instance_type(f"t{n}", 2, "8Gi", offerings=[{"capacityType": "spot", "price": 1 + n}])
        for n in range(6)
    ]
    bench = Bench(types, settings(packer=packer, maxSpotShare=0.25))
    assert len(seats(bench.send(pods("p", count)))) == count
    assert max(sold(bench).values()) <= count // 8
    if packer == "cost":
        assert sold(bench) == {(f"t{n}", "spot"): count // 8 for n in range(4)}
    assert [fault for decided in bench.plans for fault in decided.faults] == []


def test_one_huge_spot_node_does_not_stand_in_for_a_spread():
    spot = {"capacityType": "spot"}
    huge = instance_type("huge", 16, "64Gi", offerings=[spot | {"price": 1}])
    bench = Bench(huge, instance_type("t", 4, "64Gi", offerings=[spot | {"price": 1}, {"price": 3}]))
    bench.send(settings(maxSpotShare=0.5), pods("p", 16))
    assert sold(bench) == {("t", "spot"): 2, ("t", "on-demand"): 2}


def cheapest(types, sizes, counts, cores, nodes):
    """By brute force, over every next node's type and contents. A type is (cores, price, count)."""

    @cache
    def rest(wanted, stock, cores, nodes):
        if not any(wanted):
            return 0
        first = next(n for n, each in enumerate(wanted) if each)
        costs = [float("inf")]
        for part in product(*(range(each + 1) for each in wanted)):
            load = sum(a * b for a, b in zip(part, sizes, strict=True))
            for n, (room, price, _) in enumerate(types):
                if part[first] and nodes and stock[n] and load <= room <= cores:
                    left = tuple(a - b for a, b in zip(wanted, part, strict=True))
                    less = (*stock[:n], stock[n] - (stock[n] < 99), *stock[n + 1 :])
                    costs.append(price + rest(left, less, cores - room, nodes - 1))
        return min(costs)

    return rest(counts, tuple(count for _, _, count in types), cores, nodes)


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_under_limits_and_counts_is_true_and_few_pods_get_the_optimum(seed):
    rng = random.Random(seed)
    types = [
        (room, round(room * rng.uniform(0.3, 1.5), 2), rng.choice([1, 2, 99]))
        for room in rng.sample(range(3, 13), 3)
    ] + [(8, 14, 99)]
    sizes, counts = (
        rng.sample([1, 2, 3, 5], 2),
        tuple(rng.randint(*rng.choice([(2, 4), (5, 7)])) for _ in "ab"),
    )
    asked = sum(a * b for a, b in zip(sizes, counts, strict=True))
    cores, nodes = asked + rng.choice([2, 6, 50]), rng.choice([3, 6, 14])
    result = plan(
        [
            instance_type(f"t{n}", room, "64Gi", offerings=[{"price": price, "count": count}])
            for n, (room, price, count) in enumerate(types)
        ],
        node_pool(limits={"cpu": cores, "nodes": nodes}),
        [pods(f"p{n}", counts[n], sizes[n]) for n in range(2)],
    )
    packed = tuple(sum(name.startswith(f"p{n}") for name in seats(result)) for n in range(2))
    optimum, cost = cheapest(types, sizes, packed, cores, nodes), result["cost"]
    assert (cost["lower_bound"] or 0) - 1e-9 <= optimum <= cost["hourly"] + 1e-9
    if cheapest(types, sizes, counts, cores, nodes) < float("inf"):
        assert packed == counts
        assert cost["hourly"] <= optimum * (1 if sum(counts) <= 8 else 1.15) + 1e-9


def test_the_bound_covers_a_count():
    offered = instance_type(
        "t", 2, "8Gi", offerings=[{"capacityType": "spot", "price": 1, "count": 5}, {"price": 4}]
    )
    cost = plan(offered, pods("p", 40))["cost"]
    assert cost == {"hourly": 65, "lower_bound": pytest.approx(65, rel=1e-3)}


@pytest.mark.parametrize("seed", range(8))
def test_a_limit_goes_to_the_highest_priority_and_is_used_up(seed):
    rng = random.Random(seed)
    types = [instance_type(f"t{room}", room, "64Gi", room * rng.uniform(1, 2)) for room in (2, 4, 8)]
    low = [pod(f"low-{n}", rng.choice([1, 2, 3])) for n in range(40)]
    high = [pod(f"high-{n}", rng.choice([1, 2, 5]), priority=9) for n in range(5)]
    bench = Bench(types, node_pool(limits={"cpu": 48}))
    assert {f"high-{n}" for n in range(5)} <= seats(bench.send(low, high)).keys()
    assert 46_000 <= sum(each.allocatable["cpu"] for each in bench.state.all(Node).values()) <= 48_000


@pytest.mark.parametrize("field", ["maxSpotShare", "preferenceCost"])
def test_a_share_that_is_written_as_a_percentage_is_told_the_cure(field):
    with pytest.raises(InputError, match=f"{field}: must be a plain number, such as 0.25 for 25%"):
        plan(settings(**{field: "25%"}))
