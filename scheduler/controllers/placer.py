"""Places the pending pods that are due, and says why the rest wait."""

from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace

from models.disruption import Eviction, Nomination
from models.records import InstanceType, Pod, Waiting
from scheduler.controllers import Controller, retries
from scheduler.controllers.lookahead import KEPT, contenders, plan_domains
from scheduler.controllers.quotas.turns import Attempt, Turns
from scheduler.controllers.second_look import SecondLook
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.extenders.rounds import ExtenderRound, concerned
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.priority import priority
from scheduler.framework.ranking import Ranking
from scheduler.framework.runs import can_run, place_run
from scheduler.framework.runtime import Framework
from scheduler.placement.backlog import Backlog
from scheduler.placement.queue import Line, serve
from scheduler.placement.quotas import FORBIDDEN
from scheduler.placement.relevance import narrowed
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.journal import Entry, Reader

GATED = Waiting("Scheduling is blocked due to non-empty scheduling gates")
# A run may end early, and then the pods that were listed for it are listed again.
_LONGEST_RUN = 8192
# Up to this many classes, asking every rule is quicker than finding which of them matter.
_FEW_CLASSES = 8

Due = dict[PodClass, list[Pod]]


def _is_for_us(pod: PodClass, state: ClusterState) -> bool:
    names = state.settings.scheduler_names
    return not pod.spec.terminating and (not names or pod.spec.scheduler_name in names)


def had_no_attempt(waiting: Waiting | None) -> bool:
    return waiting is not None and (
        waiting == GATED or bool(waiting.quota) or waiting.verdict.startswith(FORBIDDEN)
    )


def is_ours(pod: Pod, state: ClusterState) -> bool:
    """Whether it is for us to decide. One made for a pool or sandbox is, whatever its template says."""
    pod_class = state.index.classes[pod.spec]
    is_warm = pod.maker is not None and pod.maker.startswith(("Pool/", "BatchSandbox/"))
    return _is_for_us(pod_class, state) or (is_warm and not pod_class.spec.terminating)


def _untried(entries: list[Entry]) -> set[str]:
    records = (event.record for event, _ in entries)
    pending = (pod for pod in records if type(pod) is Pod and pod.node is None)
    # A pod that was kept off a node so that one would be bought for it may have that node after all.
    return {
        pod.name for pod in pending if not (told := pod.waiting) or (told.refusal and KEPT in told.reasons)
    }


def _same_answer(one: Waiting, other: Waiting) -> bool:
    """The numbers of nodes may differ. To write them again would cost each change the whole backlog."""
    if one.preemption:
        other = replace(other, preemption=one.preemption)
    if not one.reasons or one.reasons.keys() != other.reasons.keys():
        return one == other
    return replace(one, verdict=other.verdict, reasons=other.reasons) == other


