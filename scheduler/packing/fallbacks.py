"""Chooses each new node's instance_type_options."""

import numpy as np

from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.options import MOST_OPTIONS
from scheduler.packing.problem import Bin, Problem


def fallbacks(problem: Problem, bins: list[Bin], spent: PurchaseLimits) -> list[tuple[str, ...]]:
    """Nodes of one type and price get the same options, so that they make one packing."""
    market = problem.market
    keys, common = [], dict[object, dict[str, int]]()
    seen = set()
    for each in bins:
        offer = market.offers[each.offer]
        pattern = (each.offer, *each.counts.items())
        # Types that suit two different nodes may be too few for minValues.
        own = pattern if offer.pool.min_values else None
        keys.append(
            key := (offer.pool.name, offer.type.name, offer.capacity_type, offer.price, each.options, own)
        )
        if pattern in seen and key in common:
            continue
        seen.add(pattern)
        able = problem.holding(each.counts.items()) & (market.settings == market.settings[each.offer])
        able &= spent.no_heavier(each.offer, len(bins)) & (market.prices >= offer.price)
        rows = each.options if each.options and own is None else np.flatnonzero(able).tolist()
        names = {offer.type.name: each.offer} | {
            market.offers[row].type.name: row for row in rows if able[row]
        }
        common[key] = (
            {name: row for name, row in common[key].items() if name in names} if key in common else names
        )
    return [tuple(common[key])[:MOST_OPTIONS] for key in keys]
