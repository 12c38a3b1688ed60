"""Asks the placement filters what each class may be bought, and what it may share a node with."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from models.labels import HOSTNAME
from models.specs import MAX_AMOUNT, Resources
from scheduler.framework.context import PlacementContext
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.interface import Peers
from scheduler.framework.profile import Profile
from scheduler.packing.daemons import beside_daemons
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.market import Market
from scheduler.placement.filters import resources
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Ints, Mask

Mix = Mapping[PodClass, int]  # the pods of one node


class Needs(NamedTuple):
    request: Resources  # the pod slot included
    admitted: (
        Mask  # the offers that pass every filter but the one on size; classes that agree share one array
    )
    peers: list[Peers]

    @property
    def limits(self) -> list[Peers]:
        return [each for each in self.peers if each.key == HOSTNAME and each.most is not None]

    @property
    def company(self) -> list[Peers]:
        return [each for each in self.peers if each.key == HOSTNAME and each.most is None]

    @property
    def beyond_node(self) -> list[Peers]:
        return [each for each in self.peers if each.key != HOSTNAME]


class Fitting:
    def __init__(self, state: ClusterState, profile: Profile) -> None:
        self.state = state
        self.profile = profile
        self.market = Market.of(state)
        self._context = PlacementContext(state, self.market.table)
        self._needs: dict[PodClass, Needs] = {}
        self._masks: dict[bytes, Mask] = {}
        self._rows: dict[int, Ints] = {}  # of each shared mask
        self._free = cache(lambda resource, table=self.market.table: table.column(resource).free)
        self.other_room: dict[str, Ints] = {}  # by offer, of what the filters count besides requests

    @cached_property
    def limits(self) -> PurchaseLimits:
        """As it stood when first asked for. Spend only from a copy."""
        return PurchaseLimits(self.state, self.market)

    @cached_property
    def affordable(self) -> Mask:
        return self.limits.affordable()

    def filters(self, pod: PodClass) -> FilterRunner:
        """Every filter but the one on size, over the offers."""
        sizer = self._sizer(pod)
        return FilterRunner(
            pod, self._context, [each for each in self.profile.of(pod).filters if each is not sizer]
        )

    def _sizer(self, pod: PodClass) -> resources.NodeResourcesFit:
        filters = self.profile.of(pod).filters
        sizers = (each for each in filters if isinstance(each, resources.NodeResourcesFit))
        return next(sizers, resources.NodeResourcesFit())

    def needs(self, pod: PodClass) -> Needs:
        if pod not in self._needs:
            filters, admitted = self.filters(pod), self.market.holds_daemons
            for check in filters.checks:
                if check.peers is None:
                    admitted = admitted & check.passes(ALL)
            counts = self._sizer(pod).counts
            request = {name: amount for name, amount in pod.spec.requests.items() if counts(name)}
            for use in filter(None, (check.use for check in filters.checks)):
                request[use.resource], self.other_room[use.resource] = use.amount, use.limits
            request, peers = request | {"pods": 1}, filters.peers
            if peers and self.state.index.daemons:
                admitted, peers = beside_daemons(pod, peers, admitted, self.roomy(request), self._context)
            self._needs[pod] = Needs(request, self.shared(admitted), peers)
        return self._needs[pod]

    def shared(self, mask: Mask) -> Mask:
        """One array for all equal masks, so that they can be told apart by identity."""
        return self._masks.setdefault(mask.tobytes(), mask)

    def request(self, mix: Mix) -> Resources:
        total: Resources = {}
        for pod, count in mix.items():
            for resource, amount in self.needs(pod).request.items():
                total[resource] = total.get(resource, 0) + count * amount
        return total

    def admitted(self, mix: Mix) -> Mask:
        first, *others = {id(mask): mask for pod in mix for mask in (self.needs(pod).admitted,)}.values()
        for mask in others:
            first = first & mask
        return self.shared(first) if others else first

    def room(self, resource: str) -> Ints:
        """By offer, after DaemonSets."""
        other = self.other_room.get(resource)
        return self._free(resource) if other is None else other

    def roomy(self, request: Resources) -> Mask:
        mask = self.market.table.everywhere
        for resource, amount in request.items():
            mask = mask & (self.room(resource) >= amount if amount <= MAX_AMOUNT else False)
        return mask

    def holding(self, mix: Mix) -> Mask:
        """The offers that admit all these pods and have room for them together."""
        admitted = self.admitted(mix)
        if id(admitted) not in self._rows:
            self._rows[id(admitted)] = np.flatnonzero(admitted)
        rows = self._rows[id(admitted)]
        # Among many NodePools, a pod is admitted to few of the offers.
        if len(rows) * 8 > len(admitted):
            return self.market.varied(admitted & self.roomy(self.request(mix)))
        for resource, amount in self.request(mix).items():
            rows = rows[self.room(resource)[rows] >= amount] if amount <= MAX_AMOUNT else rows[:0]
        holders = np.zeros_like(admitted)
        holders[rows] = True
        return self.market.varied(holders)

    def may_share(self, mix: Mix) -> bool:
        """Whether each pod's limits on its node hold with all the others there."""
        return all(
            sum(count for other, count in mix.items() if other in limit.classes) - (pod in limit.classes)
            <= (limit.most or 0)
            for pod in mix
            for limit in self.needs(pod).limits
        )
