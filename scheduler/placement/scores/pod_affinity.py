"""Preferred inter-pod affinity and anti-affinity, in both directions."""

from dataclasses import dataclass

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative, Score
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask


@dataclass(frozen=True)
class InterPodAffinity:
    hard_weight: int = 1  # what a placed pod's required affinity for this pod is worth
    own_preferences_only: bool = False  # no say on a pod that states no preference
    name = "InterPodAffinity"

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        if self.own_preferences_only and not pod.preferences:
            return None
        index = context.state.index
        if not index.preferences.owners and not index.affinities.owners:
            return None
        pulls = [(term, weight, context.selected(term)) for term, weight in pod.weighted_preferences]
        pulls += context.terms_about(pod, index.preferences)
        for term, _, owners in context.terms_about(pod, index.affinities):
            repeats = {owner: owner.affinity.count(term) for owner in owners}
            for times in set(repeats.values()):
                stating = frozenset(owner for owner in owners if repeats[owner] == times)
                pulls.append((term, times * self.hard_weight, stating))
        if not pulls:
            return None
        tallies = [(term.key, weight, context.tally(classes)) for term, weight, classes in pulls]

        def of(feasible: Mask) -> Ints:
            raw = np.zeros(context.nodes.size, np.int64)
            for key, weight, tally in tallies:
                raw += weight * tally.in_domain(key)
            contenders = raw[feasible]
            low, high = int(contenders.min()), int(contenders.max())
            return (100 * ((raw - low) / max(1, high - low))).astype(np.int64)

        return Relative(of)
