"""Holds a preemptor's room while its victims leave, and then gives it that room."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from models.disruption import Eviction, Nomination
from models.records import Node, Pod, Waiting
from scheduler.controllers import Controller
from scheduler.controllers.gangs.members import gang_of
from scheduler.controllers.nodes.revalidation import objection
from scheduler.controllers.placer import is_ours
from scheduler.disruption.moves import call_off
from scheduler.disruption.pod_budgets import has_left
from scheduler.disruption.preemption.policy import is_leaving
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged, preemption
from scheduler.state.journal import Entry, Reader
from scheduler.state.load import NO_LOAD

ROOM_IS_HELD = "room is held for it on node"
_MOST_NAMED = 3


def is_nominated(pod: Pod, state: ClusterState) -> bool:
    return (nomination := state.all(Nomination).get(pod.name)) is not None and bool(nomination.node)


def nominate(state: ClusterState, pod: Pod, node: str, victims: tuple[str, ...], group: str = "") -> None:
    made = Nomination(pod.name, node, state.specs[pod.spec], pod.arrival, victims, group)
    if past := state.all(Nomination).get(pod.name):
        made = replace(made, evicted=past.evicted, barred=past.barred)
    state.put("nomination.made", made, pod.request)
    whom = f"{len(victims)} pod{'' if len(victims) == 1 else 's'}" if victims else "its group's victims"
    waiting = replace(
        pod.waiting or Waiting("It was nominated already"),
        packing=False,
        preemption=f"{ROOM_IS_HELD} {node}, and it waits for {whom} to leave.",
    )
    state.put("pod.nominated", replace(pod, waiting=waiting), pod.request)


def seat(state: ClusterState, pod: Pod, node: str, victims: Sequence[str]) -> None:
    more = f" and {len(victims) - _MOST_NAMED:,} more" if len(victims) > _MOST_NAMED else ""
    cause = (
        f"it preempted {', '.join(victims[:_MOST_NAMED])}{more}" if victims else "preemption had made room"
    )
    state.assign("pod.placed", [(pod, node, None)], detail={"cause": cause, "preempted": list(victims)})


def adopt_nominations(cycle: Cycle, request: RequestState, names: Iterable[str]) -> None:
    """For pods that have come with a status.nominatedNodeName."""
    state = cycle.state
    for pod in filter(None, map(state.all(Pod).get, names)):
        spec = state.specs[pod.spec]
        if pod.node or not pod.nominated or spec.terminating:
            continue
        if not is_ours(pod, state):
            state.put("nomination.made", Nomination(pod.name, pod.nominated, spec, pod.arrival), request.id)
        elif preemption(state) == "Never":
            if not is_bridged(state):
                request.warnings.append(
                    f"Pod {pod.name}: preemption is off, so status.nominatedNodeName is not honoured"
                )
        # For a pod that has had an attempt, it is only the echo of our own nomination.
        elif not (pod.waiting or state.index.classes[pod.spec].is_held_back or gang_of(pod, state)):
            there = map(state.all(Pod).__getitem__, state.index.loads.get(pod.nominated, NO_LOAD).pods)
            leaving = sorted(each.name for each in there if is_leaving(each, state))
            nominate(
                state, pod, pod.nominated, tuple(leaving) if state.settings.readiness == "Reported" else ()
            )


def give_up_on(state: ClusterState, eviction: Eviction, cause: str) -> None:
    """A victim cannot be evicted, so those who wait for it must look elsewhere."""
    for name in sorted(state.index.awaiting_victim.of(eviction.name)):
        if (nomination := state.all(Nomination)[name]).node:
            state.put("nomination.barred", replace(nomination, barred=(*nomination.barred, nomination.node)))
            _lapse(state, _with_its_group(state, state.all(Nomination)[name]), cause)


def _with_its_group(state: ClusterState, nomination: Nomination) -> list[Nomination]:
    names = state.index.nominated_together.of(nomination.group) or [nomination.name]
    return sorted(map(state.all(Nomination).__getitem__, names), key=lambda each: each.arrival)


def _nominee(state: ClusterState, nomination: Nomination) -> Pod | None:
    """Its pod, if that still waits."""
    pod = state.all(Pod).get(nomination.name)
    if pod is None or pod.arrival != nomination.arrival or pod.node or pod.phase:
        return None
    return None if state.specs[pod.spec].terminating else pod


def _spare_victims(state: ClusterState, nomination: Nomination, cause: str) -> list[str]:
    """Call off the evictions that nobody waits for now. Gives the victims that are not spared."""
    lost, preemptor = [], state.all(Pod).get(nomination.name)
    for name in nomination.victims:
        eviction = state.all(Eviction).get(name)
        is_asked = eviction and eviction.reason == "Preemption" and eviction.phase == "Evicting"
        if (
            eviction
            and is_asked
            and not has_left(eviction, state)
            and name not in state.index.awaiting_victim
            and not (eviction.quota and preemptor and preemptor.node)
        ):
            call_off(state, eviction, cause)
        else:
            lost.append(name)
    return lost


def _lapse(state: ClusterState, nominations: list[Nomination], cause: str) -> None:
    """Free the room. A pod that still waits is judged afresh."""
    for each in nominations:
        state.remove("nomination.ended", each, detail={"cause": cause})
    for each in nominations:
        lost = _spare_victims(state, each, cause)
        if (pod := _nominee(state, each)) and is_ours(pod, state):
            evicted = tuple(dict.fromkeys((*each.evicted, *lost)))
            state.put("nomination.lapsed", replace(each, node="", victims=(), group="", evicted=evicted))
            if not pod.held_by:
                state.put("pod.updated", replace(pod, waiting=None), pod.request, {"cause": cause})


def _would_split_a_gang(state: ClusterState, group: list[Nomination]) -> bool:
    """Whether some victims have left, so that those of a gang that have not may no longer be spared."""
    victims = [state.all(Eviction).get(name) for each in group for name in each.victims]
    staying = [
        each.name for each in victims if each and each.phase == "Evicting" and not has_left(each, state)
    ]
    return len(staying) < len(victims) and any(gang_of(state.all(Pod)[name], state) for name in staying)


def _stays(pod: object, state: ClusterState) -> tuple[str, bool] | None:
    """The node on which a pod takes room, and whether it is on its way out."""
    return (pod.node, is_leaving(pod, state)) if type(pod) is Pod and pod.node and not pod.phase else None


class Nominations(Controller):
    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, nominations = self._state, self._state.all(Nomination)
        if not nominations:
            return
        doubted, hopeful = self._concerned(self._reader.unread())
        for name in sorted(doubted | hopeful):
            if (nomination := nominations.get(name)) and (cause := self._fault(nomination)):
                if nomination.node:
                    _lapse(state, _with_its_group(state, nomination), cause)
                else:
                    state.remove("nomination.ended", nomination, detail={"cause": cause})
        tried: set[str] = set()
        for name in sorted(hopeful):
            nomination = nominations.get(name)
            if nomination and nomination.node and name not in tried and is_ours(state.all(Pod)[name], state):
                group = _with_its_group(state, nomination)
                tried.update(each.name for each in group)
                self._seat_or_lapse(group)

    def _concerned(self, entries: list[Entry]) -> tuple[set[str], set[str]]:
        """The nominations that may no longer stand, and those whose room may be free or lost."""
        state, index, nominations = self._state, self._state.index, self._state.all(Nomination)
        doubted, hopeful, nodes = set[str](), set[str](), set[str]()
        for event, before in entries:
            if event.kind == "Pod":
                if event.name in nominations:
                    doubted.add(event.name)
                was, now = _stays(before, state), _stays(event.record, state)
                if was and now not in (was, (was[0], True)):
                    nodes.add(was[0])
                    hopeful.update(index.awaiting_victim.of(event.name))
            elif event.kind == "Node":
                nodes.add(event.name)
            elif event.kind == "Gang":
                doubted.update(index.nominated_together.of(event.name))
            elif event.kind == "Nomination":
                if type(before) is Nomination:
                    nodes.add(before.node)
                if event.request and type(event.record) is Nomination and not event.record.group:
                    (doubted if event.record.victims else hopeful).add(event.name)
            elif event.kind in ("Cluster", "Bridge"):
                doubted.update(nominations)
                # The bridge's rights may have been mended.
                for _, each in sorted(nominations.items()):
                    state.put("nomination.updated", replace(each, barred=()))
        return doubted, hopeful.union(*map(index.nominated.of, nodes))

    def _fault(self, nomination: Nomination) -> str | None:
        state = self._state
        if (pod := _nominee(state, nomination)) is None:
            return f"{nomination.name} no longer waits"
        if nomination.node and pod.held_by:
            return f"{pod.held_by} holds {pod.name} back"
        if not is_ours(pod, state):
            return None if pod.nominated == nomination.node else "its scheduler has withdrawn the nomination"
        if preemption(state) == "Never":
            return "preemption is off"
        if nomination.group and nomination.name not in state.index.gangs.held:
            return "its gang has given up"
        node = state.all(Node).get(nomination.node)
        if nomination.node and node is None:
            return f"node {nomination.node} is gone"
        return None

    def _seat_or_lapse(self, group: list[Nomination]) -> None:
        state = self._state
        if _would_split_a_gang(state, group):
            return
        with state.trial() as trial:
            if self._seat(group) is None:
                for each in group:
                    _spare_victims(state, each, f"{each.name} found room without it")
                trial.keep()
                return
        # A neighbour's room counts twice until its own victims are gone, so those are waited for too.
        nodes = {each.node for each in group}
        neighbours = (
            state.all(Nomination)[name] for node in nodes for name in state.index.nominated.of(node)
        )
        victims = map(state.all(Pod).get, sorted({name for each in neighbours for name in each.victims}))
        with state.trial():
            state.unassign(
                "pod.lifted", [pod for pod in victims if pod and pod.node and is_leaving(pod, state)]
            )
            cause = self._seat(group)
        if cause:
            _lapse(state, group, cause)

    def _seat(self, group: list[Nomination]) -> str | None:
        """Says why not, and then leaves the undoing to the caller."""
        state, pods = self._state, self._state.all(Pod)
        for each in group:
            state.remove("nomination.ended", each)
        for each in group:
            if reason := objection(self._cycle, pods[each.name], each.node):
                return f"node {each.node} no longer takes {each.name}: {reason}"
            seat(state, pods[each.name], each.node, each.victims)
        return None
