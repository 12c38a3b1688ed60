"""A running gang gives up only its members above the minimum, or else all of them."""

from collections.abc import Iterable, Iterator, Set
from typing import TYPE_CHECKING

from models.records import Pod
from scheduler.controllers.gangs.members import Members, gang_of_spec, members_of, present_gang
from scheduler.framework.priority import priority
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass

if TYPE_CHECKING:
    from collections.abc import Callable

    from scheduler.disruption.preemption.policy import Unit, VictimRule


class WholeGangs:
    """Narrows another rule. A member that is leaving already is no part of its gang."""

    def __init__(
        self, state: ClusterState, rule: "VictimRule", is_protected: "Callable[[Pod], bool]"
    ) -> None:
        self._state, self._rule, self._is_protected = state, rule, is_protected
        self._known: dict[str, Members | None] = {}
        self._known_at = -1, -1

    def nodes(self, preemptor: PodClass, among: frozenset[str] | None) -> Set[str]:
        return self._rule.nodes(preemptor, among)

    def victims(self, preemptor: PodClass, pods: list[Pod]) -> list[Pod]:
        state, allowed, kept = self._state, self._rule.victims(preemptor, pods), set[str]()
        for gang, own in self._by_gang(allowed):
            has_own_priority = gang.rule.priority is not None or gang.rule.priority_class
            if gang.name == gang_of_spec(preemptor.spec, state) or (
                has_own_priority and gang.priority >= priority(preemptor.spec, state)
            ):
                kept.update(pod.name for pod in own)
            elif len(self._rule.victims(preemptor, gang.placed)) < len(gang.placed) or any(
                map(self._is_protected, gang.placed)
            ):
                kept.update({pod.name for pod in own} - _spare(gang, own))
        return [pod for pod in allowed if pod.name not in kept]

    def units(self, victims: list[Pod]) -> Iterator["Unit"]:
        """The members that a gang needs go with all those on other nodes. `completed` adds any others."""
        cores: dict[str, tuple[Pod, ...]] = {}
        for gang, own in self._by_gang(victims):
            spare = _spare(gang, own)
            if needed := [pod for pod in own if pod.name not in spare]:
                here = {pod.name for pod in own}
                cores |= dict.fromkeys((pod.name for pod in needed), ())
                cores[needed[0].name] = (*needed, *(pod for pod in gang.placed if pod.name not in here))
        return filter(None, (cores.get(pod.name, (pod,)) for pod in victims))

    def completed(self, victims: Iterable[Pod]) -> tuple[Pod, ...]:
        """With the rest of each gang that these would leave below its minimum."""
        going = {pod.name: pod for pod in victims}
        for gang, _ in self._by_gang(list(going.values())):
            staying = [pod for pod in gang.placed if pod.name not in going]
            if gang.rule.indivisible or gang.lacks_with(staying):
                going |= {pod.name: pod for pod in staying}
        return tuple(going.values())

    def _by_gang(self, pods: list[Pod]) -> Iterator[tuple[Members, list[Pod]]]:
        state, by_name = self._state, dict[str, list[Pod]]()
        if (now := (len(state.journal), len(state.table.moves))) != self._known_at:
            self._known, self._known_at = {}, now
        for pod in pods:
            if not (pod.evicting or state.specs[pod.spec].terminating) and (name := present_gang(pod, state)):
                by_name.setdefault(name, []).append(pod)
        for name, own in by_name.items():
            if name not in self._known:
                self._known[name] = members_of(name, state)
            if gang := self._known[name]:
                yield gang, own


def _spare(gang: Members, pods: list[Pod]) -> set[str]:
    """The least important of these that the gang can do without. They come most important first."""
    spare: set[str] = set()
    for pod in reversed(pods) if gang.is_declared and not gang.rule.indivisible else ():
        if (
            gang.lacks_with(
                [each for each in gang.placed if each.name not in spare and each.name != pod.name]
            )
            == 0
        ):
            spare.add(pod.name)
        elif not gang.rule.tasks:
            break
    return spare
