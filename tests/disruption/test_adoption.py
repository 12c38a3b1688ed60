"""Running nodes that a Launch makes bought ones."""

from models.labels import INSTANCE_TYPE
from tests.builders import node, pod
from tests.disruption.harness import HOUR, TYPES, Cloud, own, pool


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
