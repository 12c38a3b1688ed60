"""Places the pending pods that are due, and says why the rest wait."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

from msgspec.structs import replace

from models.records import InstanceType, Pod, Service, Waiting, Workload
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.extenders.rounds import ExtenderRound, concerned
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.observer import Observer
from scheduler.framework.priority import priority
from scheduler.framework.ranking import Ranking
from scheduler.framework.runtime import Framework
from scheduler.placement import retries
from scheduler.placement.profiles import Profile
from scheduler.placement.queue import Line, serve
from scheduler.placement.relevance import narrowed
from scheduler.placement.requeue import Requeue
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.journal import Entry, Reader

GATED = Waiting("Scheduling is blocked due to non-empty scheduling gates")
# Past this many freed nodes, running the filters is quicker than looking at each node.
_MOST_FREED_NODES = 16
# Up to this many classes, asking every rule is quicker than finding which of them matter.
_FEW_CLASSES = 8


def _is_for_us(pod: PodClass, state: ClusterState) -> bool:
    names = state.settings.scheduler_names
    return not pod.spec.terminating and (not names or pod.spec.scheduler_name in names)


def is_ours(pod: Pod, state: ClusterState) -> bool:
    """Whether it is for us to decide. One made for a pool or sandbox is, whatever its template says."""
    pod_class = state.index.classes[pod.spec]
    is_warm = pod.maker is not None and pod.maker.startswith(("Pool/", "BatchSandbox/"))
    return _is_for_us(pod_class, state) or (is_warm and not pod_class.spec.terminating)


class Placer:
    def __init__(self, cycle: Cycle, profile: Profile, observer: Observer | None) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._profile = profile
        self._observer = observer
        self._reader = Reader(cycle.state.journal)
        self._some_rotate = any(each.rotates_ties for each in profile.family())

    def step(self) -> None:
        state = self._state
        entries = self._reader.unread()
        retried = retries.take_due(self._cycle)
        if not state.index.pending or not ((requeue := self._requeue(entries)) or retried):
            return
        framework = Framework(PlacementContext(state), self._profile)
        due, reopened = self._due(requeue, retried, framework)
        lines = self._line_up(self._schedulable(due), framework.context)
        if len(lines) > _FEW_CLASSES:
            framework.batch_profile = narrowed(self._profile, framework.context)
        stuck = serve(
            lines,
            partial(self._attempt_with_extenders, framework, reopened)
            if self._cycle.calls.extenders
            else partial(self._attempt, framework),
            framework.counts_any,
            framework.depends_on_others,
        )
        for line in stuck:
            verdict = framework.filters(line.pod).verdict()
            if self._observer is not None:
                self._observer.refused([pod for _, pod in line.entries], line.pod, framework)
            for _, pod in line.entries:
                self._wait(pod, self._with_purchase(verdict, pod, line.pod in reopened))

    def _requeue(self, entries: Sequence[Entry]) -> Requeue:
        requeue = Requeue(self._state, entries)
        # A default constraint takes its selector from the pod's services and controller.
        if any(each.spreads_by_default for each in self._profile.family()) and any(
            isinstance(event.record or before, Service | Workload) for event, before in entries
        ):
            requeue.everything = requeue.market = True
        return requeue

    def _due(
        self, requeue: Requeue, retried: set[str], framework: Framework
    ) -> tuple[dict[PodClass, list[Pod]], set[PodClass]]:
        """The pods to try, and the classes that the packer should be asked about again."""
        state, pods = self._state, self._state.all(Pod)
        pending, classes = state.index.pending, state.index.classes
        due: dict[PodClass, list[Pod]] = {}
        reopened = set()
        narrow = requeue.only_landings and not any(each.spreads_by_default for each in self._profile.family())
        for pod_class in state.index.pending_on_others if narrow else pending:
            names = pending[pod_class]
            if len(names) <= len(requeue.untried) and names <= requeue.untried:
                continue
            if requeue.market or requeue.neighbours_moved(pod_class, framework):
                reopened.add(pod_class)
            elif not requeue.everything and not (
                requeue.freed_nodes
                and (requeue.freed_nodes > _MOST_FREED_NODES or requeue.made_room(pod_class))
            ):
                continue
            due[pod_class] = [pods[name] for name in names]
        whole = set(due)
        for name in requeue.untried | retried if retried else requeue.untried:
            pod = pods.get(name)
            if pod and name in pending.of(classes[pod.spec]) and classes[pod.spec] not in whole:
                due.setdefault(classes[pod.spec], []).append(pod)
        if reopened:
            state.counters = replace(state.counters, market_revision=self._cycle.revision)
        return due, reopened

    def _schedulable(self, due: dict[PodClass, list[Pod]]) -> dict[PodClass, list[Pod]]:
        """Set aside the pods that get no attempt."""
        held = [each for each in due if each.spec.gates or not _is_for_us(each, self._state)]
        for pod in sorted((pod for each in held for pod in due.pop(each)), key=lambda pod: pod.arrival):
            ours, pod_class = is_ours(pod, self._state), self._state.index.classes[pod.spec]
            if ours and not pod_class.spec.gates:
                due.setdefault(pod_class, []).append(pod)
                continue
            self._wait(pod, GATED if ours else None)
            if ours and self._observer is not None:
                self._observer.gated(pod)
        return due

    def _line_up(self, due: dict[PodClass, list[Pod]], context: PlacementContext) -> list[Line[Pod]]:
        context.batch = {pod_class: len(pods) for pod_class, pods in due.items()}
        lines = []
        for pod_class, pods in due.items():
            entries = deque(sorted([(pod.arrival, pod) for pod in pods], key=itemgetter(0)))
            lines.append(Line(pod_class, priority(pod_class.spec, self._state), entries))
        if context.nodes.size and any(each.order for each in self._profile.family()):
            keys = {
                line: (order(line.pod, context), line.entries[0][0])
                for line in lines
                if (order := self._profile.of(line.pod).order)
            }
            # These pods trade places among themselves, so those of other profiles keep theirs.
            places = iter(sorted([place for line in keys for place, _ in line.entries]))
            for line in sorted(keys, key=keys.__getitem__):
                line.entries = deque((next(places), pod) for _, pod in line.entries)
        return lines

    def _attempt(self, framework: Framework, pod_class: PodClass, pod: Pod) -> bool:
        state = self._state
        # What is worked out for a class with one pod is not kept, so it pushes nothing out of the caches.
        alone = framework.context.batch[pod_class] == 1
        profile = framework.batch_profile.of(pod_class)
        if alone:
            feasible, removed = FilterRunner(pod_class, framework.context, profile.filters).feasible_once()
        else:
            feasible, removed = framework.filters(pod_class).feasible()
        if sum(removed.values()) == len(feasible):
            return False
        if self._observer is not None:
            self._observer.judged(pod, pod_class, framework, None, 0)
        rotation = self._rotation(pod_class) if self._some_rotate else None
        ranking = Ranking(pod_class, framework.context, profile) if alone else framework.ranking(pod_class)
        node, decision = ranking.pick(ranking.ranks(feasible, not removed), removed, rotation)
        state.put("pod.placed", replace(pod, node=node, decision=decision, waiting=None), pod.request)
        return True

    def _attempt_with_extenders(
        self, framework: Framework, reopened: set[PodClass], pod_class: PodClass, pod: Pod
    ) -> bool:
        """An extender's word is about one pod, so a pod that it stops waits alone and its line goes on."""
        if not concerned(self._cycle.calls, pod_class):
            return self._attempt(framework, pod_class, pod)
        filters = framework.filters(pod_class)
        feasible, removed = filters.feasible()
        if not feasible.any():
            return False
        extender_round = ExtenderRound(self._cycle.calls, pod_class, pod, framework.context, feasible)
        points = extender_round.points()
        if self._observer is not None:
            self._observer.judged(pod, pod_class, framework, extender_round, points)
        if extender_round.feasible.any():
            ranking = framework.ranking(pod_class)
            ranks = ranking.ranks(extender_round.feasible) + points
            node, decision = ranking.pick(ranks, removed | extender_round.removed, self._rotation(pod_class))
            self._state.put(
                "pod.placed", replace(pod, node=node, decision=decision, waiting=None), pod.request
            )
            return True
        if extender_round.error:
            waiting = Waiting(extender_round.error)
        else:
            waiting = self._with_purchase(
                filters.verdict(extender_round.rejections), pod, pod_class in reopened
            )
        self._wait(pod, replace(waiting, retry=True))
        self._cycle.wants_retry = True
        return True

    def _rotation(self, pod_class: PodClass) -> int | None:
        if not self._profile.of(pod_class).rotates_ties:
            return None
        counters = self._state.counters
        self._state.counters = replace(counters, rotation=counters.rotation + 1)
        return counters.rotation

    def _with_purchase(self, verdict: Waiting, pod: Pod, reopened: bool) -> Waiting:
        """Add where the pod stands with the packer."""
        state, before = self._state, pod.waiting
        if not state.all(InstanceType):
            return verdict
        if before and before.refusal and not reopened:
            return replace(verdict, refusal=before.refusal)
        if not (before and before.packing):
            now = self._cycle.now
            state.counters = replace(
                state.counters, pack_opened=state.counters.pack_opened or now, pack_joined=now
            )
        return replace(verdict, packing=True)

    def _wait(self, pod: Pod, waiting: Waiting | None) -> None:
        self._state.put(
            "pod.waiting" if waiting else "pod.updated", replace(pod, waiting=waiting), pod.request
        )
