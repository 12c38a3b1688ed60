"""What a packer is given, and what it answers: numbers only, with every rule already asked of the filters."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scheduler.framework.context import Classes
from scheduler.framework.priority import priority
from scheduler.packing.fitting import Fitting
from scheduler.packing.market import Market
from scheduler.packing.units import Unit
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask


class Share(NamedTuple):
    """A demand's part in a cap. A cap binds on a node once a unit that insists on it is there."""

    cap: int
    weight: int  # how many of the unit's pods the cap counts
    insists: bool


@dataclass(eq=False)
class Demand:
    """Units that look the same to a packer."""

    request: Ints  # by Problem.resources
    admitted: Mask  # by offer, whatever its size
    unlocated: Mask  # the same before it was given a domain, which is what minValues counts
    shares: tuple[Share, ...]
    priority: int
    units: list[Unit] = field(default_factory=list)


class Bin(NamedTuple):
    """One new node."""

    offer: int
    counts: dict[int, int]  # units by demand
    options: tuple[int, ...]  # offers that would do as well, the chosen one first; empty for any that hold it


@dataclass
class Problem:
    market: Market
    resources: list[str]  # cpu, memory and pods come first
    room: Ints  # by offer and resource, after DaemonSets
    demands: list[Demand]
    caps: list[int]  # the most counted pods that a node may hold

    def holding(self, counts: Iterable[tuple[int, int]]) -> Mask:
        """The offers that can hold so many units of these demands, caps aside."""
        mask = located = self.market.table.everywhere
        total = [0] * len(self.resources)
        for number, count in counts:
            demand = self.demands[number]
            mask, located = mask & demand.unlocated, located & demand.admitted
            total = [
                so_far + count * amount for so_far, amount in zip(total, demand.request.tolist(), strict=True)
            ]
        for room, amount in zip(self.room.T, total, strict=True):
            mask = mask & (room >= amount)
        return self.market.varied(mask) & located


def _caps(units: list[Unit], fitting: Fitting) -> tuple[list[int], dict[PodClass, list[Share]]]:
    totals = Counter[PodClass]()
    for unit in units:
        for pod, count in unit.mix.items():
            totals[pod] += count
    insisting: dict[tuple[Classes, int], set[PodClass]] = {}
    for pod in totals:
        for limit in fitting.needs(pod).limits:
            counted = frozenset(each for each in limit.classes if each in totals)
            most = (limit.most or 0) + (pod in counted)
            if sum(totals[each] for each in counted) > most:
                insisting.setdefault((counted, most), set()).add(pod)
    shares: dict[PodClass, list[Share]] = {}
    for number, ((counted, _), insisters) in enumerate(insisting.items()):
        for pod in counted | insisters:
            shares.setdefault(pod, []).append(Share(number, int(pod in counted), pod in insisters))
    return [most for _, most in insisting], shares


def _unit_shares(unit: Unit, shares: dict[PodClass, list[Share]]) -> tuple[Share, ...]:
    merged: dict[int, Share] = {}
    for pod, count in unit.mix.items():
        for cap, weight, insists in shares.get(pod, ()):
            _, so_far, insisted = merged.get(cap, Share(cap, 0, False))
            merged[cap] = Share(cap, so_far + weight * count, insists or insisted)
    return tuple(sorted(merged.values()))


def make_problem(units: list[Unit], fitting: Fitting) -> Problem:
    first = ["cpu", "memory", "pods"]
    named = {
        name for pod in {pod for unit in units for pod in unit.mix} for name in fitting.needs(pod).request
    }
    resources = first + sorted(named - set(first))
    caps, shares = _caps(units, fitting)
    demands: dict[object, Demand] = {}
    by_mix: dict[object, Demand] = {}
    for unit in units:
        mix_key = (id(unit.domain), *unit.mix.items())
        if mix_key not in by_mix:
            request = fitting.request(unit.mix)
            amounts = tuple(request.get(resource, 0) for resource in resources)
            admitted = unlocated = fitting.admitted(unit.mix)
            if fitting.market.min_values:
                settings = fitting.market.settings
                admitted = fitting.shared(admitted & np.isin(settings, settings[fitting.holding(unit.mix)]))
            if unit.domain is not None:
                admitted = fitting.shared(admitted & unit.domain)
            rank = max(priority(pod.spec, fitting.state) for pod in unit.mix)
            demand = Demand(
                np.array(amounts, np.int64), admitted, unlocated, _unit_shares(unit, shares), rank
            )
            by_mix[mix_key] = demands.setdefault(
                (amounts, id(admitted), id(unlocated), demand.shares, rank), demand
            )
        by_mix[mix_key].units.append(unit)
    room = np.stack([fitting.room(resource) for resource in resources], axis=1)
    return Problem(fitting.market, resources, np.maximum(room, 0), list(demands.values()), caps)
