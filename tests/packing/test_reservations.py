from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, RESERVATION_COUNTS, RESERVATION_ID, ZONE
from models.records import Packing
from tests.builders import node, plan, pod, pods, requirement
from tests.disruption.harness import refusal
from tests.packing.test_real_nodes import SIZES, allowed, claim_for, home, node_class, pool, reported


def reserving(counts, *ids, **more):
    made = node_class("a", "b")
    made["metadata"]["annotations"] = {RESERVATION_COUNTS: counts}
    made["status"]["capacityReservations"] = [
        {"id": each, "instanceType": "small", "availabilityZone": "b", "ownerID": "012345678901"} | more
        for each in ids
    ]
    return made


def reserved(result):
    nodes = [each["labels"] for packing in result["packings"] for each in packing["nodes"]]
    return [each[ZONE] for each in nodes if each[CAPACITY_TYPE] == "reserved"]


def test_reservations_are_used_first_and_never_beyond_their_counts():
    result = plan(SIZES, pool(), pool("other"), reserving("cr-1=2, cr-2=1", "cr-1", "cr-2"), pods("p", 5, 4))
    assert (reserved(result), result["cost"]["hourly"], result["warnings"]) == (["b"] * 3, 2, [])


def test_a_reservation_of_unknown_size_counts_as_one_node():
    result = plan(SIZES, pool(), reserving("", "cr-1"), pods("p", 2, 4))
    assert reserved(result) == ["b"] and "cr-1=COUNT" in result["warnings"][0]
    assert f"metadata.annotations.{RESERVATION_COUNTS}: must be like" in refusal(
        reserving("cr-1=many", "cr-1")
    )


def test_a_reservation_is_not_for_a_pool_that_refuses_it_or_once_it_is_expiring():
    on_demand = pool("default", requirement(CAPACITY_TYPE, "In", "on-demand"))
    for manifests in (
        [on_demand, reserving("cr-1=1", "cr-1")],
        [pool(), reserving("", "cr-1", state="expiring")],
    ):
        assert plan(SIZES, manifests, pod("p"))["cost"]["hourly"] == 1


def test_the_node_claim_asks_for_the_reservation_and_the_node_costs_money_once_that_ends():
    bench = reported(SIZES, pool(), reserving("cr-1=1", "cr-1"), pod("p"))
    planned = home(bench, "p")
    claim = claim_for(bench, planned, pool())
    asked = [allowed(claim, key) for key in (CAPACITY_TYPE, ZONE, INSTANCE_TYPE, RESERVATION_ID)]
    assert asked == [{"reserved"}, {"b"}, {"small"}, {"cr-1"}]
    for capacity_type, price in (("reserved", 0), ("on-demand", 1)):
        bench.send(node(planned.name, 4, "16Gi", labels=planned.labels | {CAPACITY_TYPE: capacity_type}))
        assert home(bench, "p").purchase.price == price
        assert [each.price for each in bench.state.all(Packing).values()] == [price]
