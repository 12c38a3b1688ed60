import pytest

from models.labels import PLANNED_NODE
from tests.builders import instance_type, node, node_pool, pod, settings
from tests.explain.harness import Recorded, event_types
from tests.packing.test_headroom import headroom

CATALOG = [
    instance_type("tiny", "1", "8Gi", 0.1),
    instance_type("fit", "4", "8Gi", 0.2),
    instance_type("dear", "4", "8Gi", 0.9),
    instance_type("next", "8", "8Gi", 0.3),
]


def test_a_bought_node_names_its_causes_and_what_else_would_have_done(database):
    cluster = Recorded(database, CATALOG)
    cluster.send(pod("a", "2"), pack=False)
    cluster.submitter = "token:bo"
    cluster.send(pod("b", "1500m"))
    name = cluster.pod("a").node
    # Neither a later tenant, a cheaper type nor the node's end changes why it was bought.
    cluster.send(pod("late", "100m"), instance_type("bargain", "4", "8Gi", 0.01))
    assert cluster.pod("late").node == name
    cluster.send(delete=["Pod/a", "Pod/b", "Pod/late", f"Node/{name}", "InstanceType/next"])

    found = cluster.explain("node", name)
    bought = found["purchase"]
    assert (found["outcome"], found["evidence"], found["decided"]["revision"]) == ("bought", "recomputed", 4)
    assert found["deleted"]["submitter"] == "token:bo"
    assert (bought["instance_type"], bought["price"]) == ("fit", 0.2)
    assert [(each["pod"], each["requests"]["cpu"]) for each in bought["pods"]] == [
        ("default/a", 2000),
        ("default/b", 1500),
    ]
    assert bought["requests"] == [
        {"request": "r1", "submitter": "token:ana", "pods": 1},
        {"request": "r2", "submitter": "token:bo", "pods": 1},
    ]
    assert (bought["next_cheapest"]["instance_type"], bought["next_cheapest"]["price"]) == ("next", 0.3)
    plan = bought["plan"]
    assert (plan["cost"], plan["pods"]) == (0.2, 2)
    assert plan["gap"] == pytest.approx(0.2 / plan["lower_bound"] - 1, abs=1e-8)

    tenant = cluster.explain("pod", "a")
    assert (tenant["outcome"], tenant["purchase"]) == ("packed", bought)
    assert tenant["waiting"]["message"] == "no nodes available to schedule pods"


def test_the_next_cheapest_type_may_be_past_a_limit_or_missing(recorded):
    cluster = recorded(CATALOG, node_pool(limits={"cpu": "12"}), pod("large", "8"))
    cluster.send(pod("small", "3"))
    large, small = (cluster.explain("node", cluster.pod(name).node) for name in ("large", "small"))
    assert large["purchase"]["next_cheapest"] is None
    other = small["purchase"]["next_cheapest"]
    assert (other["instance_type"], other["within_limits"]) == ("next", False)


@pytest.mark.parametrize("known_before", [False, True])
def test_a_node_that_arrived_under_another_name_is_explained_under_both(recorded, known_before):
    cluster = recorded(settings(readiness="Reported"), CATALOG, pod("p", "3"))
    planned = cluster.pod("p").node
    if known_before:
        cluster.send(node("ip-1", unschedulable=True))
    cluster.send(node("ip-1", labels={PLANNED_NODE: planned}))
    cluster.send(node("ip-1", unschedulable=True))
    real, old = cluster.explain("node", "ip-1"), cluster.explain("node", planned)
    assert real["purchase"] == old["purchase"]
    assert [each["pod"] for each in real["purchase"]["pods"]] == ["default/p"]
    assert f"bought as {planned}" in real["summary"] and "arrived as ip-1" in old["summary"]
    tenant = cluster.explain("pod", "p")
    assert (tenant["node"], tenant["purchase"]["node"]) == ("ip-1", planned)


def test_a_node_that_we_did_not_buy_says_who_first_applied_it(recorded):
    cluster = recorded(node("a"))
    cluster.submitter = "token:bo"
    cluster.send(node("a", unschedulable=True))
    found = cluster.explain("node", "a")
    assert (found["outcome"], found["purchase"]) == ("applied", None)
    assert (found["decided"]["revision"], found["decided"]["submitter"]) == (1, "token:ana")
    assert event_types(found) == ["node.applied"] * 2
    assert found["timeline"][-1]["submitter"] == "token:bo"


def test_a_node_that_came_smaller_and_lacks_its_gpu_says_so(recorded):
    gpu = {"nvidia.com/gpu": 1}
    cluster = recorded(
        settings(readiness="Reported"), instance_type("g", 4, "8Gi", 1, more=gpu), pod("p", more=gpu)
    )
    cluster.send(node("ip-1", 4, "7Gi", labels={PLANNED_NODE: cluster.pod("p").node}))
    summary = cluster.explain("node", "ip-1")["summary"]
    assert summary.endswith("the catalog said (7Gi memory, not 8Gi). It has yet to report nvidia.com/gpu.")


def test_a_node_says_that_it_was_bought_for_headroom(database):
    cluster = Recorded(database, CATALOG)
    cluster.send(pod("a", "500m"), headroom(3))
    found = cluster.explain("node", cluster.pod("a").node)
    assert (found["purchase"]["instance_type"], found["purchase"]["buffers"]) == ("fit", ["default/spare"])
    assert "and for the headroom of CapacityBuffer default/spare" in found["summary"]