class Placer(Controller):
    def __init__(self, cycle: Cycle, in_turn: Callable[[Due], Iterator[Due]]) -> None:
        """`in_turn` takes the gangs' members out of the pods that are due, and gives the rest in parts."""
        super().__init__(cycle)
        self._in_turn = in_turn
        self._profile = cycle.profile
        self._observer = cycle.observer
        self._reader = Reader(cycle.state.journal)
        self._some_rotate = any(each.rotates_ties for each in self._profile.family())
        self._second_look: SecondLook
        self._one_by_one: set[PodClass] = set()

    def wake_at(self) -> datetime | None:
        return self._state.counters.retry_at

    def step(self) -> None:
        index, entries = self._state.index, self._reader.unread()
        retried = retries.take_due(self._cycle)
        if index.pending and (entries or retried):
            self._place(entries, retried)
        if index.waits and not index.awaiting_packer:
            # The batch that makes a backlog pays for filing it, and not the next small request.
            Backlog.of(self._state, self._profile)

    def _place(self, entries: list[Entry], retried: set[str]) -> None:
        state = self._state
        framework = Framework(PlacementContext(state), self._profile)
        self._second_look = SecondLook(self._cycle, entries, framework)
        whole = self._schedulable(self._due(retried | _untried(entries)))
        for due in self._in_turn(whole):
            if due is not whole:
                framework = Framework(PlacementContext(state), self._profile)
            if pods := contenders(state, due):
                due = self._place_by_plan(due, pods)
                framework = Framework(PlacementContext(state), self._profile)
            self._tell(self._serve(due, framework), framework)

    def _place_by_plan(self, due: dict[PodClass, list[Pod]], pods: list[Pod]) -> dict[PodClass, list[Pod]]:
        """Rehearse the round, and steer the pods if it strands one. Gives those that are still due."""
        state, observer = self._state, self._observer
        with state.trial():
            self._observer, framework = None, Framework(PlacementContext(state), self._profile)
            lines = self._line_up(due, framework.context)
            serve(lines, partial(self._attempt, framework), framework.counted_by, framework.depends_on_others)
            landed = {pod.name: node for pod in pods if (node := state.all(Pod)[pod.name].node)}
        self._observer = observer
        if (plan := plan_domains(state, self._profile, pods, landed)) is None:
            return due
        framework = Framework(PlacementContext(state), plan.added_to(self._profile))
        for_packer, rest = [], {}
        for line in self._serve(due, framework):
            left = [pod for _, pod in line.entries]
            if state.all(InstanceType) and not any(pod.waiting and pod.waiting.refusal for pod in left):
                for_packer.append(line)
            else:
                rest[line.pod] = left
        self._tell(for_packer, framework)
        return rest

    def _serve(self, due: dict[PodClass, list[Pod]], framework: Framework) -> list[Line[Pod]]:
        lines = self._line_up(due, framework.context)
        if len(lines) > _FEW_CLASSES:
            framework.batch_profile = narrowed(framework.profile, framework.context)
        has_extenders = bool(self._cycle.calls.extenders)
        attempt: Attempt = partial(
            self._attempt_with_extenders if has_extenders else self._attempt, framework
        )
        # An observer is shown each pod's verdicts, and an extender is asked about each.
        run = None if self._observer or has_extenders else partial(self._attempt_run, framework)
        if not self._state.quotas.books:
            return serve(lines, attempt, framework.counted_by, framework.depends_on_others, run)
        turns = Turns(self._cycle, lines, self._goes_to_packer)
        attempt, run = partial(turns.attempt, attempt), run and partial(turns.attempt_run, run)
        return serve(lines, attempt, framework.counted_by, framework.depends_on_others, run) + turns.stuck

    def _goes_to_packer(self, pod_class: PodClass, pod: Pod) -> bool:
        return self._with_purchase(Waiting(""), pod, pod_class).packing

    def _tell(self, stuck: list[Line[Pod]], framework: Framework) -> None:
        for line in stuck:
            verdict = framework.filters(line.pod).verdict()
            if KEPT in verdict.reasons:  # the other pod may go, which no refusal's hints would show
                verdict, self._cycle.wants_retry = replace(verdict, retry=True), True
            if self._observer is not None:
                self._observer.refused([pod for _, pod in line.entries], line.pod, framework)
            for _, pod in line.entries:
                self._wait(pod, self._with_purchase(verdict, pod, line.pod))

    def _due(self, names: set[str]) -> dict[PodClass, list[Pod]]:
        """Those of these pods that are pending, and the waiting ones that a change may have helped."""
        pods, index = self._state.all(Pod), self._state.index
        whole = self._second_look.classes
        due = {pod_class: [pods[name] for name in index.pending[pod_class]] for pod_class in whole}
        for pod in filter(None, map(pods.get, names)):
            if (pod_class := index.classes[pod.spec]) not in whole and pod.name in index.pending.of(
                pod_class
            ):
                due.setdefault(pod_class, []).append(pod)
        return due

    def _schedulable(self, due: dict[PodClass, list[Pod]]) -> dict[PodClass, list[Pod]]:
        """Set aside the pods that get no attempt."""
        held = [each for each in due if each.is_held_back or not _is_for_us(each, self._state)]
        for pod in sorted((pod for each in held for pod in due.pop(each)), key=lambda pod: pod.arrival):
            ours, pod_class = is_ours(pod, self._state), self._state.index.classes[pod.spec]
            if ours and not pod_class.is_held_back:
                due.setdefault(pod_class, []).append(pod)
                continue
            refusal = pod_class.spec.forbidden
            told = Waiting(f"{FORBIDDEN}{refusal}.") if refusal else GATED
            self._wait(pod, told if ours else None)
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
        state.assign("pod.placed", ((pod, node, decision),))
        return True

    def _attempt_run(self, framework: Framework, pod_class: PodClass, pods: Iterator[Pod]) -> int:
        if pod_class in self._one_by_one:
            return 0
        filters, ranking, placings = framework.filters(pod_class), framework.ranking(pod_class), []
        if not self._profile.of(pod_class).rotates_ties and can_run(pod_class, filters, ranking):
            placings = place_run(
                list(islice(pods, _LONGEST_RUN)), pod_class, framework.context.nodes, filters, ranking
            )
            self._state.assign("pod.placed", placings)
        if not placings:
            self._one_by_one.add(pod_class)
        return len(placings)

    def _attempt_with_extenders(self, framework: Framework, pod_class: PodClass, pod: Pod) -> bool:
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
            self._state.assign("pod.placed", ((pod, node, decision),))
            return True
        if extender_round.error:
            waiting = Waiting(extender_round.error)
        else:
            waiting = self._with_purchase(filters.verdict(extender_round.rejections), pod, pod_class)
        self._wait(pod, replace(waiting, retry=True))
        self._cycle.wants_retry = True
        return True

    def _rotation(self, pod_class: PodClass) -> int | None:
        if not self._profile.of(pod_class).rotates_ties:
            return None
        counters = self._state.counters
        self._state.counters = replace(counters, rotation=counters.rotation + 1)
        return counters.rotation

    def _with_purchase(self, verdict: Waiting, pod: Pod, pod_class: PodClass) -> Waiting:
        """Add where the pod stands with the packer."""
        state, before = self._state, pod.waiting
        if (nomination := state.all(Nomination).get(pod.name)) and nomination.node:
            return replace(verdict, preemption=before.preemption if before else "")
        if not state.all(InstanceType) or self._awaits_held_room(pod_class):
            return verdict
        if before and before.refusal and (standing := self._second_look.refusal(pod_class, before)):
            return replace(verdict, refusal=standing[0], obstacle=standing[1])
        if not (before and before.packing):
            # With the packer it would take its team's quota from a pod that a node can be bought for.
            if state.quotas.team(pod_class.spec.namespace) and (alone := self._second_look.alone(pod_class)):
                return replace(verdict, refusal=alone[0], obstacle=alone[1])
            now = self._cycle.now
            state.counters = replace(
                state.counters, pack_opened=state.counters.pack_opened or now, pack_joined=now
            )
        return replace(verdict, packing=True)

    def _awaits_held_room(self, pod_class: PodClass) -> bool:
        """Whether only the evicted pods that these succeed keep them from the room that a move holds."""
        index, spec = self._state.index, pod_class.spec
        names = index.moves.awaited.of((spec.namespace, spec.controller)) if spec.anti_affinity else ()
        evictions = map(self._state.all(Eviction).__getitem__, names)
        ending = sum(each.phase == "Evicting" and each.deadline is not None for each in evictions)
        return ending >= max(1, len(index.pending.of(pod_class)))

    def _wait(self, pod: Pod, waiting: Waiting | None) -> None:
        if waiting and pod.waiting and _same_answer(pod.waiting, waiting):
            return
        self._state.put(
            "pod.waiting" if waiting else "pod.updated", replace(pod, waiting=waiting), pod.request
        )
