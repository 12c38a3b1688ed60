"""PodDisruptionBudgets, worked out from the pods as kube-controller-manager would."""

from collections import Counter
from dataclasses import dataclass

from models.disruption import Eviction, PodDisruptionBudget
from models.records import Pod, Workload
from models.specs import PodSpec
from scheduler.controllers.owners import keeper
from scheduler.controllers.replicas import is_autoscaled, steady_replicas
from scheduler.framework.context import PlacementContext
from scheduler.state import ClusterState
from scheduler.state.classes import Term
from scheduler.state.selectors import matches

_WITHOUT_A_SCALE = ("Job", "CronJob", "JobSet", "DaemonSet")


def covering(spec: PodSpec, state: ClusterState) -> list[PodDisruptionBudget]:
    budgets, prefix = state.all(PodDisruptionBudget), f"{spec.namespace}/"
    names = sorted(state.index.pod_budgets.candidates(spec.labels)) if budgets else ()
    found = (budgets[name] for name in names if name.startswith(prefix))
    return [each for each in found if matches(each.selector, spec.labels)]


def has_left(eviction: Eviction, state: ClusterState) -> bool:
    """Whether a pod that was asked to leave has begun to, so that its controller makes another."""
    pod = state.all(Pod).get(eviction.name)
    return pod is None or not pod.evicting or bool(pod.phase) or state.specs[pod.spec].terminating


@dataclass(slots=True)
class Status:
    healthy: int
    desired: int | None  # None: it cannot be worked out, and so nothing is allowed

    @property
    def allowed(self) -> int:
        return 0 if self.desired is None else max(0, self.healthy - self.desired)


class PodBudgets:
    """Each budget as it stood when first asked about, less what has been charged to it since."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._statuses: dict[str, Status] = {}

    def refusal(self, pod: Pod) -> str | None:
        """Why the Eviction API would refuse the pod now."""
        budgets = covering(self._state.specs[pod.spec], self._state)
        if not budgets:
            return None
        if len(budgets) > 1:
            return f"two PodDisruptionBudgets cover {pod.name}: {budgets[0].name} and {budgets[1].name}"
        status = self.status(budget := budgets[0])
        is_met = bool(status.desired and status.healthy >= status.desired)
        if status.allowed or (not self._is_healthy(pod) and (budget.always_evict_unhealthy or is_met)):
            return None
        return f"PodDisruptionBudget {budget.name} allows no eviction of {pod.name}"

    def charge(self, pod: Pod) -> None:
        """Call it before the pod is marked."""
        if self._is_healthy(pod):
            for budget in covering(self._state.specs[pod.spec], self._state):
                self.status(budget).healthy -= 1

    def status(self, budget: PodDisruptionBudget) -> Status:
        if budget.name not in self._statuses:
            state, namespace = self._state, budget.name.partition("/")[0]
            classes = PlacementContext(state).selected(Term("", budget.selector, (namespace,)))
            pods = [state.all(Pod)[name] for each in classes for name in each.pods]
            self._statuses[budget.name] = Status(
                sum(map(self._is_healthy, pods)), self._desired(budget, pods)
            )
        return self._statuses[budget.name]

    def _is_healthy(self, pod: Pod) -> bool:
        state = self._state
        if pod.node is None or pod.phase or pod.evicting or state.specs[pod.spec].terminating:
            return False
        return pod.ready or state.settings.readiness == "Assumed"

    def _desired(self, budget: PodDisruptionBudget, pods: list[Pod]) -> int | None:
        least, most = budget.min_available, budget.max_unavailable
        if least and not least.percent:
            return least.amount
        if not (scale := self._scale(budget, pods)):
            return None
        return least.of(scale) if least else max(0, scale - most.of(scale)) if most else None

    def _scale(self, budget: PodDisruptionBudget, pods: list[Pod]) -> int:
        """The replicas that the pods' controllers want. One that was not sent wants those that it has."""
        state, counts = self._state, Counter[tuple[str, str]]()
        for key, count in Counter(pod.spec for pod in pods if not pod.phase).items():
            if (spec := state.specs[key]).controller:
                counts[keeper(spec, state)] += 0 if spec.terminating else count
        # A pod that we evicted is still wanted, though its successor has yet to come.
        for (namespace, _), names in state.index.moves.awaited.items():
            if budget.name.startswith(f"{namespace}/"):
                for each in map(state.all(Eviction).__getitem__, names):
                    if matches(budget.selector, each.spec.labels) and has_left(each, state):
                        counts[keeper(each.spec, state)] += 1
        if any(kind in _WITHOUT_A_SCALE for kind, _ in counts):
            return 0
        return sum(self._wanted(key, count) for key, count in counts.items())

    def _wanted(self, key: tuple[str, str], count: int) -> int:
        state = self._state
        if not isinstance(workload := state.get(*key), Workload):
            return count
        if not is_autoscaled(key, workload.replicas, state):
            return workload.replicas
        # A real autoscaler writes its choice into replicas. Where we make the pods, nothing does.
        stated = 0 if state.index.made.of("/".join(key)) else workload.replicas
        return max(stated, count, steady_replicas(key, workload.replicas, state))
