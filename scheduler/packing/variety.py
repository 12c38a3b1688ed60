"""minValues: the types that could hold a node must have enough distinct values of a label between them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import TypeVar

import numpy as np

from models.records import NodePool
from models.specs import Labels
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.market import Market
from scheduler.packing.problem import Bin, Problem
from scheduler.state.table import Mask

Option = TypeVar("Option")


def topped_up(pool: NodePool, chosen: Sequence[Option], labels: Mapping[Option, Labels]) -> list[Option]:
    """The chosen options, and the first of the labelled ones that bring the values which they lack."""
    needed = list(chosen)
    for key, least in sorted(pool.min_values.items()):
        seen = {labels[each].get(key) for each in needed if each in labels} - {None}
        for option, own in labels.items():
            if len(seen) < least and key in own and own[key] not in seen:
                seen.add(own[key])
                needed.append(option)
    return needed


def needed_offers(market: Market, row: int, holders: Mask, limits: PurchaseLimits) -> list[int]:
    """This offer, and the holders that its node claim must name too, as light on the limits as may be."""
    alike = np.flatnonzero(holders & (market.settings == market.settings[row])).tolist()
    affordable, light = limits.affordable(), limits.no_heavier(row)
    alike.sort(key=lambda each: (not affordable[each], not light[each]))
    return topped_up(market.offers[row].pool, [row], {each: market.offers[each].labels for each in alike})


def within_limits(problem: Problem, bins: list[Bin], limits: PurchaseLimits) -> Iterator[Bin]:
    """Charge the nodes that the limits allow. One whose needed options would pass a limit is made smaller."""
    while limits.has_shares:
        # Without the nodes that pass their spot share, a pool is smaller, and so is every share of it.
        limits.expect(each.offer for each in bins)
        trial = copy(limits)
        if len(kept := [each for each in bins if trial.spend(each.offer)]) == len(bins):
            break
        bins = kept
    market = problem.market
    for node in bins:
        if not (limits and market.offers[node.offer].pool.min_values):
            if limits.spend(node.offer):
                yield node
            continue
        units = [demand for demand, count in node.counts.items() for _ in range(count)]
        while units:
            size = next(
                (
                    size
                    for size in range(len(units), 0, -1)
                    if _buyable(problem, node, units[:size], limits).any()
                ),
                0,
            )
            if not size:
                units = [each for each in units if each != units[0]]
                continue
            able, counts = _buyable(problem, node, units[:size], limits), dict(Counter(units[:size]))
            part = node if counts == node.counts and able[node.offer] else Bin(int(able.argmax()), counts, ())
            if limits.spend_heaviest(needed_offers(market, part.offer, able, limits)):
                yield part
            units = units[size:]


def _buyable(problem: Problem, like: Bin, units: list[int], limits: PurchaseLimits) -> Mask:
    market = problem.market
    holders = problem.holding(Counter(units).items()) & limits.affordable()
    alike: Mask = market.settings == market.settings[like.offer]
    return market.varied(holders) & alike


def roomy_enough(problem: Problem, demands: Iterable[int], offers: Mask) -> Mask:
    """Leave out the offers that too few others match in size, unless some demand has no other holder."""
    market = problem.market
    if not market.min_values:
        return offers
    asked = np.any([problem.demands[demand].request for demand in demands], axis=0)
    rooms, which = np.unique(problem.room[:, asked], axis=0, return_inverse=True)
    safe = np.zeros(len(offers), bool)
    for number, room in enumerate(rooms):
        safe |= (which == number) & market.varied((rooms >= room).all(axis=1)[which])
    kept = offers & safe
    for demand in demands:
        holders = problem.holding(((demand, 1),)) & offers
        if not (holders & safe).any():
            kept[holders.argmax()] = True
    return kept


def split_for_variety(problem: Problem, bins: list[Bin]) -> list[Bin]:
    """Split each node that too few types could hold. One unit alone is known to pass."""
    if not problem.market.min_values:
        return bins
    return [part for each in bins for part in _split(problem, each)]


def _split(problem: Problem, node: Bin) -> list[Bin]:
    if problem.holding(node.counts.items())[node.offer]:
        return [node]
    parts: list[dict[int, int]] = [{}]
    for demand, count in node.counts.items():
        for _ in range(count):
            grown = parts[-1] | {demand: parts[-1].get(demand, 0) + 1}
            if problem.holding(grown.items())[node.offer]:
                parts[-1] = grown
            else:
                parts.append({demand: 1})
    alike = problem.market.settings == problem.market.settings[node.offer]
    return [Bin(int((problem.holding(part.items()) & alike).argmax()), part, ()) for part in parts]
