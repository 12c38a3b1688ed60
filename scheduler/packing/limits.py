"""What may still be bought under the NodePools' limits and the cluster's maxHourlyCost."""

import math
from collections.abc import Sequence

import numpy as np

from models.records import InstanceType, Node, Packing
from models.specs import MAX_AMOUNT, Resources
from scheduler.packing.market import Market
from scheduler.packing.wording import amount_text
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.table import Ints, Mask

# Prices are kept to nine places, so sums are exact in these units.
_PER_DOLLAR = 10**9


def _charge(capacity: Resources, resource: str) -> int:
    return 1 if resource == "nodes" else capacity.get(resource, 0)


def _at_worst(node: Node, state: ClusterState) -> tuple[Resources, float]:
    """What a node counts as. The options that minValues needs cannot be dropped, so room is kept for them."""
    capacity, purchase = node.allocatable | node.capacity, node.purchase
    if not (purchase and purchase.requests) or purchase.arrived:
        return capacity, purchase.price if purchase else 0.0
    packing = state.all(Packing)[purchase.packing]
    for listed in filter(None, map(state.all(InstanceType).get, packing.options)):
        for resource, amount in (listed.allocatable | listed.capacity).items():
            capacity[resource] = max(amount, capacity.get(resource, 0))
    return capacity, max((purchase.price, *packing.option_prices))


class PurchaseLimits:
    def __init__(self, state: ClusterState, market: Market) -> None:
        self._market = market
        nodes = state.all(Node).values()
        self._names: list[tuple[str, str]] = []  # the pool and resource of each limit; empty for the cost cap
        self._ceilings: list[int] = []
        self.left: list[int] = []
        self.charges: list[Ints] = []  # for each limit, what each offer uses of it
        for pool in market.pools:
            own = [_at_worst(n, state)[0] for n in nodes if pool_name(n) == pool.name] if pool.limits else []
            for resource, limit in sorted(pool.limits.items()):
                charges = [_charge(each.capacity, resource) * (each.pool is pool) for each in market.offers]
                self._add((pool.name, resource), limit, sum(_charge(each, resource) for each in own), charges)
        if (cap := state.settings.max_hourly_cost) is not None:
            spent = math.fsum(_at_worst(node, state)[1] for node in nodes if node.purchase)
            limit, used, *charges = (
                min(round(x * _PER_DOLLAR), MAX_AMOUNT) for x in (cap, spent, *market.prices)
            )
            self._add(("", ""), limit, used, charges)

    def __bool__(self) -> bool:
        """Whether there is any limit."""
        return bool(self._ceilings)

    def _add(self, name: tuple[str, str], limit: int, used: int, charges: list[int]) -> None:
        self._names.append(name)
        self._ceilings.append(limit)
        self.left.append(max(0, limit - used))
        self.charges.append(np.array(charges, np.int64))

    @property
    def on_price(self) -> Mask:
        """By limit: whether it is maxHourlyCost."""
        return np.array([not pool for pool, _ in self._names], bool)

    def affordable(self) -> Mask:
        mask = self._market.table.everywhere
        for left, charges in zip(self.left, self.charges, strict=True):
            mask = mask & (charges <= left)
        return mask

    def spend(self, offer: int, wanted: int = 1) -> int:
        """Buy as many of these nodes as the limits allow, and say how many."""
        costs = [int(charges[offer]) for charges in self.charges]
        count = min([wanted, *(left // cost for left, cost in zip(self.left, costs, strict=True) if cost)])
        self.left = [left - count * cost for left, cost in zip(self.left, costs, strict=True)]
        return count

    def spend_heaviest(self, offers: Sequence[int]) -> bool:
        """Buy one node that may come as any of these offers, if the limits allow that."""
        left = [
            left - int(charges[list(offers)].max())
            for left, charges in zip(self.left, self.charges, strict=True)
        ]
        if allowed := min(left, default=0) >= 0:
            self.left = left
        return allowed

    def within(self, offers: Sequence[int]) -> Mask:
        """The offers that use no more of any limit than one of these does."""
        mask = self._market.table.everywhere
        for charges in self.charges:
            mask = mask & (charges <= charges[list(offers)].max())
        return mask

    def no_heavier(self, offer: int, sharing: int | None = None) -> Mask:
        """The offers that use no more of any limit, or no more than one of so many shares of what is left."""
        mask = self._market.table.everywhere
        for left, charges in zip(self.left, self.charges, strict=True):
            mask = mask & (charges - charges[offer] <= (left // sharing if sharing else 0))
        return mask

    def obstacles(self, offers: Mask) -> list[str]:
        """The limits that keep these offers from being bought, with their numbers."""
        found = []
        for (pool, resource), limit, left, charges in zip(
            self._names, self._ceilings, self.left, self.charges, strict=True
        ):
            blocked = charges[offers & (charges > left)]
            if not blocked.size:
                continue
            least = int(blocked.min())
            if pool:
                allowed, free, needed = (amount_text(resource, each) for each in (limit, left, least))
                found.append(
                    f"NodePool {pool} limits {resource} to {allowed}, {free} is left "
                    f"and a node for it needs {needed}"
                )
            else:
                allowed, free, needed = (f"{each / _PER_DOLLAR:g}" for each in (limit, left, least))
                found.append(f"maxHourlyCost is {allowed}, {free} is left and a node for it costs {needed}")
        return found
