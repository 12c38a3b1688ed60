"""Every node's score for a placed pod.

The batch is decided again up to that pod. Its events alone would not do, since `binpack` scores by which
other pods were due, and that leaves no event.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from models.batches import Batch, Event
from models.explanations import Contender, Scoring
from models.records import Decision, Pod
from models.results import Explanation
from scheduler import engine
from scheduler.config import Config
from scheduler.explain import Differs
from scheduler.framework import group_score
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.runtime import Framework
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats

MOST_CONTENDERS = 5

_Placing = tuple[str, str | None, Decision | None]


def recorded_scoring(node: str, decision: Decision) -> Scoring:
    """All that the decision itself kept."""
    ranking: list[Contender] = [{"node": node, "total": decision.score, "scores": {}}]
    if decision.runner_up is not None and decision.runner_up_score is not None:
        ranking.append({"node": decision.runner_up, "total": decision.runner_up_score, "scores": {}})
    return {
        "profile": None,
        "nodes": None,
        "feasible": None,
        "removed": decision.removed,
        "reasons": {},
        "weights": {},
        "ranking": ranking,
    }


def rescore(before: ClusterState, batch: Batch, config: Config, events: Iterable[Event]) -> Scoring:
    """`events` are the batch's, and end with the pod's placement. It uses the state up. Raises Differs."""
    recorded = _placings(events)
    lookout = _Lookout(before, recorded, config)
    try:
        engine.decide(before, batch, config, lookout)
        again = _placings(event for event, _ in before.journal)[: len(recorded)]
    except _Passed:
        again = recorded
    if again == recorded and lookout.scoring:
        return lookout.scoring
    for (name, node, decision), now in zip(recorded, again, strict=False):
        if now[0] == name and now[1] != node:
            raise Differs(f"{name} would go to {now[1]}, not {node}")
        if now[0] == name and now[2] != decision:
            raise Differs(f"the nodes would score otherwise for {name}")
        if now[0] != name:
            break
    raise Differs("the batch would place other pods, or in another order")


def _placings(events: Iterable[Event]) -> list[_Placing]:
    pods = (event.record for event in events if event.type == "pod.placed")
    return [(pod.name, pod.node, pod.decision) for pod in pods if isinstance(pod, Pod)]


class _Passed(Exception):
    """The pod has been placed, so the rest of the batch is of no interest."""


class _Lookout:
    """An observer with eyes for one placement: the last of those recorded."""

    def __init__(self, state: ClusterState, recorded: Sequence[_Placing], config: Config) -> None:
        self._state = state
        self._name, self._winner, _ = recorded[-1]
        self._recorded = recorded
        self._earlier = len(recorded) - 1
        self._config = config
        self._verdict_at: int | None = None  # in the journal
        self.scoring: Scoring | None = None

    def judged(
        self,
        pod: Pod,
        pod_class: PodClass,
        framework: Framework,
        extender_round: ExtenderRound | None,
        points: Floats | int,
    ) -> None:
        journal = self._state.journal
        if self._verdict_at is not None and len(journal) > self._verdict_at:
            # A gang's pod may also be placed in a trial that is undone.
            if _placings(event for event, _ in journal[: self._verdict_at + 1]) == self._recorded:
                raise _Passed
            self._verdict_at = None
        # A pod can be placed twice in a batch, if it loses its node in between.
        if pod.name == self._name and len(_placings(event for event, _ in journal)) == self._earlier:
            self._verdict_at = len(journal)
            removed = framework.filters(pod_class).feasible()[1] | (
                extender_round.removed if extender_round else {}
            )
            self.scoring = self._scoring(
                pod_class, framework, framework.explain(pod_class, extender_round, points), removed
            )

    def refused(self, pods: Sequence[Pod], pod_class: PodClass, framework: Framework) -> None: ...

    def gated(self, pod: Pod) -> None: ...

    def _scoring(
        self, pod: PodClass, framework: Framework, verdicts: Explanation, removed: dict[str, int]
    ) -> Scoring:
        scores = verdicts["scores"]

        def rank(node: str) -> tuple[int, int, bool, str]:
            # A profile that rotates its ties may have chosen any of the best.
            return -scores[node].get(group_score.NAME, 0), -scores[node]["total"], node != self._winner, node

        ranking: list[Contender] = [
            {"node": node, "total": scores[node].pop("total"), "scores": scores[node]}
            for node in sorted(scores, key=rank)[:MOST_CONTENDERS]
        ]
        weights = {scorer.name: weight for scorer, weight in framework.profile.of(pod).scorers}
        weights |= {extender.name: extender.weight for extender in self._config.extenders}
        chose_own = pod.spec.scheduler_name in framework.profile.by_scheduler_name
        reasons = Counter(reason for given in verdicts["rejected"].values() for reason in given)
        return {
            "profile": pod.spec.scheduler_name if chose_own else self._state.settings.profile,
            "nodes": framework.context.nodes.size,
            "feasible": len(scores),
            "removed": removed,
            "reasons": dict(sorted(reasons.items())),
            "weights": {
                name: weight for name, weight in weights.items() if ranking and name in ranking[0]["scores"]
            },
            "ranking": ranking,
        }
