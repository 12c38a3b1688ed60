"""Whose turn it is, among gangs and other pods, where teams compete at one priority."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from models.records import Pod
from scheduler.controllers.gangs.members import Members
from scheduler.framework.priority import priority
from scheduler.placement.filters.gangs import Turn
from scheduler.placement.quotas import Shares
from scheduler.state import ClusterState


class Order:
    """Each turn of a team's gang goes to whichever team is then furthest below its minimum."""

    def __init__(self, gangs: list[Members], state: ClusterState, pods: Iterable[Pod] = ()) -> None:
        """The gangs come in the order of their own turns."""
        self._state, self._gangs, self._shares = state, gangs, Shares(state)
        self._teams: defaultdict[int, dict[str, deque[Members]]] = defaultdict(dict)  # by priority
        for gang in gangs:
            if state.quotas.team(gang.namespace):
                self._teams[gang.priority].setdefault(gang.namespace, deque()).append(gang)
        turns = (((-priority(state.specs[pod.spec], state), pod.arrival), pod) for pod in pods)
        self._line = sorted(turns, key=lambda entry: entry[0], reverse=True)
        # A pod that awaits the packer keeps its quota, but counts in no share until its turn.
        self._promised: set[str] = set()
        if self._teams:
            for pod in (*(pod for gang in gangs for pod in gang.pending), *(pod for _, pod in self._line)):
                if state.quotas.is_promised(pod):
                    self._promised.add(pod.name)
                    self._shares.reserve(state.specs[pod.spec], -1)

    def __iter__(self) -> Iterator[tuple[list[Pod], Members]]:
        """Each gang, with the pods that go just before it. Serve these before asking for the next."""
        for place in self._gangs:
            gang = place
            if place.namespace in (teams := self._teams[place.priority]):
                first = min((each[0] for each in teams.values() if each), key=self._standing)
                gang = teams[first.namespace].popleft()
            yield (pods := self._ahead_of(gang, place.turn)), gang
            for pod in (*pods, *gang.pending) if self._promised else ():
                if pod.name in self._promised:
                    self._shares.reserve(self._state.specs[pod.spec])

    @property
    def rest(self) -> list[Pod]:
        """The pods that come after all gangs."""
        return [pod for _, pod in reversed(self._line)]

    def _standing(self, gang: Members) -> tuple[float, int]:
        return self._shares.share(gang.namespace), gang.turn[1]

    def _ahead_of(self, gang: Members, place: Turn) -> list[Pod]:
        state, line, shares = self._state, self._line, self._shares
        is_a_teams, own = state.quotas.team(gang.namespace) is not None, self._standing(gang)
        ahead, behind, counted = [], [], []
        while line and (line[-1][0] < place or (is_a_teams and line[-1][0][0] == place[0])):
            turn, pod = entry = line.pop()
            spec = state.specs[pod.spec]
            if not (is_a_teams and turn[0] == place[0] and state.quotas.team(spec.namespace)):
                is_ahead = turn < place
            elif spec.namespace == gang.namespace:
                is_ahead = turn < gang.turn
            elif is_ahead := (shares.share(spec.namespace), pod.arrival) < own:
                shares.reserve(spec)
                counted.append(spec)
            if is_ahead:
                ahead.append(pod)
            else:
                behind.append(entry)
        line += reversed(behind)
        for spec in counted:
            shares.reserve(spec, -1)
        return ahead


def fairly(gangs: list[Members], state: ClusterState) -> Iterator[Members]:
    return (gang for _, gang in Order(gangs, state))
