"""Which waiting pods a run of changes could help. It knows no rule: the refusals say what to look at."""

from collections.abc import Iterable

import numpy as np

from scheduler.framework.interface import Veto
from scheduler.framework.refusal import ANY_NODE, Change, Refusal
from scheduler.framework.runtime import Framework
from scheduler.placement.backlog import LIMIT_EASED, Backlog, Cohort
from scheduler.placement.changes import Changes
from scheduler.state.classes import PodClass
from scheduler.state.index import Wait
from scheduler.state.table import ALL, Mask


class Requeue:
    def __init__(self, backlog: Backlog, changes: Changes, framework: Framework) -> None:
        self._backlog = backlog
        self._changes = changes
        self._framework = framework
        self._nodes = framework.context.nodes
        self._hints, self._purchase_hints = changes.hints()
        self._refused: dict[tuple[str, Refusal], Mask] = {}

    @property
    def eases_a_limit(self) -> bool:
        """Whether a node has given back room under a limit that some pod may be waiting on."""
        return LIMIT_EASED in self._purchase_hints and LIMIT_EASED in self._backlog.purchases_by_hint

    def for_filters(self) -> set[PodClass]:
        """The classes that some node no longer refuses as it did."""
        backlog, changes, nodes = self._backlog, self._changes, self._nodes
        # Where a refusal that the pod was told of may have ended, no other stands in for it. So a pod
        # that goes on waiting is told the new reason.
        named: dict[Cohort, bool] = {}
        for hint in self._hints:
            for cohort in backlog.cohorts_by_hint.of(hint):
                named[cohort] = named.get(cohort, False) or hint != ANY_NODE
        found = [
            wait for each, strict in named.items() for wait in self._open(each, nodes.everywhere, strict)
        ]
        for names, strict in (
            (changes.new_nodes, False),
            (changes.changed_nodes, True),
            (changes.freed_nodes, False),
        ):
            if names and (touched := nodes.named(names)).any():
                slots = backlog.with_room(nodes, np.flatnonzero(touched), told_only=strict)
                if names is changes.freed_nodes:
                    slots &= backlog.short_of_room()
                for cohort in backlog.cohorts(slots):
                    found += self._open(cohort, touched, strict, slots)
        return {wait.pod for wait in found}

    def for_packer(self) -> set[PodClass]:
        """The classes to which the packer may now give another answer, limits aside."""
        found: set[PodClass] = set()
        near: set[PodClass] = set()
        for hint in self._purchase_hints - {LIMIT_EASED}:
            is_about_pods = hint.change in (Change.LANDED, Change.LEFT)
            (near if is_about_pods else found).update(w.pod for w in self._backlog.purchases_by_hint.of(hint))
        return found | {pod for pod in near - found if self._framework.counts_any(pod, self._changes.moved)}

    def _open(self, cohort: Cohort, nodes: Mask, strict: bool, slots: Mask | None = None) -> Iterable[Wait]:
        """The cohort's waits that one of these nodes does not refuse."""
        for refusal in self._grounds(cohort, strict):
            if not (nodes := nodes & ~self._where(refusal, cohort)).any():
                return ()
        roomy = self._backlog.with_room(self._nodes, np.flatnonzero(nodes), told_only=strict)
        return self._backlog.waits(roomy if slots is None else roomy & slots, cohort)

    def _grounds(self, cohort: Cohort, strict: bool) -> list[Refusal]:
        """Those that have been worked out already come first, since one may settle the matter."""
        name, told, fixed = cohort.grounds
        refusals = told if strict else told | fixed
        return sorted(refusals, key=lambda refusal: (name, refusal) not in self._refused)

    def _where(self, refusal: Refusal, cohort: Cohort) -> Mask:
        """The nodes on which a refusal holds now. The filter itself is asked, about any one of the pods."""
        if (key := (cohort.grounds.scheduler_name, refusal)) not in self._refused:
            pod, refused = next(iter(cohort.waits)).pod, ~self._nodes.everywhere
            for each in self._framework.profile.of(pod).filters:
                try:
                    for check in (
                        each.checks(pod, self._framework.context) if each.name == refusal.filter else ()
                    ):
                        if check.reason == refusal.reason:
                            refused |= ~check.passes(ALL)
                except Veto as veto:
                    refused |= str(veto) == refusal.reason
            self._refused[key] = refused
        return self._refused[key]
