"""Which waiting pods are judged again after some changes, and which of them go back to the packer."""

from functools import cached_property

import numpy as np
from msgspec.structs import replace

from models.records import Obstacle, Waiting
from scheduler.framework.cycle import Cycle
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.packing.refusals import obstacle, why_not_alone
from scheduler.placement.backlog import LIMIT_EASED, Backlog
from scheduler.placement.changes import Changes
from scheduler.placement.requeue import Requeue
from scheduler.state.classes import PodClass
from scheduler.state.journal import Entry


class SecondLook:
    def __init__(self, cycle: Cycle, entries: list[Entry], framework: Framework) -> None:
        self._state = state = cycle.state
        self._profile = framework.profile
        self._answers: dict[PodClass, tuple[str | None, Obstacle]] = {}
        self.classes: set[PodClass] = set()
        self._reopened: set[PodClass] = set()  # those whose answer from the packer may no longer hold
        # With no backlog, only a change of settings matters: it may give us another scheduler's pods.
        changes = Changes(
            state, entries if state.index.waits else (e for e in entries if e.event.kind == "Cluster")
        )
        self._everything = changes.everything
        if changes.everything:
            self.classes, self._reopened = set(state.index.pending), {each.pod for each in state.index.waits}
        elif changes:
            backlog = Backlog.of(state, self._profile)
            requeue = Requeue(backlog, changes, framework)
            self._reopened = requeue.for_packer()
            if requeue.eases_a_limit:
                self._reopened |= self._affordable(backlog)
            self.classes = requeue.for_filters() | self._reopened
        if self._reopened:
            state.counters = replace(state.counters, market_revision=cycle.revision)

    def refusal(self, pod: PodClass, told: Waiting) -> tuple[str, Obstacle] | None:
        """Why no node can be bought for a pod that was refused one, or None if the packer must be asked."""
        if pod not in self._reopened:
            return told.refusal, told.obstacle
        if (answer := self.alone(pod)) is None:
            return None
        words, found = answer
        # How much is left under a limit changes with every node, and is not worth a write for each pod.
        is_same_limit = found == told.obstacle == "limits" and not self._everything
        return told.refusal if is_same_limit else words, found

    def alone(self, pod: PodClass) -> tuple[str, Obstacle] | None:
        """Why no node can be bought even for this pod alone, if that is so."""
        if pod not in self._answers:
            self._answers[pod] = why_not_alone(pod, self._fitting), obstacle(pod, self._fitting)
        words, found = self._answers[pod]
        return None if words is None or self._fitting.market.crowds_out(pod) else (words, found)

    @cached_property
    def _fitting(self) -> Fitting:
        return Fitting(self._state, self._profile)

    def _affordable(self, backlog: Backlog) -> set[PodClass]:
        """The classes that wait on a limit, less those that are too large for all that it now allows."""
        offers, limited = self._fitting.market.table, backlog.purchases_by_hint.of(LIMIT_EASED)
        slots = backlog.with_room(offers, np.flatnonzero(self._fitting.affordable), told_only=False)
        return {wait.pod for wait in backlog.waits(slots) if wait in limited}
