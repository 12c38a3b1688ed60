"""Follows each evicted pod until it is gone, and gives the room held for it to its successor."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from models.disruption import Eviction, Move
from models.records import Node, Pod
from scheduler.controllers import Controller
from scheduler.controllers.gangs.members import gang_of
from scheduler.controllers.nodes.revalidation import objection
from scheduler.controllers.placer import is_ours
from scheduler.disruption.pod_budgets import has_left
from scheduler.framework.cycle import Cycle
from scheduler.placement.quotas import may_run
from scheduler.state.index import earliest
from scheduler.state.journal import Reader

# A controller that makes no successor within this time has scaled down.
HELD_FOR = timedelta(minutes=2)


def hand_over(cycle: Cycle, eviction: Eviction, pod: Pod) -> bool:
    """Put a pod that has no node into the held room, if the filters agree."""
    state = cycle.state
    with state.trial() as trial:
        _name_successor(cycle, eviction, pod)
        if (pod.node is None and not may_run(pod, state)) or objection(cycle, pod, eviction.target):
            return False
        detail = {"move": eviction.move, "evicted": eviction.name}
        state.assign("pod.placed", [(pod, eviction.target, None)], detail=detail)
        trial.keep()
    return True


def finish(cycle: Cycle, eviction: Eviction) -> None:
    cycle.state.put("eviction.done", replace(eviction, phase="Done", deadline=None, ended=cycle.now))


def _name_successor(cycle: Cycle, eviction: Eviction, pod: Pod) -> None:
    if eviction.phase == "Gone":
        finish(cycle, replace(eviction, successor=pod.name))
    else:
        cycle.state.put("eviction.succeeded", replace(eviction, successor=pod.name))


class Successors(Controller):
    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def wake_at(self) -> datetime | None:
        return earliest(self._state.index.moves.hold_deadlines)

    def step(self) -> None:
        cycle, state, moves = self._cycle, self._state, self._state.index.moves
        entries, evictions = self._reader.unread(), state.all(Eviction)
        if not evictions:
            return
        controllers = set()
        for event, before in entries:
            if type(pod := event.record or before) is Pod:
                if (eviction := evictions.get(pod.name)) is not None:
                    self._follow(eviction)
                spec = state.specs[pod.spec]
                controllers.add((spec.namespace, spec.controller))
        for controller in sorted(controllers & moves.awaited.keys()):
            self._hand_over_all(controller)
        for name in cycle.due(moves.hold_deadlines):
            self._stop_waiting(evictions[name])
        for name in cycle.due(moves.ended_evictions):
            state.remove("eviction.forgotten", evictions[name])

    def _stop_waiting(self, eviction: Eviction) -> None:
        state, move = self._state, self._state.all(Move).get(eviction.move)
        if eviction.phase == "Evicting" and move and move.phase == "Moving":
            state.put("eviction.timed", replace(eviction, deadline=None))
        else:
            finish(self._cycle, eviction)
        kin = state.index.by_controller.of((eviction.spec.namespace, eviction.spec.controller))
        for name in sorted(name for each in kin for name in state.index.pending.of(each)):
            pod = state.all(Pod)[name]
            if eviction.phase == "Evicting" and pod.waiting and not pod.waiting.packing:
                state.put("pod.updated", replace(pod, waiting=None), pod.request)

    def _follow(self, eviction: Eviction) -> None:
        cycle, state = self._cycle, self._state
        pod = state.all(Pod).get(eviction.name)
        is_gone = pod is None or bool(pod.phase) or pod.node != eviction.node
        is_leaving = pod is None or is_gone or state.specs[pod.spec].terminating
        # The cloud or a drain may end a pod before its turn, and its successor needs the room all the more.
        node = state.all(Node).get(eviction.node)
        is_ended = is_gone if node is None else is_leaving and bool(node.purchase and node.purchase.drained)
        is_lost = is_ended and eviction.reason == "Interruption"
        if eviction.phase == "Planned" and is_lost and not eviction.successor:
            gone = replace(eviction, phase="Gone", deadline=cycle.now + HELD_FOR)
            state.put("eviction.gone", gone)
        elif eviction.phase == "Planned":
            if is_leaving:
                state.remove("eviction.cancelled", eviction, detail={"cause": "the pod left by itself"})
        elif eviction.phase == "Evicting" and (pod is None or is_gone or not pod.evicting):
            if eviction.successor or eviction.reason == "Preemption":
                finish(cycle, eviction)
            else:
                state.put("eviction.gone", replace(eviction, phase="Gone", deadline=cycle.now + HELD_FOR))

    def _hand_over_all(self, controller: tuple[str, str]) -> None:
        cycle, state, index = self._cycle, self._state, self._state.index
        classes = (each for each in index.by_controller.of(controller) if not each.is_held_back)
        pods = (state.all(Pod)[name] for each in classes for name in index.pending.of(each))
        awaited = map(state.all(Eviction).__getitem__, sorted(index.moves.awaited[controller]))
        vacant = {each.name: each for each in awaited if has_left(each, state)}
        # A pod that has come back under its name goes first. In a StatefulSet, no other will do.
        for pod in sorted(pods, key=lambda pod: (pod.name not in vacant, pod.arrival)):
            if not is_ours(pod, state) or gang_of(pod, state):
                continue
            own = [vacant[pod.name]] if pod.name in vacant else []
            others = () if controller[1].startswith("StatefulSet/") else vacant.values()
            choices = [*own, *(each for each in others if each.name != pod.name)]
            taken = next((each for each in choices if hand_over(cycle, each, pod)), None)
            # Room that the filters refuse is given up, and the pod is placed like any other.
            if taken is None and (taken := next((each for each in choices if each.phase == "Gone"), None)):
                _name_successor(cycle, taken, pod)
            if taken:
                del vacant[taken.name]
        for eviction in vacant.values():
            if eviction.phase == "Gone":
                any(hand_over(cycle, eviction, pod) for pod in self._detoured(eviction))

    def _detoured(self, eviction: Eviction) -> Iterator[Pod]:
        """Successors that anti-affinity kept from the room while the old pod ended, and that await a node.

        Only one that is alone there, since another pod may rely on its company.
        """
        state, index = self._state, self._state.index
        if not eviction.spec.anti_affinity or state.settings.readiness != "Reported":
            return
        kin = index.by_controller.of((eviction.spec.namespace, eviction.spec.controller))
        for node in sorted({node for each in kin for node in index.planned & each.nodes.keys()}):
            first, *others = map(state.all(Pod).__getitem__, index.loads[node].pods)
            if not others and not first.bound and first.name not in index.moves.moved:
                yield first
