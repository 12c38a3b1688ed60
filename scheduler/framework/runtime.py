"""The filters and scorers of one profile, over one scene."""

from functools import lru_cache

import numpy as np

from models.results import Explanation
from scheduler.framework.context import Scene
from scheduler.framework.extenders.rounds import Hearing
from scheduler.framework.filter_runner import Sieve
from scheduler.framework.ranking import Ranking
from scheduler.placement.filters.volumes import one_pod_claims
from scheduler.placement.profiles import Profile
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats

# Each holds a few arrays as long as the node table.
_MOST_CLASSES = 128


class Judge:
    def __init__(self, scene: Scene, profile: Profile) -> None:
        self.scene = scene
        self.profile = profile
        self.batch_profile = profile  # may be narrowed to the rules that concern the scene's batch

        @lru_cache(_MOST_CLASSES)
        def sieve(pod: PodClass) -> Sieve:
            return Sieve(pod, scene, profile.of(pod).filters)

        @lru_cache(_MOST_CLASSES)
        def ranking(pod: PodClass) -> Ranking:
            return Ranking(pod, scene, profile.of(pod))

        self.sieve = sieve
        self.ranking = ranking

    def depends_on_others(self, pod: PodClass) -> bool:
        """Whether a rule of the pod's, or one that its profile gives it, counts other pods."""
        return (
            pod.depends_on_others
            or self.profile.of(pod).spreads_by_default
            or bool(pod.spec.claims and one_pod_claims(pod.spec, self.scene.state))
        )

    def counts_any(self, pod: PodClass, others: set[PodClass]) -> bool:
        """Whether a filter's verdict on this class depends on where the pods of those classes are."""
        return any(not peers.classes.isdisjoint(others) for peers in self.sieve(pod).peers)

    def explain(self, pod: PodClass, hearing: Hearing | None = None, points: Floats | int = 0) -> Explanation:
        """The hearing and its points are the extenders' say on one pod of the class."""
        names, sieve = self.scene.nodes.names, self.sieve(pod)
        rejected: dict[str, list[str]] = {}
        for reason, nodes in (*sieve.rejections(), *(hearing.rejections if hearing else ())):
            for row in np.flatnonzero(nodes).tolist():
                rejected.setdefault(names[row], []).append(reason)
        feasible = hearing.feasible if hearing else sieve.feasible()[0]
        scores = {}
        if feasible.any():
            ranking = self.ranking(pod)
            scores = ranking.breakdown(feasible, ranking.ranks(feasible) + points)
            for extender, given in hearing.scores.items() if hearing else ():
                for name, parts in scores.items():
                    parts[extender] = int(given[self.scene.nodes.rows[name]])
        return {"feasible": list(scores), "rejected": dict(sorted(rejected.items())), "scores": scores}
