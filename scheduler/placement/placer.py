"""Places the pending pods that are due, and says why the rest wait."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

from msgspec.structs import replace

from models.records import InstanceType, Pod, Service, Waiting, Workload
from scheduler.framework.context import Scene
from scheduler.framework.cycle import Turn
from scheduler.framework.extenders.rounds import Hearing, concerned
from scheduler.framework.filter_runner import Sieve
from scheduler.framework.observer import Witness
from scheduler.framework.priority import priority
from scheduler.framework.ranking import Ranking
from scheduler.framework.runtime import Judge
from scheduler.placement import retries
from scheduler.placement.profiles import Profile
from scheduler.placement.queue import Line, serve
from scheduler.placement.relevance import narrowed
from scheduler.placement.requeue import Triggers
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
    def __init__(self, turn: Turn, profile: Profile, witness: Witness | None) -> None:
        self._turn = turn
        self._state = turn.state
        self._profile = profile
        self._witness = witness
        self._reader = Reader(turn.state.journal)
        self._some_rotate = any(each.rotates_ties for each in profile.family())

    def step(self) -> None:
        state = self._state
        entries = self._reader.unread()
        retried = retries.take_due(self._turn)
        if not state.index.pending or not ((triggers := self._triggers(entries)) or retried):
            return
        judge = Judge(Scene(state), self._profile)
        due, reopened = self._due(triggers, retried, judge)
        lines = self._line_up(self._schedulable(due), judge.scene)
        if len(lines) > _FEW_CLASSES:
            judge.batch_profile = narrowed(self._profile, judge.scene)
        stuck = serve(
            lines,
            partial(self._attempt_with_extenders, judge, reopened)
            if self._turn.calls.extenders
            else partial(self._attempt, judge),
            judge.counts_any,
            judge.depends_on_others,
        )
        for line in stuck:
            verdict = judge.sieve(line.pod).verdict()
            if self._witness is not None:
                self._witness.refused([pod for _, pod in line.turns], line.pod, judge)
            for _, pod in line.turns:
                self._wait(pod, self._with_purchase(verdict, pod, line.pod in reopened))

    def _triggers(self, entries: Sequence[Entry]) -> Triggers:
        triggers = Triggers(self._state, entries)
        # A default constraint takes its selector from the pod's services and controller.
        if any(each.spreads_by_default for each in self._profile.family()) and any(
            isinstance(event.record or before, Service | Workload) for event, before in entries
        ):
            triggers.everything = triggers.market = True
        return triggers

    def _due(
        self, triggers: Triggers, retried: set[str], judge: Judge
    ) -> tuple[dict[PodClass, list[Pod]], set[PodClass]]:
        """The pods to try, and the classes that the packer should be asked about again."""
        state, pods = self._state, self._state.all(Pod)
        pending, classes = state.index.pending, state.index.classes
        due: dict[PodClass, list[Pod]] = {}
        reopened = set()
        narrow = triggers.only_landings and not any(
            each.spreads_by_default for each in self._profile.family()
        )
        for pod_class in state.index.pending_on_others if narrow else pending:
            names = pending[pod_class]
            if len(names) <= len(triggers.untried) and names <= triggers.untried:
                continue
            if triggers.market or triggers.neighbours_moved(pod_class, judge):
                reopened.add(pod_class)
            elif not triggers.everything and not (
                triggers.freed_nodes
                and (triggers.freed_nodes > _MOST_FREED_NODES or triggers.made_room(pod_class))
            ):
                continue
            due[pod_class] = [pods[name] for name in names]
        whole = set(due)
        for name in triggers.untried | retried if retried else triggers.untried:
            pod = pods.get(name)
            if pod and name in pending.of(classes[pod.spec]) and classes[pod.spec] not in whole:
                due.setdefault(classes[pod.spec], []).append(pod)
        if reopened:
            state.counters = replace(state.counters, market_revision=self._turn.revision)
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
            if ours and self._witness is not None:
                self._witness.gated(pod)
        return due

    def _line_up(self, due: dict[PodClass, list[Pod]], scene: Scene) -> list[Line[Pod]]:
        scene.batch = {pod_class: len(pods) for pod_class, pods in due.items()}
        lines = []
        for pod_class, pods in due.items():
            turns = deque(sorted([(pod.arrival, pod) for pod in pods], key=itemgetter(0)))
            lines.append(Line(pod_class, priority(pod_class.spec, self._state), turns))
        if scene.nodes.size and any(each.order for each in self._profile.family()):
            keys = {
                line: (order(line.pod, scene), line.turns[0][0])
                for line in lines
                if (order := self._profile.of(line.pod).order)
            }
            # These pods trade places among themselves, so those of other profiles keep theirs.
            places = iter(sorted([place for line in keys for place, _ in line.turns]))
            for line in sorted(keys, key=keys.__getitem__):
                line.turns = deque((next(places), pod) for _, pod in line.turns)
        return lines

    def _attempt(self, judge: Judge, pod_class: PodClass, pod: Pod) -> bool:
        state = self._state
        # What is worked out for a class with one pod is not kept, so it pushes nothing out of the caches.
        alone = judge.scene.batch[pod_class] == 1
        profile = judge.batch_profile.of(pod_class)
        if alone:
            feasible, removed = Sieve(pod_class, judge.scene, profile.filters).feasible_once()
        else:
            feasible, removed = judge.sieve(pod_class).feasible()
        if sum(removed.values()) == len(feasible):
            return False
        if self._witness is not None:
            self._witness.judged(pod, pod_class, judge, None, 0)
        rotation = self._rotation(pod_class) if self._some_rotate else None
        ranking = Ranking(pod_class, judge.scene, profile) if alone else judge.ranking(pod_class)
        node, decision = ranking.pick(ranking.ranks(feasible, not removed), removed, rotation)
        state.put("pod.placed", replace(pod, node=node, decision=decision, waiting=None), pod.request)
        return True

    def _attempt_with_extenders(
        self, judge: Judge, reopened: set[PodClass], pod_class: PodClass, pod: Pod
    ) -> bool:
        """An extender's word is about one pod, so a pod that it stops waits alone and its line goes on."""
        if not concerned(self._turn.calls, pod_class):
            return self._attempt(judge, pod_class, pod)
        sieve = judge.sieve(pod_class)
        feasible, removed = sieve.feasible()
        if not feasible.any():
            return False
        hearing = Hearing(self._turn.calls, pod_class, pod, judge.scene, feasible)
        points = hearing.points()
        if self._witness is not None:
            self._witness.judged(pod, pod_class, judge, hearing, points)
        if hearing.feasible.any():
            ranking = judge.ranking(pod_class)
            ranks = ranking.ranks(hearing.feasible) + points
            node, decision = ranking.pick(ranks, removed | hearing.removed, self._rotation(pod_class))
            self._state.put(
                "pod.placed", replace(pod, node=node, decision=decision, waiting=None), pod.request
            )
            return True
        if hearing.error:
            waiting = Waiting(hearing.error)
        else:
            waiting = self._with_purchase(sieve.verdict(hearing.rejections), pod, pod_class in reopened)
        self._wait(pod, replace(waiting, retry=True))
        self._turn.wants_retry = True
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
            now = self._turn.now
            state.counters = replace(
                state.counters, pack_opened=state.counters.pack_opened or now, pack_joined=now
            )
        return replace(verdict, packing=True)

    def _wait(self, pod: Pod, waiting: Waiting | None) -> None:
        self._state.put(
            "pod.waiting" if waiting else "pod.updated", replace(pod, waiting=waiting), pod.request
        )
