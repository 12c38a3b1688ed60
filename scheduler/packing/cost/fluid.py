"""The fluid relaxation, in which a unit may be split over the nodes of any types that can hold it."""

from copy import copy
from typing import NamedTuple

import numpy as np

from scheduler.packing.cost.bounds import Bounds, find_bounds
from scheduler.packing.cost.instance import Instance
from scheduler.packing.cost.programs import INFINITY, Program
from scheduler.state.table import Floats, Ints

_MOST_GROUPS, _MOST_LIMITED_GROUPS = 120, 30
_MOST_CHOOSY = 3000  # demands, each with a row of its own; more are grouped, at a price
_NEW_TYPES_A_ROUND = 8
_MOST_ROUNDS, _MOST_LIMITED_ROUNDS = 8, 24
_PENALTY = 1000  # for passing the limits by their whole size, in rough costs of the plan
# Where a node holds more units than this, losing the last fraction of one hardly matters.
_FEW = 24
_SMALL_REST = 0.02  # of the cost: the share that is left to buy once the rest has been dealt
_STEERING = 1.25


class Fluid(NamedTuple):
    nodes: Floats  # by type
    bounds: Bounds  # under limits, they are for the prices with the tolls
    bound: float  # no plan that keeps the limits is cheaper
    tolls: Floats  # by limit: what the bill would fall by with one more unit of it
    overflow: float  # by what share the limits would have to be raised to hold all the units


def solve_fluid(
    instance: Instance, tolerance: float = 2e-3, owned: Ints | None = None, start: Ints | None = None
) -> Fluid:
    """Starts with a few types, and adds those that the values show could pay, until none is far off.

    Under limits, each type must be affordable. The bound then adds the limits' tolls to the prices, and
    takes off what all that is left of the limits would pay, which is true whatever the tolls are.
    """
    shares = instance.size[:, None, 0] / np.maximum(instance.space[:, 0], 1e-100)
    for size, space in zip(instance.size.T[1:], instance.space.T[1:], strict=True):
        shares = np.maximum(shares, size[:, None] / np.maximum(space, 1e-100))
    capped = 1 / instance.columns.cap[instance.ids]
    alone = np.where(instance.most > 0, np.maximum(shares, capped[:, None]) * instance.price, np.inf)
    group = _groups(instance, alone.argmin(axis=1))
    owned = np.zeros(len(instance.offers), np.int64) if owned is None else owned
    active = np.union1d(alone.argmin(axis=1), np.flatnonzero(owned))
    if start is not None:
        active = np.union1d(active, np.flatnonzero(np.isin(instance.offers, start)))
    limits, tolled, rebate = instance.columns.limits, copy(instance), 0.0
    penalty = _PENALTY * (float(instance.count @ alone.min(axis=1)) + instance.price.max() or 1)
    # Types that differ only in price and limits, as in like NodePools, share one part of the program.
    twin = _twins(instance) if limits else np.arange(len(instance.offers))
    best: Fluid | None = None
    rounds = 1 if tolerance > 0.01 and is_choosy(instance) else _MOST_ROUNDS
    for _ in range(_MOST_LIMITED_ROUNDS if limits else rounds):
        active = np.flatnonzero(np.isin(twin, twin[active]))
        nodes, values, rates, tolls, overflow = _solve_over(instance, group, active, twin, owned, penalty)
        if limits:
            tolled.price = instance.price + limits.tolls(tolls, instance.offers)
            rebate = float(tolls @ limits.left)
        bounds = find_bounds(tolled, values, rates, 3 * _NEW_TYPES_A_ROUND)
        latest = Fluid(nodes, bounds, bounds.bound(tolled) - rebate, tolls, overflow)
        if best is None or latest.bound > best.bound:
            best = latest
        overshoot = bounds.overshoot(tolled)
        if limits:
            # A type that is free has no overshoot, but may be all that is left.
            overshoot[tolled.price <= 0] = np.inf
        overshoot[active] = 0
        wanted = np.argsort(-overshoot, kind="stable")
        wanted = wanted[np.sort(np.unique(twin[wanted], return_index=True)[1])[:_NEW_TYPES_A_ROUND]]
        if not (wanted := wanted[overshoot[wanted] > 1 + tolerance]).size:
            break
        active = np.union1d(active, wanted)
    assert best is not None
    return latest._replace(bound=best.bound) if limits else best._replace(nodes=nodes)


def whole_fleet(instance: Instance, nodes: Floats) -> Ints:
    """Round a fluid answer down, and make up each fraction with smaller types, as far as there are any."""
    owned = np.floor(nodes + 1e-6).astype(np.int64)
    for _ in range(0 if is_choosy(instance) else _MOST_ROUNDS):
        unbought = (nodes - owned) * instance.price
        too_large = instance.price > unbought.max()
        if unbought.sum() <= _SMALL_REST * (nodes @ instance.price) or too_large.all():
            break
        steered = copy(instance)
        steered.price = instance.price * np.where(too_large, _STEERING, 1)
        nodes = solve_fluid(steered, 0.02, owned).nodes
        if (more := np.floor(nodes + 1e-6).astype(np.int64)).sum() == owned.sum():
            break
        owned = more
    return owned


def is_choosy(instance: Instance) -> bool:
    """Whether the demands differ too much in the offers that they admit to be grouped by that."""
    columns = instance.columns
    return len(columns.admissions) > _MOST_GROUPS and len(set(columns.admission[instance.ids])) > _FEW


