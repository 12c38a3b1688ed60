"""Someone who looks on while pods are judged, and changes nothing. A worker runs without one."""

from collections.abc import Sequence
from typing import Protocol

from models.records import Pod
from models.results import Explanation
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.runtime import Framework
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats


class Observer(Protocol):
    def judged(
        self,
        pod: Pod,
        pod_class: PodClass,
        framework: Framework,
        extender_round: ExtenderRound | None,
        points: Floats | int,
    ) -> None:
        """Some node passed the filters, and the pod is about to hear its verdict."""

    def refused(self, pods: Sequence[Pod], pod_class: PodClass, framework: Framework) -> None:
        """No node passed them."""

    def gated(self, pod: Pod) -> None: ...


class NoteTaker:
    """Keeps the latest node-by-node verdict on every pod."""

    def __init__(self) -> None:
        self.explanations: dict[str, Explanation] = {}

    def judged(
        self,
        pod: Pod,
        pod_class: PodClass,
        framework: Framework,
        extender_round: ExtenderRound | None,
        points: Floats | int,
    ) -> None:
        self.explanations[pod.name] = framework.explain(pod_class, extender_round, points)

    def refused(self, pods: Sequence[Pod], pod_class: PodClass, framework: Framework) -> None:
        self.explanations |= dict.fromkeys((pod.name for pod in pods), framework.explain(pod_class))

    def gated(self, pod: Pod) -> None:
        self.explanations[pod.name] = {"feasible": [], "rejected": {}, "scores": {}}
