"""Preempts for a gang: for all the members that it lacks at once, or for none."""

from collections.abc import Callable

from models.gangs import Gang
from models.records import InstanceType, Node, Pod
from scheduler.controllers.gangs.members import Members, in_turn, is_with_the_packer, members_of, record_of
from scheduler.controllers.gangs.order import fairly
from scheduler.controllers.gangs.seating import core_of
from scheduler.controllers.gangs.starting import awaits_nodes, end_reservation, give_back, note_seated
from scheduler.disruption.preemption.policy import is_leaving
from scheduler.disruption.preemption.preempting import Choice, Preempter, tell_of_preemption
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.placement.quotas import Shares
from scheduler.state import ClusterState
from scheduler.state.bridging import preemption
from scheduler.state.classes import PodClass

_MOST_DOMAINS = 32


def make_room(cycle: Cycle, gang: Members) -> str | None:
    """Evict, and place or nominate the members. If that cannot be done, nothing changes and it says why."""
    state, preempter = cycle.state, Preempter(cycle)
    if preemption(state) == "Never":
        return "preemption is off"
    pods = [state.all(Pod)[pod.name] for pod in reversed(core_of(gang, state))]
    with state.trial() as trial:
        end_reservation(state, gang.name, "the gang preempts")
        answers = [preempter.choose(pods, among) for among in _domains(gang, pods, preempter, state)]
        quota = gang.quota.quota if gang.is_held_by_quota and gang.quota else ""
        if quota:
            answers = [each if isinstance(each, str) else _if_quota_is_freed(each, state) for each in answers]
        if not (found := [each for each in answers if not isinstance(each, str)]):
            why = next((each for each in answers if isinstance(each, str)), "no domain has victims.")
            return f"it cannot make room for the whole gang: {why}" if len(pods) > 1 else why
        preempter.carry_out(min(found, key=lambda choices: _harm(choices, state)), gang.name, quota)
        trial.keep()
    return None


def _domains(
    gang: Members, pods: list[Pod], preempter: Preempter, state: ClusterState
) -> list[frozenset[str] | None]:
    """The nodes of each, those with the most victims first."""
    if not gang.rule.same:
        return [None]
    hopeful = preempter.policy.rule.nodes(state.index.classes[pods[0].spec], None)
    by_value: dict[str, set[str]] = {}
    for node in state.all(Node).values():
        if (value := node.labels.get(gang.rule.same)) is not None and gang.domain in (None, value):
            by_value.setdefault(value, set()).add(node.name)
    ranked = sorted((-len(nodes & hopeful), value) for value, nodes in by_value.items())
    return [frozenset(by_value[value]) for count, value in ranked[:_MOST_DOMAINS] if count]


def _if_quota_is_freed(choices: list[Choice], state: ClusterState) -> list[Choice] | str:
    shares = Shares(state)
    for victim in (pod for choice in choices for pod in choice.victims if not is_leaving(pod, state)):
        if state.quotas.team((spec := state.specs[victim.spec]).namespace):
            shares.reserve(spec, -1)
    for choice in choices:
        if shares.refusal(spec := state.specs[choice.pod.spec]):
            return "the pods whose room it could take hold too little quota."
        shares.reserve(spec)
    return choices


def _harm(choices: list[Choice], state: ClusterState) -> tuple[float, int]:
    victims = [pod for choice in choices for pod in choice.victims if not is_leaving(pod, state)]
    return max((priority(state.specs[pod.spec], state) for pod in victims), default=-float("inf")), len(
        victims
    )


def tell_why_not(state: ClusterState, gang: Members, words: str) -> None:
    for pod in gang.pending:
        if pod.waiting:
            tell_of_preemption(state, pod, words)


def _placed(record: Gang, state: ClusterState) -> list[Pod]:
    return [pod for pod in map(state.all(Pod).get, record.held) if pod and pod.node]


class WaitingGangs:
    """Those that have a turn in one round of preemption, the most important first."""

    def __init__(self, cycle: Cycle, is_due: Callable[[PodClass], bool]) -> None:
        self._cycle, state = cycle, cycle.state
        line = [
            gang
            for gang in in_turn(filter(self._may_try, state.index.gangs.waiting), state)
            if record_of(gang, state).postponed
            or any(is_due(state.index.classes[spec]) for spec in {pod.spec for pod in gang.pending})
        ]
        self._priorities = [gang.priority for gang in reversed(line)]
        self._line = fairly(line, state)

    def _may_try(self, name: str) -> bool:
        state = self._cycle.state
        record = state.all(Gang).get(name)
        if record and awaits_nodes(_placed(record, state), state):
            return False
        if record and record.postponed:
            return True
        if preemption(state) == "First" or not state.all(InstanceType):
            return True
        return bool(record and record.refusal) and not is_with_the_packer(name, state)

    def serve(self, down_to: float) -> bool:
        """Those of this priority or more. Says whether any preempted."""
        cycle, state, has_preempted = self._cycle, self._cycle.state, False
        while self._priorities and self._priorities[-1] >= down_to:
            self._priorities.pop()
            gang = members_of(next(self._line).name, state)
            if not (gang and gang.pending) or gang.obstacle():
                continue
            if (why_not := make_room(cycle, gang)) is None:
                note_seated(cycle, gang)
                has_preempted = True
            elif record_of(gang, state).postponed:
                give_back(cycle, gang.name, "it can no longer preempt for its other members", pauses=False)
            else:
                tell_why_not(state, gang, why_not)
        return has_preempted
