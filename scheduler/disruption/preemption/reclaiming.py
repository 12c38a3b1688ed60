"""Preempts for the pods that an ElasticQuota holds back: for quota, and not only for room."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from models.disruption import Nomination
from models.quotas import ElasticQuota
from models.records import InstanceType, Pod, Waiting
from scheduler.controllers import Controller
from scheduler.controllers.gangs.members import gang_of
from scheduler.disruption.preemption.candidates import Appraiser
from scheduler.disruption.preemption.policy import Unit, is_leaving, is_protected
from scheduler.disruption.preemption.preempting import Choice, Preempter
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

    def step(self) -> None:
        state = self._state
        if not state.quotas.books or preemption(state) == "Never":
            return
        if not any(map(self._may_help, self._reader.unread())):
            return
        self._preempter = Preempter(self._cycle)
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
            return event.kind in _FAR_REACHING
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
            beside = self._quota_victims(pod, choice.victims) if choice else None
            # Under LastResort no pod goes for its room alone, if a node can be bought.
            prefers_room = (
                beside is not None and choice and (not choice.victims or preemption(state) == "First")
            )
            alone = None if prefers_room or not self._can_buy(pod) else self._quota_victims(pod, ())
            if (
                choice
                and beside is not None
                and (alone is None or len(choice.victims) + len(beside) <= len(alone))
            ):
                victims = (*choice.victims, *self._withdraw(beside))
                self._preempter.carry_out([Choice(pod, choice.node, victims)], quota=quota)
            elif alone is not None:
                self._buy_for(pod, self._withdraw(alone), quota)
            else:
                return False
            trial.keep()
        return True

    def _quota_victims(self, pod: Pod, going: Sequence[Pod]) -> list[Pod] | None:
        """The others, on any node, that must go before the quota allows the pod. None if none would do."""
        state, shares, spec = self._state, Shares(self._state), self._state.specs[pod.spec]

        def count(pods: Sequence[Pod], sign: int) -> None:
            for each in pods:
                shares.reserve(state.specs[each.spec], sign)

        count([each for each in going if not is_leaving(each, state)], -1)
        if not shares.refusal(spec):
            return []
        charged = [
            each
            for namespace, book in state.quotas.books.items()
            if book.team and (namespace == spec.namespace or book.is_borrowing)
            for each in state.quotas.pods_in(namespace)
            if is_charged(each)
        ]
        count(ending := [each for each in charged if is_leaving(each, state)], -1)
        if not shares.refusal(spec):
            return None  # it need only wait
        count(ending, 1)
        taken: list[Unit] = []
        for unit in self._units(pod, charged, going, shares):
            count(unit, -1)
            taken.append(unit)
            if not shares.refusal(spec):
                break
        else:
            return None
        victims: list[Pod] = []
        for unit in reversed(taken):
            count(unit, 1)
            if shares.refusal(spec):
                count(unit, -1)
                victims += unit
        policy, running = self._preempter.policy, [*going, *(each for each in victims if each.node)]
        whole = list(policy.completed(running))
        if len(whole) > len(running) and policy.rule.victims(state.index.classes[pod.spec], whole) != whole:
            return None
        return victims + whole[len(running) :]

    def _units(self, pod: Pod, charged: list[Pod], going: Sequence[Pod], shares: Shares) -> Iterator[Unit]:
        """The cheapest first: those that have not run, then borrowers, and last what breaks a budget."""
        state, appraiser, policy = self._state, Appraiser(self._cycle), self._preempter.policy
        pod_class, past = state.index.classes[pod.spec], state.all(Nomination).get(pod.name)
        namespace, spared = (
            pod_class.spec.namespace,
            {*(past.evicted if past else ()), *(each.name for each in going)},
        )
        scarce = shares.lacking(pod_class.spec)

        def may_go(each: Pod) -> bool:
            is_barred = past is not None and each.node in past.barred
            return not (
                each.name in spared or is_barred or is_leaving(each, state) or is_protected(each, state)
            )

        useful = [
            each for each in charged if not scarce.isdisjoint((*state.specs[each.spec].requests, "pods"))
        ]
        useful.sort(key=appraiser.importance)
        for each in reversed(useful) if shares.is_guaranteed(pod_class.spec) else ():
            own = state.specs[each.spec]
            if (
                each.node is None
                and own.namespace != namespace
                and shares.is_above_min(own.namespace, scarce)
            ):
                yield (each,)
        running = [each for each in useful if each.node and may_go(each)]
        # Those that go anyway come last, so that the rule counts them first against what a team borrows.
        allowed = [
            each for each in policy.rule.victims(pod_class, [*running, *going]) if each.name not in spared
        ]
        units = [unit for unit in policy.units(allowed) if all(map(may_go, unit))][::-1]
        violating = appraiser.violating(
            [each for unit in units for each in unit if not appraiser.is_free(each)]
        )
        yield from sorted(
            units,
            key=lambda unit: (
                any(each.name in violating for each in unit),
                not all(map(appraiser.is_free, unit)),
                state.specs[unit[0].spec].namespace == namespace,
            ),
        )

    def _withdraw(self, victims: list[Pod]) -> list[Pod]:
        """Those that only await the packer are judged afresh. Gives the rest."""
        for pod in victims:
            if pod.node is None:
                self._state.put("pod.retrying", replace(pod, waiting=None), pod.request)
        return [pod for pod in victims if pod.node]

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
