"""Who may be a victim of whom where there are ElasticQuotas."""

from collections import Counter, defaultdict
from collections.abc import Set
from functools import cache

from models.disruption import Eviction
from models.records import Pod
from models.specs import PodSpec
from scheduler.disruption.pod_budgets import PodBudgets
from scheduler.framework.priority import priority
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD


class Teams:
    """Priority counts within a team, and among the pods of no team. Between teams only borrowing does."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._quotas = state, state.quotas
        self._budgets = PodBudgets(state)
        self._priority = cache(lambda spec: priority(state.specs[spec], state))

    def nodes(self, preemptor: PodClass, among: frozenset[str] | None) -> Set[str]:
        index, pods, recalls = self._state.index, self._state.all(Pod), self._is_guaranteed(preemptor.spec)

        @cache
        def may_go(key: str) -> bool:
            spec = self._state.specs[key]
            return self._is_below(preemptor, key) or (
                recalls and self._borrows(spec, preemptor.spec, Counter())
            )

        evictions = self._state.all(Eviction).values() if recalls else ()
        vacated = {each.node for each in evictions if each.quota and each.phase == "Evicting"}
        if among is None:
            return vacated.union(*(each.nodes for each in index.placed - index.holds if may_go(each.digest)))
        return (vacated & among) | {
            node
            for node in among
            if any(may_go(pods[name].spec) for name in index.loads.get(node, NO_LOAD).pods)
        }

    def victims(self, preemptor: PodClass, pods: list[Pod]) -> list[Pod]:
        """A team gives up its least important pods that no budget guards, until it is down to its minimum."""
        recalls, chosen = self._is_guaranteed(preemptor.spec), set()
        taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        guarded_first = sorted(pods, key=lambda pod: not self._budgets.refusal(pod))
        for pod in reversed(guarded_first):
            spec = self._state.specs[pod.spec]
            if self._is_below(preemptor, pod.spec) or (recalls and self._leaves_for_quota(pod)):
                chosen.add(pod.name)
            elif recalls and self._borrows(spec, preemptor.spec, taken[spec.namespace]):
                taken[spec.namespace].update({} if pod.evicting else spec.requests)
                chosen.add(pod.name)
        return [pod for pod in pods if pod.name in chosen]

    def _leaves_for_quota(self, pod: Pod) -> bool:
        """Its team no longer borrows for it, and its room can be had without another eviction."""
        eviction = self._state.all(Eviction).get(pod.name) if pod.evicting else None
        return bool(eviction and eviction.quota)

    def _is_below(self, preemptor: PodClass, key: str) -> bool:
        same = self._quotas.team(preemptor.spec.namespace) is self._quotas.team(
            self._state.specs[key].namespace
        )
        return same and self._priority(key) < self._priority(preemptor.digest)

    def _is_guaranteed(self, spec: PodSpec) -> bool:
        """The team's pods that await the packer do not count, since this may be one of them."""
        if (team := self._quotas.team(spec.namespace)) is None:
            return False
        book = self._quotas.books[spec.namespace]
        return all(
            book.charged[name] - book.packing[name] + amount <= team.least.get(name, 0)
            for name, amount in spec.requests.items()
        )

    def _borrows(self, spec: PodSpec, preemptor: PodSpec, taken: Counter[str]) -> bool:
        """Whether it is of another team, which runs more than its minimum of something that both need."""
        if spec.namespace == preemptor.namespace or (team := self._quotas.team(spec.namespace)) is None:
            return False
        placed = self._quotas.books[spec.namespace].placed
        return any(
            placed[name] - taken[name] > team.least.get(name, 0)
            for name in spec.requests
            if name in preemptor.requests
        )
