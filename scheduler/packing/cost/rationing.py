"""Chooses which units get a node when the limits cannot hold them all: those at the front of the queue."""

from collections import Counter

import numpy as np

from scheduler.packing.cost.fluid import Fluid, solve_fluid
from scheduler.packing.cost.instance import Columns, Instance, Pattern, Plan, contents
from scheduler.packing.fill import Fill
from scheduler.state.table import Floats, Ints

_MOST_CUTS = 6


def without(queue: list[int], packed: Counter[int]) -> list[int]:
    """The queue less its first so many units of each demand."""
    left, packed = [], packed.copy()
    for demand in queue:
        packed[demand] -= 1
        if packed[demand] < 0:
            left.append(demand)
    return left


def ration(columns: Columns, queue: list[int], offers: Ints) -> tuple[list[int], Instance, Fluid]:
    """The units that the limits could hold if units could be cut, with their instance and fluid answer.

    A program that overflows gives a cut: a weight for each demand, and the most that a plan can weigh.
    A unit is taken if every cut has room for it, so one that does not fit holds up none behind it.
    """
    weights = _by_resource(columns, offers)
    taken, start = _within(queue, weights), None
    while True:
        instance = Instance(columns, Counter(taken), offers)
        fluid = solve_fluid(instance, start=start)
        if not fluid.overflow or len(weights) >= _MOST_CUTS + columns.request.shape[1]:
            return taken, instance, fluid
        cut = np.zeros(len(columns.request))
        cut[instance.ids] = fluid.bounds.values
        weights = np.vstack([weights, cut * (1 + fluid.overflow) / max(cut[taken].sum(), 1e-300)])
        taken, start = _within(taken, weights[-1:]), instance.offers[fluid.nodes > 0]


def _by_resource(columns: Columns, offers: Ints) -> Floats:
    """The first cuts: no plan has more of a resource than the limits buy of the offers that give the most."""
    limits = columns.limits
    assert limits is not None
    amount, room = limits.charges.amount[offers], columns.problem.room[offers]
    nodes = np.where(amount > 0, limits.left[limits.charges.limit[offers]] / np.maximum(amount, 1), np.inf)
    group = np.unique(limits.charges.group[offers], return_inverse=True)[1]
    most = np.zeros((group.max() + 1, nodes.shape[1], room.shape[1]))
    np.maximum.at(most, group, np.where(room[:, None] > 0, nodes[:, :, None], 0) * room[:, None])
    return np.asarray(columns.request / np.maximum(most.min(axis=1).sum(axis=0), 1)).T


def _within(queue: list[int], weights: Floats) -> list[int]:
    """The first unit, and each other that leaves no sum of weights above 1."""
    if (weights[:, queue].sum(axis=1) <= 1).all():
        return queue
    taken, by_demand, free = list[int](), weights.T.tolist(), [1 + 1e-9] * len(weights)
    for demand in queue:
        after = [room - weight for room, weight in zip(free, by_demand[demand], strict=True)]
        if min(after) >= 0 or not taken:
            taken.append(demand)
            free = after
    return taken


def top_up(columns: Columns, plan: Plan, queue: list[int]) -> Plan:
    """Put the units of the queue that the plan lacks, in order, where its nodes have room."""
    rest = without(queue, contents(plan))
    if not (plan and rest):
        return plan
    demands, offers = columns.problem.demands, np.array([each.offer for each in plan])
    fill, nodes = Fill(columns.problem, offers), [Counter(dict(each.counts)) for each in plan]
    for demand in contents(plan):
        fill.add(demands[demand], np.array([node[demand] for node in nodes]))
    full: set[int] = set()
    most_free = fill.free.max(axis=1)
    for demand in np.array(rest)[(columns.request[rest] <= most_free).all(axis=1)].tolist():
        if demand in full:
            continue
        able = fill.room_for(demands[demand], 1) * demands[demand].admitted[offers]
        if not able.any():
            full.add(demand)
            continue
        fill.add(demands[demand], (np.arange(len(plan)) == able.argmax()).astype(np.int64))
        nodes[able.argmax()][demand] += 1
    return [Pattern(each.offer, tuple(sorted(node.items()))) for each, node in zip(plan, nodes, strict=True)]
