"""Everything that can be bought, as a table of empty nodes that the placement filters can judge."""

from datetime import datetime
from functools import cached_property
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from models.admission import LimitRange, RuntimeClass
from models.batches import ProposedNode
from models.labels import CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE
from models.machines import EC2NodeClass, MeasuredSize
from models.overlays import NodeOverlay
from models.records import DaemonSet, InstanceType, Node, NodePool, Purchase, SetAside
from models.specs import Requirement, Resources, Toleration, digest
from scheduler.packing.offers import Asked, Offer, cut_short, offers, own_keys
from scheduler.packing.overlays import Overlays
from scheduler.placement.filters.node_affinity import wanted
from scheduler.placement.filters.taints import tolerated
from scheduler.state import ClusterState
from scheduler.state.admission import admit
from scheduler.state.classes import PodClass
from scheduler.state.load import add_pods
from scheduler.state.node_pools import fingerprints, measured_size, node_class, node_pools
from scheduler.state.node_sizes import sized
from scheduler.state.table import Ints, Mask, NodeTable

_PRICED_BY = (InstanceType, DaemonSet, LimitRange, RuntimeClass, SetAside)
# What the DaemonSet controller adds to its pods, besides what every pod gets.
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{condition}", effect="NoSchedule", exists=True)
    for condition in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)


def daemon_charges(state: ClusterState, nodes: NodeTable) -> list[Purchase]:
    """For each node, a blank Purchase with what the DaemonSets that would run there take."""
    daemons = [
        replace(each, template=admit(each.template, state))
        for _, each in sorted(state.all(DaemonSet).items())
    ]
    runs = np.zeros((nodes.size, len(daemons)), bool)
    for position, template in enumerate(each.template for each in daemons):
        pod = PodClass("", replace(template, tolerations=template.tolerations + _DAEMON_TOLERATIONS))
        runs[:, position] = wanted(pod, nodes) & tolerated(pod, nodes)
    keys = [tuple(row) for row in runs.tolist()]
    charges = {
        key: _charge([each for each, there in zip(daemons, key, strict=True) if there]) for key in set(keys)
    }
    return [charges[key] for key in keys]


def _charge(daemons: list[DaemonSet]) -> Purchase:
    requests: Resources = {}
    for each in daemons:
        add_pods(requests, each.template)
    ports = tuple(port for each in daemons for port in each.template.ports)
    return Purchase("", "", "", 0.0, 0, requests, ports, daemons=tuple(each.name for each in daemons))


def _selections(pod: PodClass, keys: set[str]) -> list[Requirement]:
    selectors = (pod.spec.node_selector, *(term.labels for term in pod.spec.node_terms or ()))
    return [each for selector in selectors for each in selector if each.key in keys and each.operator == "In"]


def _asked_values(state: ClusterState, keys: set[str]) -> Asked:
    asked: dict[str, set[str]] = {}
    for pod in state.index.pending if keys else ():
        for each in _selections(pod, keys):
            asked.setdefault(each.key, set()).update(each.values)
    return {key: sorted(values) for key, values in asked.items()}


def _empty_node(offer: Offer, name: str) -> Node:
    labels = offer.labels | {HOSTNAME: name}
    return Node(name, labels, offer.type.allocatable, offer.type.capacity, offer.pool.taints, planned=True)


def _at_real_sizes(state: ClusterState, listed: list[Offer]) -> list[Offer]:
    """As their node classes make them, or as they were measured."""
    types: dict[tuple[str, int], InstanceType] = {}
    for offer in listed:
        if (key := (offer.pool.name, id(offer.type))) not in types:
            own = sized(offer.type, node_class(state, offer.pool))
            if size := measured_size(state, offer.pool, own.name):
                capacity = own.allocatable | own.capacity
                own = replace(own, allocatable=own.allocatable | size.allocatable, capacity=capacity)
            types[key] = own
    return [offer._replace(type=types[offer.pool.name, id(offer.type)]) for offer in listed]


