"""What may still be bought under NodePool limits, maxHourlyCost, offerings' counts and maxSpotShare."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from models.records import InstanceType, Node, Packing
from models.specs import MAX_AMOUNT, Resources
from scheduler.packing.charges import NO_LIMIT, PER_DOLLAR, Charges, Limit, charge, in_billionths
from scheduler.packing.market import Market
from scheduler.packing.wording import in_one_unit
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.table import ALL, Floats, Ints, Mask

_MOST_NAMED_OFFERINGS = 3


def _at_worst(node: Node, state: ClusterState) -> tuple[Resources, float, tuple[str, ...]]:
    """The capacity, price and types that a node counts as.

    The options that minValues needs cannot be dropped, so room is kept for them.
    """
    capacity, purchase = node.allocatable | node.capacity, node.purchase
    if not (purchase and purchase.requests) or purchase.arrived:
        own = node.labels.get(INSTANCE_TYPE, purchase.instance_type if purchase else "")
        return capacity, purchase.price if purchase else 0.0, (own,)
    packing = state.all(Packing)[purchase.packing]
    for listed in filter(None, map(state.all(InstanceType).get, packing.options)):
        for resource, amount in (listed.allocatable | listed.capacity).items():
            capacity[resource] = max(amount, capacity.get(resource, 0))
    return capacity, max((purchase.price, *packing.option_prices)), packing.options


class PurchaseLimits:
    """Its arrays are replaced and never changed, so a shallow copy can be spent from."""

    def __init__(self, state: ClusterState, market: Market) -> None:
        self._market, self._share = market, state.settings.max_spot_share
        self.charges = charges = Charges.of(market, state.settings)
        self._pool_cpu = Counter[str]()
        used, pools = [0] * len(charges.names), {pool.name: pool for pool in market.pools}
        for node in state.all(Node).values() if self else ():
            pool, (capacity, price, types) = pool_name(node) or "", _at_worst(node, state)
            for resource in pools[pool].limits if pool in pools else ():
                used[charges.numbers[Limit("pool", pool, resource)]] += charge(capacity, resource)
            used[charges.numbers.get(Limit("cost"), NO_LIMIT)] += in_billionths(price)
            if stays := not (node.purchase and node.purchase.retiring):
                self._pool_cpu[pool] += charge(node.allocatable | node.capacity, "cpu")
            for name in types:
                sold = name, node.labels.get(ZONE), node.labels.get(CAPACITY_TYPE, "on-demand")
                used[charges.counted(sold)] += 1
                used[charges.numbers.get(Limit("share", pool, sold=sold), NO_LIMIT)] += stays
        used[NO_LIMIT] = 0
        self._ceilings: Ints = np.array(charges.ceilings, np.int64)
        self.used: Ints = np.array([min(each, MAX_AMOUNT) for each in used], np.int64)
        self.expect(())

    def __bool__(self) -> bool:
        """Whether there is any limit."""
        return len(self.charges.names) > 1

    @property
    def left(self) -> Ints:
        return np.asarray(np.maximum(self._ceilings - self.used, 0))

    @property
    def has_shares(self) -> bool:
        return bool(self.charges.share_cpu)

    def expect(self, offers: Iterable[int]) -> None:
        """Measure the spot shares against the pools as they will be once these nodes are bought."""
        if not self.has_shares:
            return
        growth, self._ceilings = self._growth(offers), self._ceilings.copy()
        for limit, cpu in self.charges.share_cpu.items():
            pool = self.charges.names[limit].pool
            size = self._pool_cpu[pool] + max(growth[pool], cpu)
            self._ceilings[limit] = max(math.ceil(self._share * size / cpu - 1e-9), 1)

    def _growth(self, offers: Iterable[int]) -> Counter[str]:
        growth = Counter[str]()
        for offer in map(self._market.offers.__getitem__, offers):
            growth[offer.pool.name] += charge(offer.capacity, "cpu")
        return growth

    def within_share(self, offers: Iterable[int]) -> Mask:
        """The offers of which one node is no more than the spot share, once these nodes are bought."""
        sizes, fine = self._pool_cpu + self._growth(offers), np.ones(len(self.used), bool)
        for limit, cpu in self.charges.share_cpu.items():
            fine[limit] = cpu <= self._share * sizes[self.charges.names[limit].pool]
        return np.asarray(fine[self.charges.limit].all(axis=1))

    def lift_shares(self) -> None:
        self._ceilings = self._ceilings.copy()
        self._ceilings[list(self.charges.share_cpu)] = MAX_AMOUNT

    def retire(self, nodes: Iterable[Node]) -> None:
        """These nodes are to go, so the spot shares are of what stays."""
        self._pool_cpu, self.used = self._pool_cpu.copy(), self.used.copy()
        for node in nodes if self.has_shares else ():
            pool, labels = pool_name(node) or "", node.labels
            self._pool_cpu[pool] -= charge(node.allocatable | node.capacity, "cpu")
            sold = labels.get(INSTANCE_TYPE, ""), labels.get(ZONE), labels.get(CAPACITY_TYPE, "")
            if limit := self.charges.numbers.get(Limit("share", pool, sold=sold)):
                self.used[limit] -= 1

    def affordable(self, offers: Ints | slice = ALL) -> Mask:
        """For all offers, or for each of these."""
        return np.asarray((self.charges.amount[offers] <= self.left[self.charges.limit[offers]]).all(axis=1))

    def tolls(self, rates: Floats, offers: Ints | slice = ALL) -> Floats:
        """What each offer would pay for its use of the limits, at these prices for a unit of each."""
        return np.asarray((self.charges.amount[offers] * rates[self.charges.limit[offers]]).sum(axis=1))

    def passed(self, offers: Iterable[int]) -> list[int]:
        """The limits that these nodes would pass together."""
        total, left = Counter[int](), self.left
        for offer, times in Counter(offers).items():
            for limit, amount in self._uses(offer):
                total[limit] += times * amount
        return sorted(limit for limit, amount in total.items() if amount > int(left[limit]))

    def _uses(self, offer: int) -> Iterable[tuple[int, int]]:
        return zip(self.charges.limit[offer].tolist(), self.charges.amount[offer].tolist(), strict=True)

    def spend(self, offer: int, wanted: int = 1) -> int:
        """Buy as many of these nodes as the limits allow, and say how many."""
        left = self.left
        count = min([wanted, *(int(left[limit]) // cost for limit, cost in self._uses(offer) if cost)])
        self.refund(offer, -count)
        return count

    def refund(self, offer: int, count: int = 1) -> None:
        self.used = self.used.copy()
        self.used[self.charges.limit[offer]] -= count * self.charges.amount[offer]

    def _heaviest(self, offers: Sequence[int]) -> Ints:
        """By limit: the most that one of these offers uses."""
        most = np.zeros_like(self.used)
        np.maximum.at(most, self.charges.limit[list(offers)], self.charges.amount[list(offers)])
        return most

    def spend_heaviest(self, offers: Sequence[int]) -> bool:
        """Buy one node that may come as any of these offers, if the limits allow that."""
        most = self._heaviest(offers)
        if allowed := bool((most <= self.left).all()):
            self.used = self.used + most
        return allowed

    def within(self, offers: Sequence[int]) -> Mask:
        """The offers that use no more of any limit than one of these does."""
        return np.asarray((self.charges.amount <= self._heaviest(offers)[self.charges.limit]).all(axis=1))

    def no_heavier(self, offer: int, sharing: int | None = None) -> Mask:
        """The offers that use no more of any limit, or no more than one of so many shares of what is left."""
        slack = self.left // sharing if sharing else np.zeros_like(self.used)
        more = self.charges.amount - self._heaviest([offer])[self.charges.limit]
        return np.asarray((more <= slack[self.charges.limit]).all(axis=1))

    def obstacles(self, offers: Mask) -> list[str]:
        """The limits that keep these offers from being bought, with their numbers."""
        limits, amounts = self.charges.limit[offers], self.charges.amount[offers]
        blocked = amounts > self.left[limits]
        least = np.full(len(self.used), MAX_AMOUNT)
        np.minimum.at(least, limits[blocked], amounts[blocked])
        found = np.unique(limits[blocked]).tolist()
        narrow = [each for each in found if self.charges.names[each].kind in ("count", "share")]
        unnamed = set(narrow[_MOST_NAMED_OFFERINGS:])
        texts = [self._obstacle(each, int(least[each])) for each in found if each not in unnamed]
        return [*texts, f"likewise for {len(unnamed)} more offerings"] if unnamed else texts

    def _obstacle(self, number: int, least: int) -> str:
        kind, pool, resource, (name, zone, capacity_type) = self.charges.names[number]
        figures = int(self._ceilings[number]), int(self.left[number]), least
        offering = f"{capacity_type} {name}" + (f" in {zone}" if zone else "")
        if kind == "count":
            return f"{offering} has a count of {figures[0]}, and none is left"
        if kind == "share":
            return f"{offering} has its share of NodePool {pool}, as maxSpotShare is {self._share:g}"
        if kind == "cost":
            allowed, free, needed = (f"{each / PER_DOLLAR:g}" for each in figures)
            return f"maxHourlyCost is {allowed}, {free} is left and a node for it costs {needed}"
        allowed, free, needed = in_one_unit(resource, *figures)
        return (
            f"NodePool {pool} limits {resource} to {allowed}, {free} is left and a node for it needs {needed}"
        )
