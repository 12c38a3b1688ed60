from tests.bridge.admin import our_pod, ready_node
from tests.builders import instance_type
from tests.packing.test_headroom import headroom
from tests.packing.test_overlays import overlay


def test_a_clusters_buffer_is_bought_at_its_overlays_price_and_a_pod_takes_the_room(kube, bridge):
    kube.create(overlay("half", priceAdjustment="-50%"), headroom(2))
    running = bridge()
    running.ledger.send(instance_type("small", "2", "16Gi", 1.0))
    [planned] = running.eventually(lambda: running.ledger.items("events", type="node.planned"), 30)
    assert planned["object"]["purchase"]["price"] == 0.5
    kube.create(ready_node(planned["name"], "2", "16Gi"), our_pod("p"))
    assert running.eventually(lambda: kube.node_of("p"), 30) == planned["name"]
    running.eventually(lambda: len(running.ledger.items("events", type="node.planned")) == 2, 30)
