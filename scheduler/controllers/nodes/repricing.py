"""A discount or a fee holds for running nodes too, or a move would replace each with its like."""

from msgspec.structs import replace

from models.labels import INSTANCE_TYPE, NODE_POOL
from models.overlays import NodeOverlay
from models.records import InstanceType, Node, Packing
from scheduler.packing.offers import catalog_price
from scheduler.packing.overlays import Overlays
from scheduler.state import ClusterState


def reprice(state: ClusterState, before: list[NodeOverlay], request: str) -> None:
    """Give a new price to the bought nodes for which these overlays and the present ones disagree."""
    if (after := Overlays.of(state).in_force) == before:
        return

    def new_price(node: Node, instance_type: str, old: float) -> float:
        assert node.purchase is not None
        listed = state.all(InstanceType).get(instance_type)
        own = {INSTANCE_TYPE: instance_type, NODE_POOL: node.purchase.node_pool}
        labels = node.labels | (listed.labels if listed else {}) | own
        was, now = (catalog_price(listed, labels, overlays) for overlays in (before, after))
        return old if now is None or now == was else round(now + state.settings.node_fee, 9)

    for name, packing in sorted(state.all(Packing).items()):
        nodes, prices = [state.all(Node)[each] for each in sorted(state.index.packed.of(name))], set()
        for node in nodes:
            assert node.purchase is not None
            prices.add(price := new_price(node, node.purchase.instance_type, node.purchase.price))
            state.put("node.repriced", replace(node, purchase=replace(node.purchase, price=price)), request)
        if len(prices) == 1:
            options = zip(packing.options, packing.option_prices, strict=False)
            option_prices = tuple(new_price(nodes[0], *each) for each in options)
            state.put(
                "packing.repriced", replace(packing, price=prices.pop(), option_prices=option_prices), request
            )
