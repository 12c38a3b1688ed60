"""Improves a plan by taking a few wasteful nodes apart and trying many cheaper fleets for their units."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from hashlib import blake2b

import numpy as np

from scheduler.packing.cost.assignment import NO_NODE, assign_units
from scheduler.packing.cost.bounds import Bounds
from scheduler.packing.cost.instance import Instance, Pattern, Plan, contents
from scheduler.packing.cost.retyping import fit_to_limits, refunded
from scheduler.packing.limits import PurchaseLimits
from scheduler.state.table import Floats, Ints

_MOST_FLEETS = 48
_BEAM = 160
_TEMPERS = np.array([0.0, 0.15, -0.3])
_SETTING_UP = 30  # in steps of assignment, which is how work is counted


def regroup(
    instance: Instance, plan: Plan, bounds: Bounds, work: int, enough: float, tolls: Floats | None = None
) -> Plan:
    """Stops when the work is spent, or the plan costs no more than `enough`.

    Under limits, the plan must be charged to the instance's, and the bounds are for prices with the tolls.
    """
    columns = instance.columns
    limits, unlimited = columns.limits, columns.under(None)
    price = columns.price + limits.tolls(tolls) if limits and tolls is not None else columns.price
    tolled = price[instance.offers]
    scale = max((bounds.ceilings / np.where(tolled > 0, tolled, 1)).max(), 1e-12)
    values, ceilings = bounds.values / scale, bounds.ceilings / scale
    waste: dict[Pattern, float] = {}
    nodes, tried, cost = Counter(plan), set(), columns.cost(plan)
    ranked: Plan = []
    by_offer = np.argsort(instance.offers)
    for attempt, draws in enumerate(_draws()):
        if work <= 0 or cost <= enough:
            break
        if not ranked:
            for each in nodes.keys() - waste.keys():
                worth = sum(values[instance.positions[demand]] * count for demand, count in each.counts)
                waste[each] = price[each.offer] - worth
            ranked = sorted(nodes.elements(), key=lambda each: (-waste[each], each))
        # The first pick leans hard toward the wasteful end, and the others less.
        picks = {
            int(len(ranked) * draw ** (4 if n == 0 else 2)) for n, draw in enumerate(draws[: 2 + attempt % 3])
        }
        old = [ranked[pick] for pick in sorted(picks)]
        work -= 1
        if (key := tuple(old)) in tried:
            continue
        tried.add(key)
        # A node that wastes more than these do together cannot be part of anything cheaper.
        thrifty = tolled - ceilings <= sum(waste[each] for each in old) + 1e-9
        if spare := limits and refunded(limits, old):
            thrifty &= spare.affordable(instance.offers)
        part = Instance(unlimited, contents(old), instance.offers[thrifty])
        worth = float(part.count @ values[[instance.positions[demand] for demand in part.wanted]])
        holds = ceilings[by_offer[np.searchsorted(instance.offers, part.offers, sorter=by_offer)]]
        plans, steps = _rivals(part, old, worth, holds)
        work -= _SETTING_UP + steps
        if spare:
            plans = [found for each in plans if (found := fit_to_limits(instance, each, copy(spare)))]
        if (new := columns.best(old, *plans)) is not old:
            times = min(nodes[each] // count for each, count in Counter(old).items())
            if limits:
                times = _exchange(limits, old, new, times)
            nodes = nodes - Counter(old * times) + Counter(new * times)
            cost -= times * (columns.cost(old) - columns.cost(new))
            ranked = []
    return list(nodes.elements())


def _exchange(limits: PurchaseLimits, old: Plan, new: Plan, most: int) -> int:
    """Charge the new nodes in place of the old as often as the limits allow, and say how often."""
    for times in range(most):
        spare = refunded(limits, old)
        if not all(spare.spend(each.offer) for each in new):
            return times
        limits.used = spare.used
    return most


def _draws() -> Iterator[list[float]]:
    """Numbers from 0 to 1 that look random and are the same on every run."""
    for number in range(2**62):
        yield [
            byte_pair / 2**16
            for byte_pair in np.frombuffer(blake2b(b"%d" % number, digest_size=8).digest(), "<u2").tolist()
        ]


def _rivals(part: Instance, old: Plan, worth: float, ceilings: Floats) -> tuple[list[Plan], int]:
    """The best few fleets that take these nodes' units, and the work that it took to find them."""
    if not part.most.any(axis=1).all():
        return [], 0
    fleets = _fleets(part, part.columns.cost(old), len(old), worth, ceilings)
    if not len(fleets):
        return [], 0
    assigned = assign_units(
        part, fleets.repeat(len(_TEMPERS), axis=0), np.tile(_TEMPERS, len(fleets)), whole_only=True
    )
    plans = [assigned.plan(part, fleet) for fleet in np.flatnonzero(assigned.whole)[:3].tolist()]
    return plans, assigned.steps


def _fleets(part: Instance, price: float, nodes: int, worth: float, ceilings: Floats) -> Ints:
    """Sets of types, cheapest first, with enough of everything, that beat this price or size."""
    supply = part.measures(worth, ceilings)
    # What a whole need would cost on the type that sells that measure cheapest.
    rate = np.where(supply > 0, part.price[:, None] / np.maximum(supply, 1e-100), np.inf).min(axis=0)
    width = nodes + 2
    fleets, paid, lacking = np.full((1, width), NO_NODE), np.zeros(1), np.ones((1, len(rate)))
    last = np.array([len(supply) - 1])
    done_fleets, done_paid = [], []
    for depth in range(width):
        limit = price + 1e-9 if depth + 1 < nodes else price - 1e-9
        # Dearest type first, so that each set is met once.
        parents, types = np.nonzero(
            (np.arange(len(supply)) <= last[:, None]) & (paid[:, None] + part.price < limit)
        )
        paid, lacking = paid[parents] + part.price[types], np.maximum(lacking[parents] - supply[types], 0)
        fleets = fleets[parents]
        fleets[:, depth] = types
        done = lacking.max(axis=1, initial=0) <= 1e-9
        done_fleets.append(fleets[done])
        done_paid.append(paid[done])
        rest = (lacking * rate).max(axis=1, initial=0)
        hopeful = np.flatnonzero(
            ~done & (paid + rest < limit) & (rest <= (width - depth - 1) * part.price[types])
        )
        hopeful = hopeful[np.argsort((paid + rest)[hopeful], kind="stable")[:_BEAM]]
        fleets, paid, lacking, last = fleets[hopeful], paid[hopeful], lacking[hopeful], types[hopeful]
    order = np.argsort(np.concatenate(done_paid), kind="stable")
    # The very cheapest are often too tight to assign, so some are taken from all along the range.
    spaced = np.linspace(0, 1, min(len(order), _MOST_FLEETS)) ** 2 * max(0, len(order) - _MOST_FLEETS)
    chosen: Ints = order[spaced.astype(int) + np.arange(len(spaced))]
    return np.concatenate(done_fleets)[chosen]
