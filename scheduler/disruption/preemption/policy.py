"""Who may be a victim of whom, and which victims go together."""

from collections.abc import Callable, Iterable, Set
from functools import cache
from typing import NamedTuple, Protocol

from models.disruption import Eviction
from models.quotas import ElasticQuota
from models.records import Node, Pod, Pool
from scheduler.disruption.preemption.teams import Teams
from scheduler.disruption.preemption.whole_gangs import WholeGangs
from scheduler.framework.priority import priority
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD
from scheduler.state.sandbox_index import owner_of

Unit = tuple[Pod, ...]  # evicted whole or not at all; some of its pods may be on other nodes


class VictimRule(Protocol):
    """It lives for one round of preemption."""

    def nodes(self, preemptor: PodClass, among: frozenset[str] | None) -> Set[str]:
        """The nodes that may have a victim. Too many only cost time."""

    def victims(self, preemptor: PodClass, pods: list[Pod]) -> list[Pod]:
        """Those of one node's pods that may all go for it. They come and stay most important first."""


class LowerPriority:
    """kube-scheduler's rule."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._priority = cache(lambda spec: priority(state.specs[spec], state))
        self._below = cache(self._find_below)

    def nodes(self, preemptor: PodClass, among: frozenset[str] | None) -> Set[str]:
        return self._below(self._priority(preemptor.digest), among)

    def victims(self, preemptor: PodClass, pods: list[Pod]) -> list[Pod]:
        own = self._priority(preemptor.digest)
        return [pod for pod in pods if self._priority(pod.spec) < own]

    def _find_below(self, own: int, among: frozenset[str] | None) -> set[str]:
        index, pods = self._state.index, self._state.all(Pod)
        if among is None:
            lower = (each for each in index.placed - index.holds if self._priority(each.digest) < own)
            return {node for each in lower for node in each.nodes}
        return {
            node
            for node in among
            if any(self._priority(pods[name].spec) < own for name in index.loads.get(node, NO_LOAD).pods)
        }


def each_alone(victims: list[Pod]) -> Iterable[Unit]:
    return ((pod,) for pod in victims)


class Policy(NamedTuple):
    rule: VictimRule
    # Given one node's possible victims, most important first. No pod may be in two units.
    units: Callable[[list[Pod]], Iterable[Unit]] = each_alone
    # Adds those that may not stay once these have gone.
    completed: Callable[[Iterable[Pod]], Unit] = tuple

    @property
    def is_local(self) -> bool:
        """Whether evictions on one node are sure to leave the possible victims on another as they were."""
        return type(self.rule) is LowerPriority and self.units is each_alone


def policy_of(state: ClusterState) -> Policy:
    rule: VictimRule = Teams(state) if state.all(ElasticQuota) else LowerPriority(state)
    if not state.index.gangs:
        return Policy(rule)
    gangs = WholeGangs(state, rule, lambda pod: is_protected(pod, state))
    return Policy(gangs, gangs.units, gangs.completed)


def is_leaving(pod: Pod, state: ClusterState) -> bool:
    return bool(pod.evicting) or state.specs[pod.spec].terminating


def is_protected(pod: Pod, state: ClusterState) -> bool:
    """Whether it is no victim under any rule."""
    if is_leaving(pod, state):
        return False
    controller = state.specs[pod.spec].controller
    if pod.pool:
        pool = state.all(Pool).get(pod.pool)
        if pool is None or (not pool.preemptible and state.sandbox_index.holder(pod.name)):
            return True
    # Deleting a static pod frees nothing, and a bought node keeps its daemons' room.
    elif pod.stray or owner_of(pod) or controller.startswith(("BatchSandbox/", "Node/")):
        return True
    elif controller.startswith("DaemonSet/"):
        node = state.all(Node).get(pod.node or "")
        return bool(node and node.purchase)
    eviction = state.all(Eviction).get(pod.name)
    return eviction is not None and eviction.phase != "Done"  # a move has plans for it
