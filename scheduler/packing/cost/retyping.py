"""Gives nodes other offers, with the same contents, so that a plan keeps its limits."""

from copy import copy

import numpy as np

from scheduler.packing.cost.instance import Instance, Pattern, Plan
from scheduler.packing.limits import PurchaseLimits
from scheduler.state.table import Floats


def refunded(limits: PurchaseLimits, plan: Plan) -> PurchaseLimits:
    limits = copy(limits)
    for each in plan:
        limits.refund(each.offer)
    return limits


def buy_cheapest(instance: Instance, node: Pattern, limits: PurchaseLimits, price: Floats) -> Pattern | None:
    """Charge the affordable type that holds the node's units for the least of these prices, by type."""
    able = instance.holders(node.counts) & limits.affordable(instance.offers)
    if not able.any():
        return None
    offer = int(instance.offers[np.where(able, price, np.inf).argmin()])
    limits.spend(offer)
    return Pattern(offer, node.counts)


def buy_what_fits(instance: Instance, plan: Plan, limits: PurchaseLimits) -> Plan:
    """Charge the nodes that are affordable, and then the rest as other types, if any will do."""
    kept: Plan = []
    refused: Plan = []
    for each in sorted(plan, key=lambda each: -instance.columns.price[each.offer]):
        (kept if limits.spend(each.offer) else refused).append(each)
    return kept + [
        found for each in refused if (found := buy_cheapest(instance, each, limits, instance.price))
    ]


def fit_to_limits(instance: Instance, plan: Plan, limits: PurchaseLimits) -> Plan | None:
    return bought if len(bought := buy_what_fits(instance, plan, limits)) == len(plan) else None


def cheapen(instance: Instance, plan: Plan, limits: PurchaseLimits, price: Floats) -> Plan:
    """Move each of these charged nodes to the best type that the others leave room for."""
    moved = []
    for each in plan:
        limits.refund(each.offer)
        if (found := buy_cheapest(instance, each, limits, price)) is None:
            limits.spend(each.offer)
        moved.append(found or each)
    return moved
