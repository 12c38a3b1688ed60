"""Finds the pods, on any node, that must go before an ElasticQuota allows some others."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from models.disruption import Nomination
from models.records import Pod
from models.specs import PodSpec
from scheduler.disruption.preemption.candidates import Appraiser
from scheduler.disruption.preemption.policy import Unit, is_leaving, is_protected
from scheduler.disruption.preemption.preempting import Preempter
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.placement.quotas import Shares
from scheduler.state.quota_index import is_charged


class QuotaVictims:
    def __init__(self, cycle: Cycle, preempter: Preempter) -> None:
        self._cycle, self._state, self._preempter = cycle, cycle.state, preempter

    def find(
        self, pods: Sequence[Pod], going: Sequence[Pod], shares: Shares | None = None
    ) -> list[Pod] | None:
        """Besides those `going` anyway. None if none would do. The pods are all of one team."""
        state, shares = self._state, shares or Shares(self._state)
        specs = [state.specs[each.spec] for each in pods]
        pod = min(pods, key=lambda each: priority(state.specs[each.spec], state))
        recalls = len(pods) == 1 or shares.allows(specs, within_min=True)

        def count(pods: Sequence[Pod], sign: int) -> None:
            for each in pods:
                shares.reserve(state.specs[each.spec], sign)

        count([each for each in going if not is_leaving(each, state)], -1)
        if shares.allows(specs):
            return []
        charged = [
            each
            for namespace, book in state.quotas.books.items()
            if book.team and (namespace == specs[0].namespace or (recalls and book.is_borrowing))
            for each in state.quotas.pods_in(namespace)
            if is_charged(each)
        ]
        count(ending := [each for each in charged if is_leaving(each, state)], -1)
        if shares.allows(specs):
            return None  # it need only wait
        count(ending, 1)
        taken: list[Unit] = []
        for unit in self._units(pod, specs, charged, going, shares):
            count(unit, -1)
            taken.append(unit)
            if shares.allows(specs):
                break
        else:
            return None
        victims: list[Pod] = []
        for unit in reversed(taken):
            count(unit, 1)
            if not shares.allows(specs):
                count(unit, -1)
                victims += unit
        policy, running = self._preempter.policy, [*going, *(each for each in victims if each.node)]
        whole = list(policy.completed(running))
        if len(whole) > len(running) and policy.rule.victims(state.index.classes[pod.spec], whole) != whole:
            return None
        return victims + whole[len(running) :]

    def _units(
        self, pod: Pod, specs: list[PodSpec], charged: list[Pod], going: Sequence[Pod], shares: Shares
    ) -> Iterator[Unit]:
        """The cheapest first: those that have not run, then borrowers, and last what breaks a budget."""
        state, appraiser, policy = self._state, Appraiser(self._cycle), self._preempter.policy
        pod_class, past = state.index.classes[pod.spec], state.all(Nomination).get(pod.name)
        namespace, spared = (
            pod_class.spec.namespace,
            {*(past.evicted if past else ()), *(each.name for each in going)},
        )
        scarce = shares.lacking(specs)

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

    def withdraw(self, victims: list[Pod]) -> list[Pod]:
        """Those that only await the packer are judged afresh. Gives the rest."""
        for pod in victims:
            if pod.node is None:
                self._state.put("pod.retrying", replace(pod, waiting=None), pod.request)
        return [pod for pod in victims if pod.node]
