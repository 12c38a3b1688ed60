"""kube-scheduler's choice of victims on each node, and of the node, for the pods of one class."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from models.disruption import Nomination, PodDisruptionBudget
from models.labels import HOSTNAME
from models.records import Node, Pod
from scheduler.controllers.nodes.revalidation import best_node, objection
from scheduler.disruption.pod_budgets import PodBudgets, covering
from scheduler.disruption.preemption.policy import Policy, Unit, is_leaving, is_protected
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.interface import Check, Reach
from scheduler.framework.priority import priority
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"
_BARRED = "node(s) had a victim that could not be evicted"
_EXTENDER = "node(s) were refused by an extender"


class Candidate(NamedTuple):
    cost: tuple[float, ...]  # the lowest is chosen, and then the first by name
    node: str
    victims: tuple[Pod, ...] = ()


class Appraiser:
    """What it would cost to lose a pod, during one round of preemption."""

    def __init__(self, cycle: Cycle) -> None:
        self._state = state = cycle.state
        self._now = cycle.now
        self.budgets = PodBudgets(state)
        self._priority = cache(lambda spec: priority(state.specs[spec], state))
        self._covering = cache(self._find_covering)

    @cached_property
    def just_placed(self) -> set[str]:
        """Nobody has been told of these placements yet."""
        return {
            event.name
            for event, before in self._state.uncommitted()
            if event.type in ("pod.placed", "pod.packed") and type(before) is Pod and before.node is None
        }

    def has_not_run(self, pod: Pod) -> bool:
        """It need only go back to the queue."""
        if pod.bound:
            return False
        state = self._state
        node = state.all(Node).get(pod.node or "")
        is_starting = node is not None and node.planned and state.settings.readiness == "Reported"
        return is_starting or pod.name in self.just_placed or pod.name in state.index.gangs.held

    def is_free(self, pod: Pod) -> bool:
        """Its room can be had without another eviction."""
        return is_leaving(pod, self._state) or self.has_not_run(pod)

    def importance(self, pod: Pod) -> tuple[int, datetime, int]:
        """Sorts the most important first."""
        return -self._priority(pod.spec), pod.started or self._now, pod.arrival

    def violating(self, pods: list[Pod]) -> set[str]:
        """Those that a budget no longer allows, if all went in this order."""
        found, taken = set(), dict[str, int]()
        for pod in pods:
            for budget in self._covering(pod.spec):
                taken[budget.name] = taken.get(budget.name, 0) + 1
                if taken[budget.name] > self.budgets.status(budget).allowed:
                    found.add(pod.name)
        return found

    def cost(self, victims: list[Pod], violating: set[str]) -> tuple[float, ...]:
        if not (evicted := [pod for pod in victims if not self.is_free(pod)]):
            return 0, -math.inf, len(victims)
        rank, started, arrival = min(map(self.importance, evicted))
        return (
            sum(pod.name in violating for pod in evicted),
            -rank,
            sum(self._priority(pod.spec) + 2**31 for pod in evicted),
            len(evicted),
            -started.timestamp(),
            -arrival,
        )

    def _find_covering(self, key: str) -> list[PodDisruptionBudget]:
        """Unlike the Eviction API, kube-scheduler takes an empty selector, or no labels, to match nothing."""
        spec = self._state.specs[key]
        return [each for each in covering(spec, self._state) if each.selector] if spec.labels else []


def _is_local(check: Check) -> bool:
    peers = check.peers
    return check.reach is not Reach.CLUSTER or bool(
        peers and peers.key == HOSTNAME and peers.most == 0 and not peers.is_skew
    )


class Search:
    """Every node is judged once, and again when its pods change. No node may change while it is in use."""

    def __init__(
        self,
        cycle: Cycle,
        pod: PodClass,
        policy: Policy,
        appraiser: Appraiser,
        among: frozenset[str] | None = None,
        past: Nomination | None = None,
    ) -> None:
        self._cycle, self._state = cycle, cycle.state
        self._pod, self._policy, self._appraiser = pod, policy, appraiser
        self._among = among
        self._barred, self._spared = (past.barred, past.evicted) if past else ((), ())
        self._nodes = cycle.state.table
        refusals = cycle.profile.refusals(pod)
        self._resolvable = {each.reason for each in refusals if each.resolvable}
        # Room is a matter of sums. Only the other rules need the victims really taken off, in a trial.
        self._needs = {each.reason: each.need for each in refusals if each.need}
        self._verdicts: dict[str, Candidate | str] = {}
        self._heap: list[tuple[tuple[float, ...], str]] = []  # costs and nodes, some of them outdated
        self._seen: int | None = None  # how many of the table's moves

    def best(self, pod: Pod) -> Candidate | None:
        """It has no victims if the pod fits as things stand."""
        self._catch_up()
        try:
            feasible = self._filters.feasible()[0] & self._allowed
            fitting = [self._nodes.names[row] for row in np.flatnonzero(feasible).tolist()]
            if fitting and (node := best_node(self._cycle, pod, fitting)):
                return Candidate((), node)
            return self._cheapest(pod)
        finally:
            self._seen = len(self._nodes.moves)

    def why_not(self) -> str:
        """kube-scheduler's sentence, once `best` has found nothing."""
        reasons = Counter(each for each in self._verdicts.values() if isinstance(each, str))
        reasons[_NOT_HELPFUL] = self._nodes.size - int(np.count_nonzero(self._hopeful))
        reasons[_NO_VICTIMS] += self._nodes.size - reasons.total()
        listed = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
        return f"0/{self._nodes.size} nodes are available: {listed}."

    def _cheapest(self, pod: Pod) -> Candidate | None:
        # Evictions elsewhere may have used up a budget, or changed what the policy allows.
        may_be_stale = self._state.all(PodDisruptionBudget) or not self._policy.is_local
        while self._heap:
            cost, node = self._heap[0]
            if not isinstance(top := self._verdicts.get(node), Candidate) or top.cost != cost:
                heapq.heappop(self._heap)
            elif may_be_stale and (verdict := self._judge(top.node)) != top:
                self._note(top.node, verdict)
            elif self._cycle.calls.extenders and self._is_refused(pod, top):
                self._note(top.node, _EXTENDER)
            else:
                return top
        return None

    def _is_refused(self, pod: Pod, candidate: Candidate) -> bool:
        with self._state.trial():
            self._state.unassign("pod.lifted", candidate.victims)
            return objection(self._cycle, pod, candidate.node) is not None

    def _catch_up(self) -> None:
        nodes, is_first = self._nodes, self._seen is None
        rows = sorted({row for row, _, _ in nodes.moves[self._seen :]}) if not is_first else []
        if is_first or (rows and self._checks):  # a new hold is a new class, which the checks must count
            self._ask_filters()
        if is_first or (rows and not all(map(_is_local, self._checks))):
            self._verdicts, self._heap = {}, []
            names = self._policy.rule.nodes(self._pod, self._among)
            rows = np.flatnonzero(nodes.named(names)).tolist()
        for row in rows:
            if self._hopeful[row]:
                self._note(nodes.names[row], self._judge(nodes.names[row]))

    def _ask_filters(self) -> None:
        nodes, pod = self._nodes, self._pod
        self._filters = FilterRunner(pod, PlacementContext(self._state), self._cycle.profile.of(pod).filters)
        others = [each for each in self._filters.checks if each.reason not in self._needs]
        self._fixed = [each for each in others if each.reach is Reach.NONE]
        self._checks: list[Check] = [each for each in others if each.reach is not Reach.NONE]
        self._allowed = nodes.everywhere if self._among is None else nodes.named(self._among)
        self._hopeful = self._allowed
        for reason, refusing in self._filters.rejections():
            if need := self._needs.get(reason):
                self._hopeful = self._hopeful & ~(refusing & (nodes.column(need[0]).allocatable < need[1]))
            elif reason not in self._resolvable:
                self._hopeful = self._hopeful & ~refusing

    def _note(self, node: str, verdict: Candidate | str) -> None:
        self._verdicts[node] = verdict
        if isinstance(verdict, Candidate):
            heapq.heappush(self._heap, (verdict.cost, node))

    def _judge(self, name: str) -> Candidate | str:
        """Take off all that may go, then put back each unit that the pod can bear, the dearest first."""
        if name in self._barred:
            return _BARRED
        state, appraiser, row = self._state, self._appraiser, self._nodes.rows[name]
        if not (units := list(self._units(name))):
            return _NO_VICTIMS
        node, load = self._nodes.nodes[row], state.index.loads[name]
        spare = [load.free(node, resource) - amount for resource, amount in self._needs.values()]
        sizes = {unit[0].name: self._size(unit, name) for unit in units}
        spare = [sum(amounts) for amounts in zip(spare, *sizes.values(), strict=True)]
        if lacking := next((reason for reason, left in zip(self._needs, spare, strict=True) if left < 0), ""):
            return lacking
        running = [pod for unit in units for pod in unit if not appraiser.is_free(pod)]
        violating, dear = appraiser.violating(running), {pod.name for pod in running}
        if violating or len(dear) < sum(map(len, units)):
            units.sort(
                key=lambda unit: min((pod.name not in dear, pod.name not in violating) for pod in unit)
            )
        victims: list[Pod] = []
        with state.trial():
            if self._checks:
                state.unassign("pod.lifted", [pod for unit in units for pod in unit])
            if failed := next((each for each in (*self._fixed, *self._checks) if not each.allows(row)), None):
                return failed.reason
            for unit in units:
                left = [have - taken for have, taken in zip(spare, sizes[unit[0].name], strict=True)]
                if min(left, default=0) >= 0 and (not self._checks or self._put_back(unit, row)):
                    spare = left
                else:
                    victims += unit
        # With no victims the filters pass as it is, so what refuses the pod is an extender.
        return Candidate(appraiser.cost(victims, violating), name, tuple(victims)) if victims else _EXTENDER

    def _units(self, node: str) -> Iterator[Unit]:
        state, appraiser = self._state, self._appraiser
        pods = map(state.all(Pod).__getitem__, state.index.loads.get(node, NO_LOAD).pods)
        ranked = sorted(filter(self._may_go, pods), key=appraiser.importance)
        for unit in self._policy.units(self._policy.rule.victims(self._pod, ranked)):
            if len(unit) == 1 or all(map(self._may_go, unit)):
                yield unit

    def _may_go(self, pod: Pod) -> bool:
        is_repeat = pod.name in self._spared and not self._appraiser.is_free(pod)
        return not is_repeat and not is_protected(pod, self._state)

    def _size(self, unit: Unit, node: str) -> list[int]:
        """What it takes on this node, of each need."""
        requests = [self._state.specs[pod.spec].requests for pod in unit if pod.node == node]
        return [
            len(requests) if resource == "pods" else sum([each.get(resource, 0) for each in requests])
            for resource, _ in self._needs.values()
        ]

    def _put_back(self, unit: Unit, row: int) -> bool:
        with self._state.trial() as trial:
            for pod in unit:
                self._state.put("pod.placed", pod)
            if fits := all(each.allows(row) for each in self._checks):
                trial.keep()
        return fits
