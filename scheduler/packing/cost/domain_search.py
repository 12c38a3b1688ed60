"""For a handful of units with zone rules: every way to give them domains, from the cheapest up."""

from collections.abc import Iterator

import numpy as np

from scheduler.packing.cost.exact import Subsets
from scheduler.packing.cost.instance import Columns
from scheduler.packing.fitting import Fitting
from scheduler.packing.problem import make_problem
from scheduler.packing.units import Unit
from scheduler.state.table import Mask

_MOST_UNITS, _MOST_WAYS = 8, 70_000


def cheapest_domain_choices(units: list[Unit], domains: list[Mask], fitting: Fitting) -> Iterator[list[int]]:
    """Each is a domain for every unit. There are none if there would be too many to go through."""
    if len(units) > _MOST_UNITS or len(domains) < 2 or len(domains) ** len(units) > _MOST_WAYS:
        return
    problem = make_problem([Unit(unit.pods, unit.mix) for unit in units], fitting)
    columns, tiers = Columns.of(problem), problem.market.tiers
    demand_of = {unit.pods[0].name: n for n, demand in enumerate(problem.demands) for unit in demand.units}
    demands = [demand_of[unit.pods[0].name] for unit in units]
    ways = np.indices((len(domains),) * len(units)).reshape(len(units), -1)
    cost, lightness = np.zeros(ways.shape[1]), np.zeros(ways.shape[1], np.int64)
    for number, domain in enumerate(domains):
        holders = [problem.holding(((demand, 1),)) & domain & fitting.affordable for demand in demands]
        ranks = [next((n for n, tier in enumerate(tiers) if (tier & mask).any()), 0) for mask in holders]
        subsets = Subsets(
            columns, demands, [mask & tiers[rank] for mask, rank in zip(holders, ranks, strict=True)]
        )
        cost += np.array(subsets.cost)[2 ** np.arange(len(units)) @ (ways == number)]
        lightness += np.array(ranks) @ (ways == number)
    order = np.lexsort((cost, lightness))
    for way in order[np.isfinite(cost[order])]:
        yield ways[:, way].tolist()
