"""Holds back the new pods that a ResourceQuota refuses, and lets pods go when their quota has room.

A pod that is held back is parked: no placement, purchase or second look sees it. An ElasticQuota is asked
at the pod's turn, in `turns`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from itertools import chain, islice
from operator import attrgetter

from msgspec.structs import replace

from models.disruption import Eviction, Nomination
from models.gangs import GangReservation
from models.quotas import ElasticQuota, Quota, QuotaStatus, ResourceQuota
from models.records import Pod, PriorityClass, Record, Waiting
from scheduler.controllers import Controller
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.placement.quotas import Allowance, Shares, in_turns
from scheduler.state import ClusterState
from scheduler.state.journal import Entry, Reader
from scheduler.state.quota_index import Alike, is_charged

_arrival = attrgetter("arrival")
_Verdicts = list[tuple[Pod, Waiting | None]]


def tell(cycle: Cycle, pod: Pod, refusal: Waiting | None) -> None:
    """Hold a pod back, or with None let it go."""
    cycle.state.put("pod.waiting" if refusal else "pod.retrying", replace(pod, waiting=refusal), pod.request)
    if refusal and cycle.observer is not None:
        cycle.observer.gated(pod)


def withdraw_excess(cycle: Cycle) -> None:
    """Hold back the promised pods whose quota has since been lowered, or used by others. Newest first."""
    state, shares = cycle.state, Shares(cycle.state)
    all_over = any(shares.unused(name) < 0 for name in state.quotas.charged if name != "pods")
    for _, book in sorted(state.quotas.books.items()):
        if not ((book.for_packer or book.nominated) and (team := book.team)):
            continue
        caps = ((team.cap(name), used) for name, used in book.charged.items())
        if not all_over and all(cap is None or used <= cap for cap, used in caps):
            continue
        # A gang asks its quota itself, whenever it is about to get nodes.
        alone = book.for_packer.difference(*state.index.gangs.waiting.values())
        promised = map(state.all(Pod).get, alone | book.nominated)
        pods = sorted(
            (pod for pod in promised if pod and pod.waiting and not pod.held_by), key=_arrival, reverse=True
        )
        for pod in sorted(pods, key=lambda pod: priority(state.specs[pod.spec], state)):
            shares.reserve(spec := state.specs[pod.spec], -1)
            refusal = shares.refusal(spec, yields=False)
            shares.reserve(spec)
            if refusal:
                tell(cycle, pod, refusal)


@dataclass
class _News:
    """What a run of the journal means to the quotas. The sets are of namespaces."""

    new: defaultdict[str, dict[str, Pod]] = field(default_factory=lambda: defaultdict(dict))
    real: list[Pod] = field(default_factory=list)  # refused here, and yet an API server has created them
    eased: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)  # their quotas
    is_any: bool = False


class Quotas(Controller):
    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)
        self._let_go: dict[Alike, int] = {}

    def step(self) -> None:
        state, books = self._state, self._state.quotas.books
        if not (books or state.all(QuotaStatus)):
            return
        news = self._read(self._reader.unread())
        for namespace in sorted(news.changed - books.keys()):
            held = (pod for pod in state.quotas.pods_in(namespace) if pod.held_by)
            self._tell((pod, None) for pod in sorted(held, key=_arrival))
        self._tell((pod, None) for pod in news.real if state.all(Pod).get(pod.name) is pod)
        for namespace in sorted((news.eased | news.new.keys()) & books.keys()):
            self._tell(self._admit(namespace, news))
        if news.is_any or news.changed:
            withdraw_excess(self._cycle)
        if news.changed or any(map(state.quotas.team, news.eased)):
            self._tell(self._lend(news))

    def _tell(self, verdicts: Iterable[tuple[Pod, Waiting | None]]) -> None:
        for pod, refusal in list(verdicts):
            tell(self._cycle, pod, refusal)

    def _read(self, entries: list[Entry]) -> _News:
        state, books, news = self._state, self._state.quotas.books, _News()
        for event, before in entries:
            record, namespace = event.record or before, event.name.partition("/")[0]
            if isinstance(record, Quota):
                news.changed.add(namespace)
            elif type(before) is GangReservation:
                news.eased.add(namespace)
            elif type(record) is PriorityClass:
                news.changed.update(books)
            elif namespace in books and isinstance(record, Pod | Eviction | Nomination):
                news.is_any = True
                if before is not None and _may_ease(before, event.record):
                    news.eased.add(namespace)
                if type(pod := event.record) is not Pod:
                    continue
                if pod.uid or pod.bound or pod.admitted:
                    news.real += [pod] if pod.is_refused_by_quota else []
                elif books[namespace].resource and _is_created(before, pod, state):
                    now = state.all(Pod).get(pod.name)
                    if now and not (now.node or now.waiting or now.uid or now.phase or now.admitted):
                        news.new[namespace][pod.name] = now
        news.eased |= news.changed
        return news

    def _held(self, namespace: str, kind: type[Quota]) -> list[tuple[Alike, Pod]]:
        """With the first pod of each."""
        pods, held = self._state.all(Pod), self._state.quotas.books[namespace].held
        firsts = [
            (each, pods[own[0][1]]) for each, own in held.items() if each.quota.startswith(kind.__name__)
        ]
        return sorted(firsts, key=lambda pair: pair[1].arrival)

    def _members(self, alike: Alike, first: Pod) -> Iterator[Pod]:
        own = self._state.quotas.books[first.name.partition("/")[0]].held[alike]
        return (self._state.all(Pod)[name] for _, name in own)

    def _while_allowed(self, alike: Alike, first: Pod, judge: Allowance | Shares) -> Iterator[Pod]:
        spec = self._state.specs[first.spec]
        for pod in self._members(alike, first):
            if judge.refusal(spec):
                return
            yield pod

    def _retold(
        self, groups: list[tuple[Alike, Pod]], judge: Allowance | Shares, gone: _Verdicts, news: _News
    ) -> _Verdicts:
        """The pods that stay held back hear again only if the quota has changed, or is now another."""
        verdicts: _Verdicts = []
        done = {pod.name for pod, _ in gone}
        for alike, first in groups:
            refusal = judge.refusal(spec := self._state.specs[first.spec])
            if (
                refusal
                and refusal != first.waiting
                and (refusal.quota != alike.quota or spec.namespace in news.changed)
            ):
                verdicts += [(pod, refusal) for pod in self._members(alike, first) if pod.name not in done]
        return verdicts

    def _admit(self, namespace: str, news: _News) -> _Verdicts:
        """Oldest first, as the API server knows no priority. But a moved pod's successor gets its quota."""
        state, allowance = self._state, Allowance(self._state, namespace)
        new = sorted(
            (pod for pod in news.new[namespace].values() if not state.specs[pod.spec].forbidden), key=_arrival
        )
        for pod in new:
            allowance.reserve(state.specs[pod.spec], -1)
        groups = self._held(namespace, ResourceQuota) if namespace in news.eased else []
        held = merge(*(self._while_allowed(*each, allowance) for each in groups), key=_arrival)
        judged: dict[str, tuple[Pod, Waiting | None]] = {}
        for pod in chain(self._successors(namespace, news), held, new):
            if pod.name not in judged:
                judged[pod.name] = pod, (refusal := allowance.refusal(spec := state.specs[pod.spec]))
                if refusal is None:
                    allowance.reserve(spec)
        verdicts = [(pod, refusal) for pod, refusal in judged.values() if bool(refusal) != bool(pod.waiting)]
        return verdicts + self._retold(groups, allowance, verdicts, news)

    def _successors(self, namespace: str, news: _News) -> Iterator[Pod]:
        state, index = self._state, self._state.index
        for controller in sorted(each for each in index.moves.awaited if each[0] == namespace):
            classes = (each for each in index.by_controller.of(controller) if not each.is_held_back)
            kin = (state.all(Pod)[name] for each in classes for name in each.pods)
            unborn = [pod for pod in kin if pod.is_refused_by_quota or pod.name in news.new[namespace]]
            yield from sorted(unborn, key=_arrival)[: len(index.moves.awaited[controller])]

    def _lend(self, news: _News) -> _Verdicts:
        """Let go as many pods as the ElasticQuotas have room for, in the order in which they are placed."""
        state, shares = self._state, Shares(self._state)
        groups = [
            group
            for name, book in state.quotas.books.items()
            if book.held
            for group in self._held(name, ElasticQuota)
        ]
        groups.sort(key=lambda pair: pair[1].arrival)
        roomy = [(alike, first) for alike, first in groups if not shares.refusal(state.specs[first.spec])]
        levels: defaultdict[int, defaultdict[str, list[Iterator[Pod]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for alike, first in roomy:
            spec = state.specs[first.spec]
            levels[priority(spec, state)][spec.namespace].append(self._while_allowed(alike, first, shares))
        going: dict[str, Pod] = {}
        for _, teams in sorted(levels.items(), reverse=True):
            for pod in in_turns(
                shares.share, {name: merge(*own, key=_arrival) for name, own in teams.items()}
            ):
                if not shares.refusal(spec := state.specs[pod.spec]):
                    shares.reserve(spec)
                    going[pod.name] = pod
        for alike, first in roomy:
            if first.name in going:
                # If those let go earlier in this batch left the room, no node takes them. So try ever more.
                more = self._let_go.get(alike, 0)
                going |= {pod.name: pod for pod in islice(self._members(alike, first), more)}
                self._let_go[alike] = 2 * more + 1
        verdicts: _Verdicts = [(pod, None) for pod in going.values()]
        return verdicts + self._retold(groups, shares, verdicts, news)


def _may_ease(before: Record, after: Record | None) -> bool:
    if type(before) is not Pod or type(after) is not Pod:
        return True
    if after.phase != before.phase or after.spec != before.spec or bool(before.held_by) > bool(after.held_by):
        return True
    # A pod that was let go and found no node leaves its quota to the next.
    return not is_charged(after) and (is_charged(before) or not after.held_by)


def _is_created(before: Record | None, pod: Pod, state: ClusterState) -> bool:
    return (
        type(before) is not Pod or before.arrival != pod.arrival or bool(state.specs[before.spec].forbidden)
    )
