"""Makes room for one pod, or for several together, and evicts their victims."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from models.disruption import Eviction, Nomination
from models.records import Pod
from scheduler.disruption.pod_budgets import PodBudgets
from scheduler.disruption.preemption.candidates import Appraiser, Search
from scheduler.disruption.preemption.nominations import nominate, seat
from scheduler.disruption.preemption.policy import Policy, is_leaving, policy_of
from scheduler.disruption.successors import finish
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import never_preempts
from scheduler.state import ClusterState

NOT_ELIGIBLE = "not eligible due to preemptionPolicy=Never."


class Choice(NamedTuple):
    pod: Pod
    node: str
    victims: tuple[Pod, ...]


class Preempter:
    """It lives for one round, in which pods come and go but no node changes.

    Whether the settings allow preemption, and whose turn it is, are for the caller to say.
    """

    def __init__(self, cycle: Cycle, policy: Policy | None = None) -> None:
        self._cycle, self._state = cycle, cycle.state
        self.policy = policy or policy_of(cycle.state)
        self._appraiser = Appraiser(cycle)
        self._last: tuple[object, Search] | None = None

    def choose(self, pods: Sequence[Pod], among: frozenset[str] | None = None) -> list[Choice] | str:
        """A node and victims for every one of these waiting pods, or why not. It changes nothing.

        A pod that fits as things stand gets no victims. `among` limits the nodes, as to one domain.
        """
        state, appraiser, choices = self._state, self._appraiser, list[Choice]()
        try:
            with state.trial():
                for pod in pods:
                    if choices:
                        self._suppose(choices[-1])
                    search = self._search(pod, among)
                    found = search.best(pod)
                    if (found is None or found.victims) and never_preempts(state.specs[pod.spec], state):
                        return NOT_ELIGIBLE
                    if found is None:
                        return search.why_not()
                    choices.append(Choice(pod, found.node, self.policy.completed(found.victims)))
            return choices
        finally:
            if len(pods) > 1:  # what was learnt in the trial no longer holds
                appraiser.budgets, self._last = PodBudgets(state), None

    def start_afresh(self) -> None:
        """Another has preempted meanwhile."""
        self._appraiser, self._last = Appraiser(self._cycle), None

    def carry_out(self, choices: Sequence[Choice], group: str = "", quota: str = "") -> None:
        """Evict the victims. The pods are placed if all are gone at once, and otherwise nominated.

        Several pods need a `group`, a name of their own under which they are placed together. A `quota` says
        that they need their victims' quota as well as their room.
        """
        state, awaited = self._state, list[list[str]]()
        for choice in choices:
            awaited.append([each.name for each in choice.victims if not self.evict(each, choice.pod, quota)])
        for (pod, node, victims), names in zip(choices, awaited, strict=True):
            if any(awaited):
                nominate(state, pod, node, tuple(names), group)
            else:
                seat(state, pod, node, [each.name for each in victims])
                self._appraiser.just_placed.add(pod.name)

    def _search(self, pod: Pod, among: frozenset[str] | None) -> Search:
        past = self._state.all(Nomination).get(pod.name)
        key = pod.spec, among, past and (past.barred, past.evicted)
        if self._last is None or self._last[0] != key:
            pod_class = self._state.index.classes[pod.spec]
            self._last = key, Search(self._cycle, pod_class, self.policy, self._appraiser, among, past)
        return self._last[1]

    def _suppose(self, choice: Choice) -> None:
        for victim in choice.victims:
            self._appraiser.budgets.charge(victim)
        self._state.unassign("pod.lifted", choice.victims)
        self._state.assign("pod.placed", [(choice.pod, choice.node, None)])

    def evict(self, victim: Pod, preemptor: Pod, quota: str) -> bool:
        """Whether its room is free at once."""
        cycle, state, spec = self._cycle, self._state, self._state.specs[victim.spec]
        is_assumed, cause = state.settings.readiness == "Assumed", {"cause": f"{preemptor.name} preempted it"}
        if is_leaving(victim, state):
            if is_assumed:
                state.remove("pod.deleted", victim, detail=cause)
            return is_assumed
        self._appraiser.budgets.charge(victim)
        if self._appraiser.has_not_run(victim):
            state.unassign("pod.displaced", [victim], detail=cause)
            return True
        assert victim.node is not None
        asked = Eviction(
            victim.name,
            "Preemption",
            preemptor.name,
            victim.node,
            "",
            spec,
            "Evicting",
            time=cycle.now,
            quota=quota,
        )
        detail = {"node": victim.node, "reason": asked.reason, "for": preemptor.name}
        if not is_assumed:
            state.put("eviction.asked", asked)
            state.put("pod.evicting", replace(victim, evicting=preemptor.name), detail=detail)
            return False
        state.unassign("pod.evicted", [replace(victim, bound=False, started=None)], detail=detail)
        finish(cycle, asked)
        is_used = victim.recycling or state.sandbox_index.holder(victim.name)
        if is_used or not (spec.controller or victim.pool):
            state.remove("pod.deleted", state.all(Pod)[victim.name], detail=cause)
        return True


def tell_of_preemption(state: ClusterState, pod: Pod, words: str) -> None:
    """The numbers of nodes are not kept up to date, as in the rest of its message."""
    assert pod.waiting is not None
    if _without_numbers(pod.waiting.preemption) != _without_numbers(words):
        state.put("pod.updated", replace(pod, waiting=replace(pod.waiting, preemption=words)), pod.request)


def _without_numbers(words: str) -> list[str]:
    return sorted(word.strip(",.") for word in words.split() if not word[0].isdigit())
