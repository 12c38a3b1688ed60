"""Running nodes that a Launch makes bought ones."""

import pytest

from models.labels import INSTANCE_TYPE, NODE_POOL
from tests.builders import manifest, node, pod
from tests.disruption.harness import HOUR, KEEP, TYPES, Cloud, own, pool


def adoption(name):
    return own("Launch", name, id=f"claim-of-{name}", adopt=True)


def test_a_running_node_with_a_price_is_adopted_once_and_released_when_empty(readiness):
    running = [node(name, labels={INSTANCE_TYPE: name}) for name in ("small", "unlisted")]
    cloud = Cloud(readiness, TYPES, pool(), *running, pod("web", on="small"))

    absent, unpriced = cloud.send(*map(adoption, ("small", "unlisted", "absent")))["warnings"]
    assert absent == "Launch absent: no node has that name"
    assert unpriced.startswith("Node unlisted is not adopted")
    cloud.send(adoption("small"))
    cloud.run(HOUR)
    assert [each.name for each in cloud.events("node.adopted")] == ["small"]
    assert (cloud.fleet, cloud.evicted) == (["small"], [])

    cloud.send(delete=["Pod/web"])
    cloud.run(HOUR)
    (released,) = cloud.events("node.released")
    assert (released.name, released.detail["launch"]) == ("small", "claim-of-small")


@pytest.mark.parametrize("observe", [True, False])
def test_only_an_observer_is_advised_on_a_node_pools_nodes_and_it_adopts_none(observe):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    names = ("marked", "outside", "unpriced", "wasteful")
    nodes = {
        name: node(name, 16, "64Gi", labels={INSTANCE_TYPE: "large", NODE_POOL: "default"}) for name in names
    }
    nodes["marked"]["metadata"]["annotations"] = {KEEP: "true"}
    nodes["unpriced"]["metadata"]["labels"][INSTANCE_TYPE] = "unlisted"
    del nodes["outside"]["metadata"]["labels"][NODE_POOL]
    pods = [pod(f"on-{name}", "1", on=name, host_ports=[80]) for name in names]
    for each in pods:
        each["metadata"]["ownerReferences"] = [owner]
    spec = {"schedulerNames": ["podstow"], "observe": observe, "evicts": True}
    cloud = Cloud("Reported", manifest("podstow.io/v1", "Bridge", "default", spec=spec), TYPES, pool())
    cloud.run(HOUR)
    cloud.send(*nodes.values(), *pods)
    cloud.run(HOUR)

    advice = [([each.name for each in move.old], move.saving) for move in cloud.moves("Advised")]
    assert advice == [(["wasteful"], 5)] * observe
    assert (cloud.fleet, cloud.evicted, cloud.events("node.adopted", "node.released")) == ([], [], [])
    assert cloud.state.settings.scheduler_names == ("podstow",)
    cloud.send(delete=["Pod/on-wasteful", "Node/wasteful"])
    cloud.run(HOUR)
    assert cloud.moves("Advised") == []