class Market:
    """Row i of `table` is `offers[i]`, with its DaemonSets charged. Rows run from the cheapest up."""

    def __init__(self, state: ClusterState, asked: Asked) -> None:
        # By weight and then name, both falling, as Karpenter tries them.
        self.pools = sorted(node_pools(state).values(), key=lambda pool: (pool.weight, pool.name))[::-1]
        self.asked = asked
        self._cut_short = cut_short(self.pools, state.all(InstanceType).values(), asked)
        aside = {(each.instance_type, each.zone, each.capacity_type) for each in state.all(SetAside).values()}
        classes = {pool.name: own for pool in self.pools if (own := node_class(state, pool))}
        types = state.all(InstanceType).values()
        self.offers = [
            offer
            for offer in Overlays.of(state).applied(
                offers(self.pools, types, state.settings.node_fee, asked, classes)
            )
            if (offer.type.name, offer.zone, offer.capacity_type) not in aside
        ]
        self.offers = _at_real_sizes(state, self.offers)
        # No real node can have a name like these.
        bare = NodeTable([_empty_node(offer, f"<{row}>") for row, offer in enumerate(self.offers)], {})
        charges = daemon_charges(state, bare)
        self.table = NodeTable([replace(n, purchase=c) for n, c in zip(bare.nodes, charges, strict=True)], {})
        self.prices = np.array([offer.price for offer in self.offers])
        self.holds_daemons: Mask = self.table.everywhere
        for resource in {resource for charge in charges for resource in charge.daemon_requests}:
            self.holds_daemons = self.holds_daemons & (self.table.column(resource).free >= 0)
        numbers: dict[object, int] = {}
        self.settings = np.array(
            [numbers.setdefault(offer.setting, len(numbers)) for offer in self.offers], int
        )
        weights = np.array([offer.pool.weight for offer in self.offers], int)
        self.tiers: list[Mask] = [weights == weight for weight in np.unique(weights)[::-1]]  # heaviest first
        self.min_values = [
            (pool, key, least) for pool in self.pools for key, least in sorted(pool.min_values.items())
        ]
        self._terms = [state.settings.node_fee, self.pools, *(dict(state.all(kind)) for kind in _PRICED_BY)]
        self._terms += [
            dict(state.all(kind)) for kind in (EC2NodeClass, MeasuredSize, NodeOverlay) if state.all(kind)
        ]
        # The labels whose values tell one type from another.
        self.type_keys = {INSTANCE_TYPE, *(key for each in types for key in each.labels)} - {
            ZONE,
            CAPACITY_TYPE,
        }
        self._fingerprints: dict[str, Any] = {pool.name: fingerprints(pool) for pool in self.pools}
        self._rows = {(offer.type.name, offer.setting): row for row, offer in enumerate(self.offers)}

    @staticmethod
    def of(state: ClusterState) -> "Market":
        cache = state.index.market_cache
        if "open keys" not in cache:
            known = {key for each in state.all(InstanceType).values() for key in each.labels}
            cache["open keys"] = {
                key for pool in state.all(NodePool).values() for key in own_keys(pool, known)
            }
        asked = _asked_values(state, cache["open keys"])
        if "market" not in cache or cache["market"].asked != asked:
            cache["market"] = Market(state, asked)
        return cast(Market, cache["market"])

    @cached_property
    def digest(self) -> str:
        """It changes with whatever could make another plan the cheapest."""
        return digest(self._terms)

    def crowds_out(self, pod: PodClass) -> bool:
        """Whether the pod may lack an offer only because others took all the values of a label."""
        return bool(_selections(pod, self._cut_short))

    def in_pool(self, pool: NodePool) -> Mask:
        return self.table.cached(
            ("pool", pool.name), lambda: np.array([offer.pool is pool for offer in self.offers], bool)
        )

    def distinct(self, offers: Mask, key: str) -> Ints:
        """By offer, the values of this label among these offers that its node claim could name.

        A node claim names one zone and capacity type, so only the types that are offered there count.
        """
        codes = self.table.domains(key).codes
        groups = self.settings if key in self.type_keys else np.zeros_like(self.settings)
        seen = np.zeros((groups.max(initial=0) + 1, codes.max(initial=0) + 1), bool)
        seen[groups[offers], codes[offers]] = True
        counts: Ints = seen[:, 1:].sum(axis=1)[groups]
        return counts

    def varied(self, offers: Mask) -> Mask:
        """These offers, less those that are among too few for their pool's minValues."""
        for pool, key, least in self.min_values:
            own = self.in_pool(pool)
            offers = offers & (~own | (self.distinct(offers & own, key) >= least))
        return offers

    def find(self, proposed: ProposedNode) -> int | None:
        setting = proposed.node_pool, proposed.capacity_type, proposed.zone, *sorted(proposed.labels.items())
        return self._rows.get((proposed.instance_type, setting))

    def row_like(self, like: int, instance_type: str) -> int:
        """Of another type, in the same pool, zone and capacity type as this row."""
        return self._rows[instance_type, self.offers[like].setting]

    def price(self, like: int, instance_type: str) -> float:
        return self.offers[self.row_like(like, instance_type)].price

    def describe(self, row: int, pods: tuple[str, ...] = (), options: tuple[str, ...] = ()) -> ProposedNode:
        offer = self.offers[row]
        return ProposedNode(
            offer.pool.name, offer.type.name, offer.zone, offer.capacity_type, pods, options, offer.chosen
        )

    def launch(
        self, row: int, name: str, packing: str, revision: int, now: datetime, deadline: datetime | None
    ) -> Node:
        """The planned node that buying this row gives."""
        offer, charge = self.offers[row], self.table.nodes[row].purchase
        assert charge is not None
        purchase = replace(
            charge,
            packing=packing,
            node_pool=offer.pool.name,
            instance_type=offer.type.name,
            price=offer.price,
            revision=revision,
            labels=offer.chosen,
            deadline=deadline,
            time=now,
            **self._fingerprints[offer.pool.name],
        )
        return replace(_empty_node(offer, name), purchase=purchase)
