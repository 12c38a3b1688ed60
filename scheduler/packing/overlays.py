"""Which NodeOverlays are in force, and what they make of the offers."""

from typing import cast

from msgspec.structs import replace

from models.overlays import NodeOverlay, by_precedence, overlaid_price
from models.records import InstanceType
from models.specs import Resources
from scheduler.packing.offers import Offer, candidates, cheapest_first
from scheduler.state import ClusterState
from scheduler.state.node_pools import node_class, node_pools
from scheduler.state.selectors import matches


def _possible(state: ClusterState) -> list[Offer]:
    """As in Karpenter, overlays can conflict over a type that a NodePool's requirements rule out."""
    types, pools = state.all(InstanceType).values(), node_pools(state).values()
    return [offer for pool in pools for offer in candidates(pool, types, 0, {}, node_class(state, pool))]


class Overlays:
    def __init__(self, state: ClusterState) -> None:
        self.in_force: list[NodeOverlay] = []  # by precedence
        self.faults: dict[str, str] = {}  # by overlay: why it has no effect
        self._node_fee = state.settings.node_fee
        self._capacity: dict[tuple[str, str], Resources] = {}  # by NodePool and type
        possible = _possible(state) if state.all(NodeOverlay) else []
        setters: dict[object, str] = {}  # by weight and what is set
        for overlay in by_precedence(state.all(NodeOverlay).values()):
            rows = [row for row, offer in enumerate(possible) if matches(overlay.requirements, offer.labels)]
            # One offering that it selects gives the capacity to all those of its type.
            types = {(possible[row].pool.name, possible[row].type.name) for row in rows}
            sets: list[object] = [(overlay.weight, each, name) for each in types for name in overlay.capacity]
            sets += [(overlay.weight, row) for row in rows if overlay.factor is not None]
            if rivals := {setters[each] for each in sets if each in setters}:
                self.faults[overlay.name] = (
                    f"it is left out, since {max(rivals)} sets the same at the same weight"
                )
                continue
            if possible and not rows:
                self.faults[overlay.name] = "its requirements select no offering of the catalog"
            setters |= dict.fromkeys(sets, overlay.name)
            self.in_force.append(overlay)
            for each in types if overlay.capacity else ():
                self._capacity[each] = overlay.capacity | self._capacity.get(each, {})

    @staticmethod
    def of(state: ClusterState) -> "Overlays":
        cache = state.index.market_cache
        if "overlays" not in cache:
            cache["overlays"] = Overlays(state)
        return cast(Overlays, cache["overlays"])

    def added(self, pool: str, instance_type: str) -> Resources:
        return self._capacity.get((pool, instance_type), {})

    def applied(self, offers: list[Offer]) -> list[Offer]:
        """Cheapest first, if they were."""
        return cheapest_first(map(self._apply, offers)) if self.in_force else offers

    def _apply(self, offer: Offer) -> Offer:
        listed, fee = offer.type, self._node_fee
        if added := self.added(offer.pool.name, listed.name):
            capacity = listed.capacity and listed.capacity | added
            listed = replace(listed, allocatable=listed.allocatable | added, capacity=capacity)
        price = overlaid_price(offer.price - fee, offer.labels, self.in_force)
        return offer._replace(price=round(price + fee, 9), type=listed)
