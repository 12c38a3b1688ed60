"""Why no node can be bought for a pod."""

import numpy as np

from models.labels import ZONE, ZONE_ID
from models.records import InstanceType, NodePool, Obstacle, SetAside
from scheduler.packing.fitting import Fitting
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.offers import candidates, pool_rules
from scheduler.packing.wording import in_one_unit
from scheduler.placement.filters.node_affinity import NodeAffinity
from scheduler.placement.filters.taints import TaintToleration
from scheduler.state.classes import PodClass
from scheduler.state.node_pools import measured_size, node_class
from scheduler.state.selectors import admits, describe, tolerates
from scheduler.state.table import ALL, Mask

_MOST_POOLS = 5


def refusal(cause: str) -> str:
    return f"No node can be bought: {cause}."


def obstacle(pod: PodClass, fitting: Fitting) -> Obstacle:
    """What keeps a node from being bought as things stand, even for this pod alone, if anything does."""
    holders = fitting.holding({pod: 1})
    if not holders.any():
        return "offerings"
    return "" if fitting.market.varied(holders & fitting.affordable).any() else "limits"


def why_not_alone(pod: PodClass, fitting: Fitting) -> str | None:
    """The obstacle in words."""
    if (found := obstacle(pod, fitting)) == "limits":
        return limited(fitting.limits, fitting.holding({pod: 1}))
    return _why_hopeless(pod, fitting) if found else None


def limited(limits: PurchaseLimits, holders: Mask, *causes: str) -> str:
    """These causes, and the limits that rule out any of the offers that hold the pod."""
    return refusal("; ".join([*causes, *limits.obstacles(holders)]))


def _why_hopeless(pod: PodClass, fitting: Fitting) -> str:
    """For a class that no offer can hold, even alone."""
    if veto := fitting.filters(pod).veto:
        return refusal(veto)
    if not fitting.state.all(InstanceType):
        return refusal("the cluster has no instance types")
    causes = [_pool_cause(pod, pool, fitting) for pool in fitting.market.pools[:_MOST_POOLS]]
    more = len(fitting.market.pools) - len(causes)
    if aside := sorted(fitting.state.all(SetAside)):
        causes.append(f"set aside for now after a failed launch: {', '.join(aside[:_MOST_POOLS])}")
    return refusal("; ".join(causes) + (f"; nor in {more} more NodePools" if more else ""))


def _pool_cause(pod: PodClass, pool: NodePool, fitting: Fitting) -> str:
    market = fitting.market
    left = market.in_pool(pool)
    if not left.any():
        return market.table.cached(("empty pool", pool.name), lambda: _unmet_requirement(pool, fitting))
    if not (left := left & market.holds_daemons).any():
        return f"no type of NodePool {pool.name} has room for its DaemonSets"
    for name, checks in fitting.filters(pod).stages:
        for check in checks:
            if check.peers is None:
                passing = left & check.passes(ALL)
                if not passing.any():
                    return _rule_cause(name, check.reason, pod, pool, left, fitting)
                left = passing
    if not (left := left & fitting.needs(pod).admitted).any():
        return (
            f"the DaemonSet pods on a new node of NodePool {pool.name} do not suit its rules about other pods"
        )
    holders = left & fitting.roomy(fitting.needs(pod).request)
    for key, least in sorted(pool.min_values.items()):
        if holders.any() and (distinct := market.distinct(holders, key).max()) < least:
            return (
                f"NodePool {pool.name} wants {least} values of {key} (minValues), "
                f"and the types that hold it have {distinct}"
            )
    return _shortfall(pod, pool, left, fitting)


def _unmet_requirement(pool: NodePool, fitting: Fitting) -> str:
    types, own = fitting.state.all(InstanceType).values(), node_class(fitting.state, pool)
    left = [offer.labels for offer in candidates(pool, types, 0, {}, own)]
    for rule in pool_rules(pool):
        if left and not (left := [labels for labels in left if admits(rule, labels.get(rule.key))]):
            cause = f"NodePool {pool.name} admits no instance type, as none is left after {describe(rule)}"
            return cause + _subnet_note(pool, fitting, rule.key)
    return f"NodePool {pool.name} has no offering left{_subnet_note(pool, fitting)}"


def _subnet_note(pool: NodePool, fitting: Fitting, key: str = ZONE) -> str:
    own = node_class(fitting.state, pool)
    if not (own and own.zones and key in (ZONE, ZONE_ID)):
        return ""
    return f" (EC2NodeClass {own.name} has subnets only in {', '.join(sorted(own.zones))})"


def _rule_cause(name: str, reason: str, pod: PodClass, pool: NodePool, left: Mask, fitting: Fitting) -> str:
    if name == TaintToleration.name:
        for taint in pool.taints:
            if taint.effect != "PreferNoSchedule" and not tolerates(pod.tolerations, taint):
                value = f"={taint.value}" if taint.value else ""
                return f"it does not tolerate {taint.key}{value}:{taint.effect} of NodePool {pool.name}"
    if name == NodeAffinity.name:
        terms = pod.spec.node_terms or ()
        for rule in pod.spec.node_selector + (terms[0].labels if len(terms) == 1 else ()):
            if not (left := left & fitting.market.table.matching((rule,))).any():
                note = _subnet_note(pool, fitting, rule.key)
                return f"NodePool {pool.name} offers nothing that meets {describe(rule)}{note}"
    return f"in NodePool {pool.name}, all new {reason}"


def _shortfall(pod: PodClass, pool: NodePool, left: Mask, fitting: Fitting) -> str:
    request, rows = fitting.needs(pod).request, np.flatnonzero(left)
    lacking = sum(
        np.maximum(1 - fitting.room(name)[rows] / amount, 0) for name, amount in sorted(request.items())
    )
    nearest = int(rows[np.argmin(lacking)])
    gaps = []
    for name, amount in sorted(request.items()):
        if (free := max(0, int(fitting.room(name)[nearest]))) < amount:
            short, has, needs = in_one_unit(name, amount - free, free, amount)
            gaps.append(f"{short} {name} (it has {has} for pods, and the pod needs {needs})")
    type_name = fitting.market.offers[nearest].type.name
    size = measured_size(fitting.state, pool, type_name)
    source = f" as measured on node {size.node}" if size and size.allocatable.keys() & request.keys() else ""
    return f"the nearest type of NodePool {pool.name}, {type_name}{source}, lacks {' and '.join(gaps)}"
