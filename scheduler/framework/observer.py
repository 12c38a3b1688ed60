"""Someone who looks on while pods are judged, and changes nothing. A worker runs without one."""

from collections.abc import Sequence
from typing import Protocol

from models.records import Pod
from models.results import Explanation
from scheduler.framework.extenders.rounds import Hearing
from scheduler.framework.runtime import Judge
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats


class Witness(Protocol):
    def judged(
        self, pod: Pod, pod_class: PodClass, judge: Judge, hearing: Hearing | None, points: Floats | int
    ) -> None:
        """Some node passed the filters, and the pod is about to hear its verdict."""

    def refused(self, pods: Sequence[Pod], pod_class: PodClass, judge: Judge) -> None:
        """No node passed them."""

    def gated(self, pod: Pod) -> None: ...


class NoteTaker:
    """Keeps the latest node-by-node verdict on every pod."""

    def __init__(self) -> None:
        self.explanations: dict[str, Explanation] = {}

    def judged(
        self, pod: Pod, pod_class: PodClass, judge: Judge, hearing: Hearing | None, points: Floats | int
    ) -> None:
        self.explanations[pod.name] = judge.explain(pod_class, hearing, points)

    def refused(self, pods: Sequence[Pod], pod_class: PodClass, judge: Judge) -> None:
        self.explanations |= dict.fromkeys((pod.name for pod in pods), judge.explain(pod_class))

    def gated(self, pod: Pod) -> None:
        self.explanations[pod.name] = {"feasible": [], "rejected": {}, "scores": {}}