def _twins(instance: Instance) -> Ints:
    """By type: the first that has the same room and holds the same demands."""
    firsts: dict[bytes, int] = {}
    keys = np.hstack(
        [np.ascontiguousarray(instance.room).view(np.uint8), np.packbits(instance.most.T > 0, axis=1)]
    )
    return np.array([firsts.setdefault(key.tobytes(), number) for number, key in enumerate(keys)])


def _groups(instance: Instance, favourite: Ints) -> Ints:
    """Number the demands so that those of nearly the same shape and size share a number."""
    most = _MOST_LIMITED_GROUPS if instance.columns.limits else _MOST_GROUPS
    if len(instance.ids) <= most or (is_choosy(instance) and len(instance.ids) <= _MOST_CHOOSY):
        return np.arange(len(instance.ids))
    columns = instance.columns
    cap = columns.cap[instance.ids]
    # Capped demands go together only if they need the same number of nodes.
    caps = np.column_stack([np.minimum(cap, _FEW), np.minimum((instance.count - 1) // cap, _FEW)])
    admission = columns.admission[instance.ids]
    if is_choosy(instance):
        admission = np.zeros_like(admission)  # a group then goes only where all its demands may
    alike = np.column_stack([favourite, admission, caps, instance.request > 0])
    kinds = len(np.unique(alike, axis=0))
    logs = np.log2(np.where(instance.size > 0, instance.size, 1))
    for step in 0.25 * 1.3 ** np.arange(9 if is_choosy(instance) else 0, 14):
        group: Ints = np.unique(np.column_stack([alike, logs // step]), axis=0, return_inverse=True)[1]
        if group.max() < most + kinds:
            break
    return group


def _solve_over(
    instance: Instance, group: Ints, types: Ints, twin: Ints, owned: Ints, penalty: float
) -> tuple[Floats, Floats, Floats, Floats, float]:
    """The nodes of each type, each demand's value, the rates of the types in use, tolls and overflow."""
    active, block = np.unique(twin[types], return_inverse=True)
    groups, resources = int(group.max()) + 1, instance.size.shape[1]
    count = np.bincount(group, instance.count)
    size = np.stack([np.bincount(group, instance.count * each) / count for each in instance.size.T], axis=1)
    most, held = np.zeros((groups, len(active))), np.ones((groups, len(active)), bool)
    np.add.at(most, group, instance.most[:, active])
    np.logical_and.at(held, group, instance.most[:, active] > 0)

    # Variables: units of a group on a type, then nodes of a type. Rows: groups, room, and units per node.
    who, where = np.nonzero(held)
    roomy = ((most[who, where, None] * size[who]) < instance.space[active][where] * (1 - 1e-9)) | (
        size[who] == 0
    )
    few = np.flatnonzero((most[who, where] <= _FEW) & roomy.all(axis=1))
    if is_choosy(instance):
        few = few[:0]  # they would be most of the program, and leave room with no price
    room_rows = groups + np.arange(len(active) * resources).reshape(-1, resources)
    few_rows = groups + room_rows.size + np.arange(len(few))
    others = np.zeros(room_rows.size + len(few))
    program = Program(np.concatenate([count, others - INFINITY]), np.concatenate([count + INFINITY, others]))
    pairs, (sellers, sold) = np.arange(len(who)), np.nonzero(block[:, None] == where[few])
    program.add(
        np.zeros(len(who)),
        np.concatenate([pairs, pairs.repeat(resources), few]),
        np.concatenate([who, room_rows[where].ravel(), few_rows]),
        np.concatenate([np.ones(len(who)), size[who].ravel(), np.ones(len(few))]),
    )
    program.add(
        instance.price[types] + 1e-7 * instance.price.max() + 1e-9,  # of equal prices, the fewest nodes
        np.concatenate([np.arange(len(types)).repeat(resources), sellers]),
        np.concatenate([room_rows[block].ravel(), few_rows[sold]]),
        -np.concatenate([instance.space[types].ravel(), most[who, where][few][sold]]),
        owned[types],
    )
    if limits := instance.columns.limits:
        # A row for each limit, in shares of what is left of it. All may be passed alike, at the penalty.
        left, offers = limits.left, instance.offers[types]
        users, slots = np.nonzero(limits.charges.amount[offers])
        touched, rows = np.unique(limits.charges.limit[offers[users], slots], return_inverse=True)
        uses = limits.charges.amount[offers[users], slots] / left[touched][rows]
        program.add_ceilings(np.ones(len(touched)), rows, len(who) + users, uses)
        limit_rows = groups + len(others) + np.arange(len(touched))
        program.add(np.array([penalty]), np.zeros_like(limit_rows), limit_rows, -np.ones(len(touched)))
    answer, duals = program.solve()
    tolls, overflow = np.zeros(len(limits.used) if limits else 0), 0.0
    if limits:
        tolls[touched] = np.maximum(-duals[limit_rows], 0) / left[touched]
        overflow = float(answer[-1]) if answer[-1] > 1e-7 else 0.0
    nodes = np.zeros(len(instance.offers))
    nodes[types] = answer[len(who) : len(who) + len(types)]
    rates, used = -duals[room_rows], np.bincount(block, nodes[types]) > 1e-9
    if groups == len(group):
        return nodes, duals[group], rates[used], tolls, overflow
    surcharge = np.zeros(most.shape)
    surcharge[who[few], where[few]] = -duals[few_rows]
    values = np.where(
        (instance.most[:, active] > 0) & used, instance.size @ rates.T + surcharge[group], np.inf
    )
    return nodes, np.nan_to_num(values.min(axis=1), posinf=0), rates[used], tolls, overflow
