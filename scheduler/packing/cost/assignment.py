"""Assigns units to nodes that are already chosen: hard ones first, each to the room most like its shape."""

from typing import NamedTuple

import numpy as np

from scheduler.packing.cost.fluid import is_choosy, solve_fluid
from scheduler.packing.cost.instance import Counts, Instance, Plan
from scheduler.packing.fill import Fill
from scheduler.state.table import Floats, Ints, Mask

NO_NODE = -1


class Assignment(NamedTuple):
    whole: Mask  # by fleet: whether it took every unit
    hands: list[tuple[int, Ints, Ints]]  # a demand, the nodes that took some, and how many
    width: int
    steps: int

    def nodes(self, fleet: int) -> list[tuple[int, Counts]]:
        """One fleet's nodes that took any units, each with its place in the fleet."""
        nodes: dict[int, list[tuple[int, int]]] = {}
        for demand, takers, counts in self.hands:
            own = takers // self.width == fleet
            for node, count in zip(takers[own].tolist(), counts[own].tolist(), strict=True):
                nodes.setdefault(node % self.width, []).append((demand, count))
        return [(node, tuple(sorted(counts))) for node, counts in sorted(nodes.items())]

    def plan(self, instance: Instance, fleet: int) -> Plan:
        """One fleet's nodes, each moved to the cheapest type that holds it."""
        return [instance.cheapest(counts) for _, counts in self.nodes(fleet)]


def assign_units(instance: Instance, fleets: Ints, temper: Floats, *, whole_only: bool = False) -> Assignment:
    """Assign to each fleet, a row of types, side by side.

    A fleet's temper says what breaks near ties of shape: above 0 the emptiest node, below 0 the fullest.
    """
    rows, width = fleets.shape
    types, real = fleets.ravel(), fleets.ravel() != NO_NODE
    problem = instance.columns.problem
    fill = Fill(problem, instance.offers[types])
    # Shapes are compared in shares of a fleet's whole room, weighted by how much of that room is asked for.
    supply = np.maximum(
        (instance.room[types] * real[:, None]).reshape(rows, width, -1).sum(axis=1, dtype=float), 1
    ).T
    pressure = np.minimum(instance.count.astype(float) @ instance.request / supply.T, 1).T
    scale = (pressure / supply)[:, :, None]
    sizes = (instance.request * scale[:, 0, 0]).sum(axis=1)
    choices = (instance.most[:, types[:width]] > 0) @ (real[:width] * instance.price[types[:width]])
    hard = np.array([bool(problem.demands[demand].shares) for demand in instance.wanted])
    hard |= choices < 0.7 * choices.max()
    fleet_start, at_once = np.arange(rows)[:, None] * width, 1 + width // 6
    whole, hands, steps = np.ones(rows, bool), [], 0

    for position in np.lexsort((-sizes, ~hard)).tolist():
        demand_id, count = int(instance.ids[position]), int(instance.count[position])
        demand = problem.demands[demand_id]
        spare = (fill.room_for(demand, count) * (real & (instance.most[position, types] > 0))).reshape(
            rows, width
        )
        left = np.minimum(spare.sum(axis=1), count)
        whole &= left == count
        if whole_only and not whole.any():
            break
        free = fill.free.reshape(-1, rows, width) * scale
        shape = demand.request[:, None, None] * scale
        taken = np.zeros((rows, width), np.int64)
        while most_left := int(left.max()):
            steps += 1
            length = np.sqrt((free * free).sum(axis=0)) + 1e-300
            likeness = (free * shape).sum(axis=0) / (length * np.sqrt((shape * shape).sum(axis=0)))
            merit = np.where(spare > taken, likeness * length ** temper[:, None], -1.0)
            # Many like units go out several at a time, to several nodes.
            best = np.argsort(-merit, axis=1, kind="stable")[:, : min(at_once, most_left)] + fleet_start
            handful = np.minimum((spare - taken).ravel()[best], 1 + most_left // (4 * best.shape[1]))
            handful = np.diff(np.minimum(handful.cumsum(axis=1), left[:, None]), axis=1, prepend=0)
            taken.ravel()[best] += handful
            free.reshape(len(free), -1)[:, best] -= shape * handful
            left -= handful.sum(axis=1)
        if (takers := np.flatnonzero(taken)).size:
            fill.add(demand, taken.ravel())
            hands.append((demand_id, takers, taken.ravel()[takers]))
    return Assignment(whole, hands, width, steps + len(hands))


def assign_by_fluid(instance: Instance, nodes: Floats, bought: Ints, temper: float) -> Plan:
    """Buy the whole nodes of the fluid answer and assign to them, again and again on what is left."""
    plan: Plan = []
    rest: Instance | None = instance
    while rest:
        if is_choosy(rest):
            # The answer is spread thinly over many types, and a program for each node would take too long.
            spend = nodes * (rest.price + 1e-9)
            order = np.argsort(-spend, kind="stable")
            dearest = order[: 1 + np.searchsorted(spend[order].cumsum(), spend.sum() / 4)]
            bought = np.maximum(bought, np.isin(np.arange(len(nodes)), dearest))
        if not bought.any():
            bought = (nodes > 0.7).astype(np.int64)
            bought[(nodes * (rest.price + 1e-9)).argmax()] = 1
        fleet = np.arange(len(bought)).repeat(bought)
        assigned = assign_units(rest, fleet[None], np.array([temper])).plan(rest, 0)
        plan += assigned
        if rest := rest.without(assigned):
            nodes = solve_fluid(rest, 0.02).nodes
            bought = np.floor(nodes + 1e-6).astype(np.int64)
    return plan
