"""Finds nodes whose whole units are worth more than their price, for all types in one search."""

from typing import NamedTuple

import numpy as np

from scheduler.packing.cost.bounds import Bounds
from scheduler.packing.cost.instance import Instance
from scheduler.state.table import Floats, Ints

_GAIN = 1e-5
_MOST_RATES = 12
_LEVEL_WORK = 400
# Odd numbers that hash a node's room, so that equal nodes sort next to each other.
_MIXERS = np.array([pow(5, power, 2**63) for power in range(41, 50)])


class Bargains(NamedTuple):
    types: Ints
    counts: Ints  # by bargain and demand
    overshoot: float  # no node of whole units holds more than this times its price
    work: int  # in nodes looked at


def _directions(bounds: Bounds, types: Ints) -> Floats:
    """Ways to weigh free room: the types' own rates, and each with one resource free or priceless."""
    rates = np.unique(bounds.rates[types], axis=0)
    rates = rates[np.linspace(0, len(rates) - 1, min(len(rates), _MOST_RATES)).astype(int)]
    axes = np.eye(rates.shape[1])
    varied = [rates * (1 - axis) for axis in axes] + [rates + 1e3 * rates.max() * axis for axis in axes]
    return np.vstack([rates, axes, *varied])


def _worth_taking(instance: Instance, values: Floats) -> Ints:
    """The demands by falling value, less each that a smaller and no less valuable one can always replace."""
    order = np.lexsort((instance.size.sum(axis=1), -values))[: np.count_nonzero(values)]
    request, most = instance.request[order], instance.most[order]
    replaces = np.triu(np.ones((len(order), len(order)), bool), 1)
    filled = np.zeros(most.shape, bool)
    for amounts, room in zip(request.T, instance.room.T, strict=True):
        replaces &= amounts[:, None] <= amounts
        filled |= room - most * amounts[:, None] < amounts[:, None]
    # Only size may limit the stand-in, on every type that takes the other.
    replaces &= (~filled).astype(float) @ (most > 0).T == 0
    return order[~replaces.any(axis=0)]


def _best_of_equals(types: Ints, free: Ints, worth: Floats) -> Ints:
    """Of the nodes with the same type and free room, the one that holds the most."""
    mixed = types * _MIXERS[-1] + free @ np.resize(_MIXERS[:-1], free.shape[1])
    order = np.lexsort((-worth, mixed))
    same = (types[order[1:]] == types[order[:-1]]) & (free[order[1:]] == free[order[:-1]]).all(axis=1)
    return np.delete(order, 1 + np.flatnonzero(same))


def find_bargains(instance: Instance, bounds: Bounds, width: int) -> Bargains:
    """A branch and bound over the demands, largest first, that keeps the `width` most hopeful nodes.

    What it drops for want of width is counted in the overshoot, which therefore holds whatever the width.
    Caps that span demands are left out, which can only raise it.
    """
    values, price = bounds.values, np.maximum(instance.price, 1e-300)
    types = np.flatnonzero(bounds.overshoot(instance) > 1 + _GAIN)
    if not types.size:
        return Bargains(
            types, np.zeros((0, len(values)), np.int64), float(bounds.overshoot(instance).max()), 0
        )
    order = _worth_taking(instance, values)
    scale = np.maximum(instance.room.max(axis=0), 1)

    def over_the_rest(operation: np.ufunc, rows: Floats, last: float) -> Floats:
        """Row i combines the rows after i."""
        rest: Floats = operation.accumulate(np.vstack([np.full(rows.shape[1], last), rows[:0:-1]]), axis=0)[
            ::-1
        ]
        return rest

    # Two ceilings on what the remaining demands can add: by the type's own rates, and by value per room.
    excess: Floats = np.maximum(values[:, None] - instance.size @ bounds.rates.T, 0) * instance.most
    own_rates, own_excess = bounds.rates / scale, over_the_rest(np.add, excess[order], 0)
    directions = _directions(bounds, types)
    density = over_the_rest(
        np.maximum, values[order, None] / np.maximum(instance.size[order] @ directions.T, 1e-30), 0
    )
    smallest = over_the_rest(np.minimum, instance.request[order].astype(float), np.inf)
    directions = directions / scale + 1e-30

    free, worth = instance.room[types], np.zeros(len(types))
    trail, overshoot, work = [], 1 + _GAIN, 0
    for level, demand in enumerate(order.tolist()):
        request = instance.request[demand]
        asked = np.flatnonzero(request)
        choices = 1 + np.minimum(instance.most[demand, types], (free[:, asked] // request[asked]).min(axis=1))
        parents = np.arange(len(types)).repeat(choices)
        taken = np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
        types, free, worth = (
            types[parents],
            free[parents] - taken[:, None] * request,
            worth[parents] + taken * values[demand],
        )
        work += _LEVEL_WORK + len(parents)
        room = free.astype(float)
        more = (room * own_rates[types]).sum(axis=1) + own_excess[level, types]
        more *= (room >= smallest[level]).all(axis=1)
        kept = np.flatnonzero(worth + more > price[types] * (1 + _GAIN))
        more = np.minimum(
            more[kept], ((directions * density[level, :, None]) @ room[kept].T).min(axis=0, initial=np.inf)
        )
        hope = (worth[kept] + more) / price[types[kept]]
        kept, hope = kept[hope > 1 + _GAIN], hope[hope > 1 + _GAIN]
        if len(kept) > width // 4:
            distinct = _best_of_equals(types[kept], free[kept], worth[kept])
            kept, hope = kept[distinct], hope[distinct]
        if len(kept) > width:
            ranks = np.argsort(-hope, kind="stable")
            overshoot, kept = max(overshoot, float(hope[ranks[width]])), kept[ranks[:width]]
        types, free, worth = types[kept], free[kept], worth[kept]
        trail.append((demand, parents[kept], taken[kept]))
        if not kept.size:
            break

    gain = worth / price[types]
    ranks = cursor = np.argsort(-gain, kind="stable")
    counts = np.zeros((len(ranks), len(values)), np.int64)
    for demand, parents, taken in reversed(trail):
        counts[:, demand], cursor = taken[cursor], parents[cursor]
    # The best of each type, and the best with each demand.
    firsts = (counts > 0).argmax(axis=0) if len(ranks) else ranks
    chosen = np.union1d(np.unique(types[ranks], return_index=True)[1], firsts)
    return Bargains(types[ranks][chosen], counts[chosen], max(overshoot, float(gain.max(initial=0))), work)
