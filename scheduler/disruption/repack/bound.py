"""A lower bound on the new nodes that holds however the kept nodes are filled."""

from collections import Counter

import numpy as np

from models.batches import Changes
from models.labels import ARCH, CAPACITY_TYPE, INSTANCE_TYPE
from models.records import Node, Pod
from models.results import Cost
from models.specs import PodSpec, Taint
from scheduler.packing.cost.programs import INFINITY, Program
from scheduler.packing.market import Market
from scheduler.packing.offers import Offer
from scheduler.packing.prices import market_state
from scheduler.state.selectors import matches, tolerates

_CORDON = Taint(key="node.kubernetes.io/unschedulable", value="", effect="NoSchedule")


def new_node_bound(afresh: Changes, cost: Cost) -> float | None:
    """The packer's bound is for the pods that it was given, and another filling would give it others."""
    if not cost["lower_bound"]:
        return cost["lower_bound"]
    nodes = [each for each in afresh.apply if isinstance(each, Node)]
    free = {node.name: Counter(node.allocatable) for node in nodes}
    need: Counter[str] = Counter()
    moving = {}
    for pod in afresh.apply:
        if isinstance(pod, Pod):
            spec = afresh.specs[pod.spec]
            if pod.node:
                free[pod.node].subtract(spec.requests | {"pods": 1})
            else:
                need.update(spec.requests | {"pods": 1})
                moving[pod.spec] = spec
    useful = [
        node for node in nodes if any(_may_take(node, free[node.name], spec) for spec in moving.values())
    ]
    if not useful:
        return cost["lower_bound"]
    for node in useful:
        need -= +free[node.name]
    return min(_least_price(need, _usable(afresh, list(moving.values()))), cost["hourly"])


def _may_take(node: Node, free: Counter[str], spec: PodSpec) -> bool:
    """Leaves rules out, which can only lower the bound."""
    taints = (*node.taints, _CORDON) if node.unschedulable else node.taints
    return (
        free["pods"] > 0
        and all(amount <= free[resource] for resource, amount in spec.requests.items() if amount)
        and matches(spec.node_selector, node.labels)
        and all(each.effect == "PreferNoSchedule" or tolerates(spec.tolerations, each) for each in taints)
    )


def _usable(afresh: Changes, specs: list[PodSpec]) -> list[Offer]:
    """The offers, less those whose processor, capacity type or name every pod refuses."""
    keys = (ARCH, CAPACITY_TYPE, INSTANCE_TYPE)
    selectors = {tuple(rule for rule in spec.node_selector if rule.key in keys) for spec in specs}
    return [
        offer
        for offer in Market.of(market_state(afresh)).offers
        if any(matches(selector, offer.labels) for selector in selectors)
    ]


def _least_price(need: Counter[str], usable: list[Offer]) -> float:
    """For so much room, as if pods could be cut up and nodes bought in part, but at least one node."""
    resources = [each for each in sorted(need) if any(offer.type.allocatable.get(each) for offer in usable)]
    if not resources or not (cheapest := min(offer.price for offer in usable)):
        return 0.0
    prices = np.array([offer.price for offer in usable])
    shares = np.array(
        [[offer.type.allocatable.get(each, 0) / need[each] for each in resources] for offer in usable]
    )
    program = Program(np.ones(len(resources)), np.full(len(resources), INFINITY))
    program.add_dense(prices, shares)
    # Any values give a true bound once they are scaled so that no node holds more than its price.
    values = np.maximum(program.solve()[1], 0)
    best_deal = (shares @ values / prices).max()
    return max(cheapest, float(values.sum() / best_deal) if best_deal else 0.0)
