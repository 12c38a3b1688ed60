"""Preempts for the pods that an ElasticQuota holds back: for quota, and not only for room."""

from msgspec.structs import replace

from models.disruption import Nomination
from models.quotas import ElasticQuota
from models.records import InstanceType, Pod, Waiting
from scheduler.controllers import Controller
from scheduler.controllers.gangs.members import gang_of, in_turn
from scheduler.controllers.gangs.order import fairly
from scheduler.disruption.preemption.gang_quota import reclaim_for
from scheduler.disruption.preemption.preempting import Choice, Preempter
from scheduler.disruption.preemption.quota_victims import QuotaVictims
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import never_preempts, priority
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.packing.refusals import why_not_alone
from scheduler.placement.quotas import Shares, turn
from scheduler.state.bridging import preemption
from scheduler.state.index import MARKET_KINDS
from scheduler.state.journal import Entry, Reader
from scheduler.state.quota_index import Alike, is_charged

_FAR_REACHING = {
    "ElasticQuota",
    "Node",
    "Bridge",
    "PriorityClass",
    "Pool",
    *(each.__name__ for each in MARKET_KINDS),
}


class Reclaiming(Controller):
    waits_for_the_others = True  # quota that is merely free is given out first

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)
        self._preempter: Preempter
        self._victims: QuotaVictims

    def step(self) -> None:
        state = self._state
        if not state.quotas.books or preemption(state) == "Never":
            return
        if not any(map(self._may_help, self._reader.unread())):
            return
        gangs = (each for each in in_turn(state.index.gangs.waiting, state) if each.is_held_by_quota)
        for gang in fairly(list(gangs), state):
            if self._has_victims(gang.pending[0]):
                reclaim_for(self._cycle, gang.name)
        self._preempter = Preempter(self._cycle)
        self._victims = QuotaVictims(self._cycle, self._preempter)
        groups = {
            (namespace, alike)
            for namespace, book in state.quotas.books.items()
            for alike in book.held
            if alike.quota.startswith(ElasticQuota.__name__)
            and self._has_victims(self._first(namespace, alike))
        }
        while groups := {each for each in groups if each[1] in state.quotas.books[each[0]].held}:
            group = min(groups, key=lambda each: turn(self._first(*each), state))
            if not self._reclaim(self._first(*group)):
                groups.remove(group)

    def _may_help(self, entry: Entry) -> bool:
        event, before = entry
        if event.kind != "Pod":
            return event.kind in _FAR_REACHING or event.kind == "Gang"
        has_left = (
            type(before) is Pod
            and before.node
            and not (type(event.record) is Pod and is_charged(event.record))
        )
        return bool(has_left or self._state.quotas.team(event.name.partition("/")[0]))

    def _first(self, namespace: str, alike: Alike) -> Pod:
        return self._state.all(Pod)[self._state.quotas.books[namespace].held[alike][0][1]]

    def _has_victims(self, pod: Pod) -> bool:
        """Quickly false for a team that has merely reached its quota."""
        state, spec = self._state, self._state.specs[pod.spec]
        own, kin = priority(spec, state), state.index.by_namespace.of(spec.namespace)
        return not never_preempts(spec, state) and (
            Shares(state).is_guaranteed(spec)
            or any(each.nodes and priority(each.spec, state) < own for each in kin)
        )

    def _reclaim(self, held: Pod) -> bool:
        """Evicts only if the pod then has room, or a node can be bought for it."""
        state, quota = self._state, held.held_by
        if gang_of(held, state):
            return False
        with state.trial() as trial:
            pod = replace(held, waiting=Waiting(f"{quota} allows it once its victims have left"))
            state.put("pod.retrying", pod, pod.request)
            found = self._preempter.choose([pod])
            choice = None if isinstance(found, str) else found[0]
            beside = self._victims.find([pod], choice.victims) if choice else None
            # Under LastResort no pod goes for its room alone, if a node can be bought.
            prefers_room = (
                beside is not None and choice and (not choice.victims or preemption(state) == "First")
            )
            alone = None if prefers_room or not self._can_buy(pod) else self._victims.find([pod], ())
            if (
                choice
                and beside is not None
                and (alone is None or len(choice.victims) + len(beside) <= len(alone))
            ):
                victims = (*choice.victims, *self._victims.withdraw(beside))
                self._preempter.carry_out([Choice(pod, choice.node, victims)], quota=quota)
            elif alone is not None:
                self._buy_for(pod, self._victims.withdraw(alone), quota)
            else:
                return False
            trial.keep()
        return True

    def _can_buy(self, pod: Pod) -> bool:
        state = self._state
        if not state.all(InstanceType):
            return False
        fitting, pod_class = Fitting(state, self._cycle.profile), state.index.classes[pod.spec]
        if fitting.limits and state.index.awaiting_packer:
            return False  # the pods before it may take what the limit leaves
        return why_not_alone(pod_class, fitting) is None

    def _buy_for(self, pod: Pod, victims: list[Pod], quota: str) -> None:
        cycle, state = self._cycle, self._state
        verdict = (
            Framework(PlacementContext(state), cycle.profile).filters(state.index.classes[pod.spec]).verdict()
        )
        for victim in victims:
            self._preempter.evict(victim, pod, quota)
        # It holds no room, and only remembers who has gone for this pod.
        past = state.all(Nomination).get(pod.name) or Nomination(
            pod.name, "", state.specs[pod.spec], pod.arrival
        )
        state.put(
            "nomination.lapsed", replace(past, evicted=(*past.evicted, *(each.name for each in victims)))
        )
        opened = state.counters.pack_opened or cycle.now
        state.counters = replace(state.counters, pack_opened=opened, pack_joined=cycle.now)
        state.put("pod.waiting", replace(pod, waiting=replace(verdict, packing=True)), pod.request)
