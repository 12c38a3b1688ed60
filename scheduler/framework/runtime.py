"""The filters and scorers of one profile, over one context."""

from functools import lru_cache

import numpy as np

from models.results import Explanation
from scheduler.framework.context import Classes, PlacementContext
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.profile import Profile
from scheduler.framework.ranking import Ranking
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats

# Each holds a few arrays as long as the node table.
_MOST_CLASSES = 128


class Framework:
    def __init__(self, context: PlacementContext, profile: Profile) -> None:
        self.context = context
        self.profile = profile
        self.batch_profile = profile  # may be narrowed to the rules that concern the context's batch

        @lru_cache(_MOST_CLASSES)
        def filters(pod: PodClass) -> FilterRunner:
            return FilterRunner(pod, context, profile.of(pod).filters)

        @lru_cache(_MOST_CLASSES)
        def ranking(pod: PodClass) -> Ranking:
            return Ranking(pod, context, profile.of(pod))

        self.filters = filters
        self.ranking = ranking

    def depends_on_others(self, pod: PodClass) -> bool:
        """Whether a rule of the pod's, or one that its profile gives it, counts other pods."""
        return pod.depends_on_others or self.profile.of(pod).spreads_by_default

    def counted_by(self, pod: PodClass) -> list[Classes]:
        """The classes whose whereabouts a filter's verdict on this class depends on."""
        return [peers.classes for peers in self.filters(pod).peers]

    def counts_any(self, pod: PodClass, others: set[PodClass]) -> bool:
        return any(not classes.isdisjoint(others) for classes in self.counted_by(pod))

    def explain(
        self, pod: PodClass, extender_round: ExtenderRound | None = None, points: Floats | int = 0
    ) -> Explanation:
        """The round and its points are the extenders' say on one pod of the class."""
        names, filters = self.context.nodes.names, self.filters(pod)
        rejected: dict[str, list[str]] = {}
        for reason, nodes in (*filters.rejections(), *(extender_round.rejections if extender_round else ())):
            for row in np.flatnonzero(nodes).tolist():
                rejected.setdefault(names[row], []).append(reason)
        feasible = extender_round.feasible if extender_round else filters.feasible()[0]
        scores = {}
        if feasible.any():
            ranking = self.ranking(pod)
            scores = ranking.breakdown(feasible, ranking.ranks(feasible) + points)
            for extender, given in extender_round.scores.items() if extender_round else ():
                for name, parts in scores.items():
                    parts[extender] = int(given[self.context.nodes.rows[name]])
        return {"feasible": list(scores), "rejected": dict(sorted(rejected.items())), "scores": scores}
