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
from scheduler.controllers.gangs.order import Order
from scheduler.controllers.gangs.turns import take_turn
from scheduler.controllers.placer import Due
from scheduler.framework.cycle import Cycle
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
        return earliest(index.deadlines, index.retries, index.reservations) if index else None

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
            if gang.is_held_by_quota:
                self._reconsider_quota(gang, news)
            return
        was_held_off = any(pod.waiting and INCOMPLETE in pod.waiting.reasons for pod in gang.pending)
        if was_held_off or news.overturns(gang):
            self._due[name] = True
        elif name not in self._due and news.makes_room(gang):
            self._due[name] = False
        if self._may_be_starved(gang, news):
            record = record_of(gang, state)
            if kept := starvation.room_to_keep(cycle, gang):
                starvation.reserve(cycle, gang, kept)
            elif state.all(InstanceType) and Fitting(state, cycle.profile).limits:
                state.put("gang.updated", replace(record, starvation="Asked"))
                self._due[name] = True
            else:
                state.put("gang.updated", replace(record, starvation="Denied"))

    def _reconsider_quota(self, gang: Members, news: News) -> None:
        """It cannot go to the packer, since its quota would be charged. So the answer is worked out here."""
        cycle, state = self._cycle, self._state
        record = record_of(gang, state)
        is_open = gang.name in news.changed or "ElasticQuota" in news.kinds or news.overturns(gang)
        if record.is_out_of_reach and (is_open or news.makes_room(gang) or news.clears_part_of_a_node(gang)):
            state.put("gang.updated", record := replace(record, is_out_of_reach=False))
        if record.starvation == "Asked" or (record.starvation and is_open):
            state.put("gang.updated", replace(record, starvation=""))
        if not self._may_be_starved(gang, news):
            return
        kept = starvation.room_to_keep(cycle, gang)
        if not kept and state.all(InstanceType):
            from scheduler.controllers.gangs.proposing import room_if_not_overtaken  # slow to import

            kept = room_if_not_overtaken(Cycle(state, cycle.now, cycle.profile_of), gang)
        if kept:
            starvation.reserve(cycle, gang, kept)
        else:
            state.put("gang.updated", replace(record_of(gang, state), starvation="Denied"))

    def _may_be_starved(self, gang: Members, news: News) -> bool:
        state, record = self._state, record_of(gang, self._state)
        if not gang.lacks() or record.held or gang.name in state.all(GangReservation):
            return False
        overtakers = sum(map(starvation.overtaking(gang, state), news.left))
        if record.starvation == "Denied" and (overtakers < len(news.left) or news.has_other_nodes):
            state.put("gang.updated", record := replace(record, starvation=""))
        # A pod that came after the gang and has ended before it is the sign of a stream.
        return overtakers > 0 and not record.starvation

    def in_turn(self, due: Due) -> Iterator[Due]:
        """The other pods that are due, in parts. Between the parts, gangs have their turns."""
        state = self._state
        if not (self._due or state.index.gangs.waiting):
            yield due
            return
        is_news, self._due = self._due, {}
        gangs = in_turn(is_news, state)
        members = {pod.name for gang in gangs for pod in (*gang.pending, *gang.over_quota)}
        others = (pod for pods in due.values() for pod in pods if pod.name not in members)
        order = Order(gangs, state, (pod for pod in others if not (pod.waiting and pod.waiting.gang)))
        for pods, gang in order:
            yield from self._by_class(pods)
            if (current := members_of(gang.name, state)) and current.pending:
                take_turn(self._cycle, current, is_news=is_news[gang.name])
        yield from self._by_class(order.rest)

    def _by_class(self, pods: list[Pod]) -> list[Due]:
        part: Due = {}
        for pod in pods:
            part.setdefault(self._state.index.classes[pod.spec], []).append(pod)
        return [part] if part else []
