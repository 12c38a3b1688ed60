"""Which limits each offer falls under, and what one node of it uses of each."""

from typing import Literal, NamedTuple

import numpy as np

from models.records import Cluster
from models.specs import MAX_AMOUNT, Resources
from scheduler.packing.market import Market
from scheduler.packing.offers import offering_for
from scheduler.state.table import Ints, Mask

# Prices are kept to nine places, so sums are exact in these units.
PER_DOLLAR = 10**9
NO_LIMIT = 0

Sold = tuple[str, str | None, str]  # an instance type, zone and capacity type


class Limit(NamedTuple):
    kind: Literal["none", "pool", "cost", "count", "share"]
    pool: str = ""
    resource: str = ""
    sold: Sold = ("", None, "")


def charge(capacity: Resources, resource: str) -> int:
    return 1 if resource == "nodes" else capacity.get(resource, 0)


def in_billionths(price: float) -> int:
    return min(round(price * PER_DOLLAR), MAX_AMOUNT)


class Charges:
    """There may be a limit for every offer, but each offer is under only a few, which it lists in slots."""

    def __init__(self, market: Market, settings: Cluster) -> None:
        self.numbers = {Limit("none"): NO_LIMIT}
        self.ceilings = [MAX_AMOUNT]  # by limit; a share's depends on the size of its pool
        self.counts: dict[Sold, int] = {}  # the limit on a node that was sold so
        self.share_cpu: dict[int, int] = {}  # by share: the millicores of one node
        counted = {
            id(each)
            for each in {id(offer.type): offer.type for offer in market.offers}.values()
            if any(offering.count is not None for offering in each.offerings)
        }
        own = {
            pool.name: [
                (self._number(Limit("pool", pool.name, resource), ceiling), resource)
                for resource, ceiling in sorted(pool.limits.items())
            ]
            for pool in market.pools
        }
        cap = settings.max_hourly_cost
        cost = NO_LIMIT if cap is None else self._number(Limit("cost"), in_billionths(cap))
        entries = []
        for row, offer in enumerate(market.offers):
            name, sold = offer.pool.name, (offer.type.name, offer.zone, offer.capacity_type)
            uses = [(limit, charge(offer.capacity, resource)) for limit, resource in own[name]]
            if cost:
                uses.append((cost, in_billionths(offer.price)))
            if id(offer.type) in counted:
                offering = offering_for(offer.type, offer.zone, offer.capacity_type)
                self.counts.setdefault(sold, NO_LIMIT)
                if offering and offering.count is not None:
                    listed = offer.type.name, offering.zone, offer.capacity_type
                    limit = self._number(Limit("count", sold=listed), offering.count)
                    self.counts[sold] = self.counts[listed] = limit
                    uses.append((limit, 1))
            if settings.max_spot_share < 1 and offer.capacity_type == "spot":
                limit = self._number(Limit("share", name, sold=sold), MAX_AMOUNT)
                self.share_cpu[limit] = max(charge(offer.capacity, "cpu"), 1)
                uses.append((limit, 1))
            entries += [(row, slot, *use) for slot, use in enumerate(uses)]
        rows, slots, limits, amounts = np.array(entries, np.int64).reshape(-1, 4).T
        # By offer and slot: the limit, and how much of it.
        self.limit: Ints = np.full((len(market.offers), slots.max(initial=-1) + 1), NO_LIMIT)
        self.amount: Ints = np.zeros_like(self.limit)
        self.limit[rows, slots], self.amount[rows, slots] = limits, amounts
        self.names = list(self.numbers)
        self.is_shared: Mask = np.asarray(np.isin(self.limit, list(self.share_cpu)).any(axis=1))
        # By offer: those with one number are under the same limits.
        self.group: Ints = np.zeros(len(market.offers), np.int64)
        for column in self.limit.T:
            self.group = np.unique(self.group * len(self.names) + column, return_inverse=True)[1]

    @staticmethod
    def of(market: Market, settings: Cluster) -> "Charges":
        key = "charges", settings.max_hourly_cost, settings.max_spot_share < 1
        return market.table.cached(key, lambda: Charges(market, settings))

    def _number(self, limit: Limit, ceiling: int) -> int:
        if (number := self.numbers.setdefault(limit, len(self.ceilings))) == len(self.ceilings):
            self.ceilings.append(ceiling)
        self.ceilings[number] = min(self.ceilings[number], ceiling)
        return number

    def counted(self, sold: Sold) -> int:
        """The count that a node falls under: that of its zone's offering, or of the one for every zone."""
        return self.counts.get(sold, self.counts.get((sold[0], None, sold[2]), NO_LIMIT))
