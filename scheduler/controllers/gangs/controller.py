"""Follows every gang, and gives each that waits its turn among the other pending pods."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from msgspec.structs import replace

from models.gangs import INCOMPLETE, Gang, GangReservation, declarer
from models.records import BatchSandbox, InstanceType, NodePool, Pod
from scheduler.controllers import Controller
from scheduler.controllers.gangs import starting, starvation
from scheduler.controllers.gangs.members import Members, in_turn, members_of, record_of
from scheduler.controllers.gangs.news import News
from scheduler.controllers.gangs.turns import take_turn
from scheduler.controllers.placer import Due
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.packing.fitting import Fitting
from scheduler.state.index import Timers, earliest
from scheduler.state.journal import Reader


class Gangs(Controller):
    """It is stepped just before the Placer, which then calls `in_turn`."""

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)
        self._due: dict[str, bool] = {}  # each with whether the packer's last answer may no longer hold

    def wake_at(self) -> datetime | None:
        index = self._state.index.gangs
        return earliest(index.deadlines, index.retries, index.reservations)

    def step(self) -> None:
        cycle, state, index = self._cycle, self._state, self._state.index.gangs
        if not index:
            self._reader.skip()
            return
        for name in cycle.due(index.reservations):
            starting.end_reservation(state, name, "the pods in the gang's way did not end in time")
        news = News(cycle, self._reader.unread())
        retried, late = self._fallen_due(index.retries), self._fallen_due(index.deadlines)
        if not news.kinds.isdisjoint((InstanceType.__name__, NodePool.__name__)):
            retried = {name for _, name in index.retries}
        for name in sorted(retried):
            state.put("gang.retrying", replace(state.all(Gang)[name], retry_at=None))
        for name in sorted(news.changed | news.touched | late | retried):
            self._look_at(name, news, is_late=name in late, is_news=name in news.changed or name in retried)
        for gang in in_turn(index.waiting, state) if index.waiting and news.may_help else ():
            self._reconsider(gang, news)

    def _fallen_due(self, timers: Timers) -> set[str]:
        cycle = self._cycle
        return {
            name for _, name in takewhile(lambda each: cycle.timers_fire and each[0] <= cycle.now, timers)
        }

    def _look_at(self, name: str, news: News, *, is_late: bool, is_news: bool) -> None:
        cycle, state = self._cycle, self._state
        gang = members_of(name, state)
        if gang and name in news.launch_failed and gang.lacks():
            starting.hold_again(cycle, gang)
        if (record := state.all(Gang).get(name)) and record.held:
            if gang and (gang.placed or gang.pending or gang.nominated):
                starting.tend(cycle, gang, is_late=is_late)
                gang = members_of(name, state)
            else:
                starting.end(state, record)
        own = {pod.name for pod in (*gang.pending, *gang.over_quota, *gang.nominated)} if gang else set()
        for pod in map(state.all(Pod).__getitem__, sorted(state.index.gangs.waiting.of(name) - own)):
            state.put("pod.updated", replace(pod, waiting=None), pod.request)
        if own:
            self._due[name] = is_news or self._due.get(name, False)
            return
        starting.end_reservation(state, name, "the gang no longer waits")
        if (
            (record := state.all(Gang).get(name))
            and not (gang and gang.placed)
            and not self._is_a_claim(name)
        ):
            starting.end(state, record)

    def _is_a_claim(self, name: str) -> bool:
        """A pool grows for one waiting claim at a time, and must not forget that another was refused."""
        sandbox = self._state.get(*declarer(name))
        return isinstance(sandbox, BatchSandbox) and bool(sandbox.gang and sandbox.pool and sandbox.missing)

    def _reconsider(self, gang: Members, news: News) -> None:
        """For a gang that waits, and to which nothing need have happened itself."""
        cycle, state, name = self._cycle, self._state, gang.name
        if gang.obstacle():
            return
        was_held_off = any(pod.waiting and INCOMPLETE in pod.waiting.reasons for pod in gang.pending)
        if was_held_off or news.overturns(gang):
            self._due[name] = True
        elif name not in self._due and news.makes_room(gang):
            self._due[name] = False
        record = record_of(gang, state)
        if not gang.lacks() or record.held or name in state.all(GangReservation):
            return
        overtakers = sum(map(starvation.overtaking(gang, state), news.left))
        if record.starvation == "Denied" and (overtakers < len(news.left) or news.has_other_nodes):
            state.put("gang.updated", record := replace(record, starvation=""))
        # A pod that came after the gang and has ended before it is the sign of a stream.
        if overtakers and not record.starvation:
            if kept := starvation.room_to_keep(cycle, gang):
                starvation.reserve(cycle, gang, kept)
            elif state.all(InstanceType) and Fitting(state, cycle.profile).limits:
                state.put("gang.updated", replace(record, starvation="Asked"))
                self._due[name] = True
            else:
                state.put("gang.updated", replace(record, starvation="Denied"))

    def in_turn(self, due: Due) -> Iterator[Due]:
        """The other pods that are due, in parts. Between the parts, gangs have their turns."""
        state = self._state
        if not (self._due or state.index.gangs.waiting):
            yield due
            return
        is_news, self._due = self._due, {}
        gangs = in_turn(is_news, state)
        members = {pod.name for gang in gangs for pod in (*gang.pending, *gang.over_quota)}
        line = [
            ((-priority(pod_class.spec, state), pod.arrival), pod_class, pod)
            for pod_class, pods in due.items()
            for pod in pods
            if pod.name not in members and not (pod.waiting and pod.waiting.gang)
        ]
        line.sort(key=lambda entry: entry[0], reverse=True)
        for gang in [*gangs, None]:
            part: Due = {}
            while line and (gang is None or line[-1][0] < gang.turn):
                _, pod_class, pod = line.pop()
                part.setdefault(pod_class, []).append(pod)
            if part:
                yield part
            if gang and (current := members_of(gang.name, state)) and current.pending:
                take_turn(self._cycle, current, is_news=is_news[gang.name])
