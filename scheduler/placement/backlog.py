"""The waiting pods, filed by what could help them, so that a change finds those it helps and no others.

Every node refuses a waiting pod for a reason that the pod was told, or for one that only a change to that
node can end. A pod is tried again when a change leaves some node with neither. The answers follow from the
records alone, so a worker that has just loaded the cluster gives the same ones.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from scheduler.framework.profile import Profile
from scheduler.framework.refusal import ANY_NODE, ANY_POD_LEFT, Change, Hint, Refusal
from scheduler.state import ClusterState
from scheduler.state.index import Wait
from scheduler.state.multimap import MultiMap
from scheduler.state.table import Ints, Mask, NodeTable

LIMIT_EASED = Hint(Change.OBJECT, "limit")
# Among more nodes than this, the most room of each resource on any of them stands for all.
_MOST_NODES = 16


class Grounds(NamedTuple):
    """The refusals that some waiting pods share. Their needs of room are kept apart, as columns."""

    scheduler_name: str
    told: frozenset[Refusal]
    fixed: frozenset[Refusal]  # the others that only a change to the node can end


@dataclass(eq=False)
class Cohort:
    grounds: Grounds
    number: int
    waits: set[Wait] = field(default_factory=set)


class _Filed(NamedTuple):
    slot: int
    cohort: Cohort
    purchase_hints: set[Hint]


def _purchase_hints(wait: Wait, refusals: list[Refusal]) -> set[Hint]:
    """What could change the packer's answer, besides the catalog and the NodePools."""
    if wait.obstacle is None:
        return set()
    found = {hint for each in refusals for hint in each.hints}
    if wait.obstacle:
        found = {hint for hint in found if hint.change is Change.OBJECT}
    return found if wait.obstacle == "offerings" else found | {LIMIT_EASED}


class Backlog:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.cohorts_by_hint: MultiMap[Hint, Cohort] = MultiMap()
        self.purchases_by_hint: MultiMap[Hint, Wait] = MultiMap()
        self._filed: dict[Wait, _Filed] = {}
        self._cohorts: dict[Grounds, Cohort] = {}
        self._numbered: dict[int, Cohort] = {}
        self._numbers = count(1)
        # The columns have a slot for each wait.
        self._waits: list[Wait] = []
        self._cohort_numbers: Ints = np.zeros(0, np.int64)
        self._needs: dict[tuple[str, bool], Ints] = {}  # by resource, and whether the pod was told of it

    @staticmethod
    def of(state: ClusterState, profile: Profile) -> "Backlog":
        """The state's own, brought up to date."""
        index = state.index
        if index.backlog is None or index.backlog.profile != profile:
            index.backlog, index.changed_waits = Backlog(profile), set(index.waits)
        backlog: Backlog = index.backlog
        for wait in index.changed_waits:
            if wait not in index.waits:
                backlog._remove(wait)
            elif wait not in backlog._filed and not wait.pod.is_held_back:
                backlog._add(wait)
        index.changed_waits = set()
        return backlog

    def with_room(self, nodes: NodeTable, rows: Ints, *, told_only: bool) -> Mask:
        """By slot: whether one of these nodes has room for the pod.

        A resource that the pod was not told of counts only if the empty node would lack it.
        """
        size = len(self._waits)
        found = np.zeros(size, bool)
        for some in rows[:, None] if len(rows) <= _MOST_NODES else [rows]:
            fits = np.ones(size, bool)
            for (resource, told), amounts in self._needs.items():
                column = nodes.column(resource)
                if told or not told_only:
                    fits &= amounts[:size] <= max(
                        0, (column.free if told else column.allocatable)[some].max()
                    )
            found |= fits
        return found

    def short_of_room(self) -> Mask:
        """By slot: whether the pod was told that some node lacks room."""
        found = np.zeros(len(self._waits), bool)
        for (_, told), amounts in self._needs.items():
            if told:
                found |= amounts[: len(found)] > 0
        return found

    def cohorts(self, slots: Mask) -> Iterator[Cohort]:
        return map(self._numbered.__getitem__, np.unique(self._cohort_numbers[: len(slots)][slots]).tolist())

    def waits(self, slots: Mask, cohort: Cohort | None = None) -> Iterable[Wait]:
        if cohort:
            slots = slots & (self._cohort_numbers[: len(slots)] == cohort.number)
        return map(self._waits.__getitem__, np.flatnonzero(slots).tolist())

    def _add(self, wait: Wait) -> None:
        refusals = self.profile.refusals(wait.pod)
        told = [each for each in refusals if each.reason in wait.reasons]
        # An extender gave these, or a filter that the profile no longer has.
        unknown = wait.reasons.difference(each.reason for each in told)
        told += [Refusal("", reason, hints=(ANY_POD_LEFT, ANY_NODE)) for reason in unknown]
        grounds = Grounds(
            wait.pod.spec.scheduler_name,
            frozenset(each for each in told if not each.need),
            frozenset(each for each in refusals if not (each.need or each.hints)),
        )
        if (cohort := self._cohorts.get(grounds)) is None:
            cohort = self._cohorts[grounds] = Cohort(grounds, next(self._numbers))
            self._numbered[cohort.number] = cohort
            self._subscribe(cohort, True)
        cohort.waits.add(wait)
        slot, _, hints = self._filed[wait] = _Filed(len(self._waits), cohort, _purchase_hints(wait, refusals))
        for hint in hints:
            self.purchases_by_hint.file(hint, wait, True)
        self._waits.append(wait)
        if slot == len(self._cohort_numbers):
            self._cohort_numbers = np.pad(self._cohort_numbers, (0, slot + 1))
            self._needs = {key: np.pad(amounts, (0, slot + 1)) for key, amounts in self._needs.items()}
        self._cohort_numbers[slot] = cohort.number
        for each in refusals:
            if each.need:
                if (key := (each.need[0], each.reason in wait.reasons)) not in self._needs:
                    self._needs[key] = np.zeros_like(self._cohort_numbers)
                self._needs[key][slot] = each.need[1]

    def _remove(self, wait: Wait) -> None:
        if wait not in self._filed:
            return
        slot, cohort, hints = self._filed.pop(wait)
        for hint in hints:
            self.purchases_by_hint.file(hint, wait, False)
        cohort.waits.remove(wait)
        if not cohort.waits:
            del self._cohorts[cohort.grounds], self._numbered[cohort.number]
            self._subscribe(cohort, False)
        # The last wait takes over the slot.
        if (last := self._waits.pop()) != wait:
            self._waits[slot], self._filed[last] = last, self._filed[last]._replace(slot=slot)
        for column in (self._cohort_numbers, *self._needs.values()):
            column[slot] = column[len(self._waits)]
            column[len(self._waits)] = 0

    def _subscribe(self, cohort: Cohort, present: bool) -> None:
        for refusal in cohort.grounds.told:
            for hint in refusal.hints:
                self.cohorts_by_hint.file(hint, cohort, present)
