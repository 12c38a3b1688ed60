"""A gang on a real API server."""

from tests.bridge.admin import our_pod, ready_node
from tests.bridge.test_binding import condition
from tests.builders import instance_type, node_pool
from tests.gangs.harness import LABEL, pod_group


def test_no_member_is_bound_until_its_pod_group_exists_and_all_its_nodes_are_ready(kube, bridge):
    kube.create(ready_node("old"), [our_pod(name, "4", labels={LABEL: "g"}) for name in "ab"])
    running = bridge()
    running.eventually(
        lambda: "PodGroup default/g, does not exist" in condition(kube, "a").get("message", "")
    )
    running.ledger.send(instance_type("t", "4", "8Gi", 1.0), node_pool())
    kube.create(pod_group("g", 2))
    running.eventually(lambda: "the other nodes of its gang" in condition(kube, "a")["message"])
    assert kube.node_of("a") is None
    [planned] = running.ledger.column("events", "name", type="node.planned")
    kube.create(ready_node("new", labels={"podstow.io/planned-node": planned}))
    running.eventually(lambda: (kube.node_of("a"), kube.node_of("b")) == ("old", "new"))
