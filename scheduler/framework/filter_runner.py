"""Runs the filters for one class, and keeps their answers while pods land."""

from collections.abc import Iterator, Sequence

import numpy as np

from models.records import Waiting
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Filter, Peers, Reach, Veto
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Mask, NodeTable, Numbers, Rows

NO_NODES = "no nodes available to schedule pods"
# Patching a row costs about a tenth of redoing a few thousand.
_MOST_PATCHES = 8


class Changed:
    """Which rows have had a pod land or leave since the last look."""

    __slots__ = ("_moves", "_seen")

    def __init__(self, nodes: NodeTable) -> None:
        self._moves = nodes.moves
        self._seen = -1

    def rows(self) -> list[Rows]:
        seen, self._seen = self._seen, len(self._moves)
        if seen < 0 or self._seen - seen > _MOST_PATCHES:
            return [ALL]
        return [row for row, _, _ in self._moves[seen:]]


def _passing(checks: Sequence[Check], rows: Rows) -> Numbers:
    mask = None
    for check in checks:
        passes = check.passes(rows)
        mask = passes if mask is None or mask is passes else mask & passes
    return mask


class _Stage:
    """One filter's verdict on every node."""

    __slots__ = ("_checks", "_fixed", "_local", "_own", "mask")
    mask: Mask
    _own: bool

    def __init__(self, checks: Sequence[Check]) -> None:
        reaches = [check.reach for check in checks]
        self._checks = checks
        self._fixed = reaches.count(Reach.NONE) == len(checks)
        self._local = reaches.count(Reach.NODE) == len(checks)
        self._redo()

    def refresh(self, changed: list[Rows]) -> None:
        if self._local and changed[0] is not ALL:
            for row in changed:
                if (passes := _passing(self._checks, row)) != self.mask[row]:
                    # A check may have handed out an array of its own, which patching must not touch.
                    if not self._own:
                        self.mask, self._own = self.mask.copy(), True
                    self.mask[row] = passes
        elif not self._fixed:
            self._redo()

    def _redo(self) -> None:
        self.mask = _passing(self._checks, ALL)
        self._own = False


class FilterRunner:
    def __init__(self, pod: PodClass, context: PlacementContext, filters: Sequence[Filter]) -> None:
        self._nodes = context.nodes
        self.veto: str | None = None
        self.stages: list[tuple[str, Sequence[Check]]] = []
        try:
            self.stages = [(each.name, checks) for each in filters if (checks := each.checks(pod, context))]
        except Veto as veto:
            self.veto = str(veto)
            self.stages = [("PreFilter", [Check(self.veto, (~context.nodes.everywhere).__getitem__)])]
        self._verdicts: list[tuple[str, _Stage]] | None = None
        self._changed = Changed(context.nodes)

    @property
    def checks(self) -> list[Check]:
        return [check for _, checks in self.stages for check in checks]

    @property
    def peers(self) -> list[Peers]:
        return [check.peers for check in self.checks if check.peers]

    def feasible(self) -> tuple[Mask, dict[str, int]]:
        """The nodes that pass, and how many each filter removed of those that reached it."""
        changed = self._changed.rows()
        if self._verdicts is None:
            self._verdicts = [(name, _Stage(checks)) for name, checks in self.stages]
        elif changed:
            for _, stage in self._verdicts:
                stage.refresh(changed)
        return self._combined([(name, stage.mask) for name, stage in self._verdicts])

    def feasible_once(self) -> tuple[Mask, dict[str, int]]:
        """The same answer, without keeping what would make the next one quick."""
        return self._combined(self.verdicts_once())

    def verdicts_once(self) -> list[tuple[str, Mask]]:
        """Each filter that has a say, with the nodes that pass it."""
        return [(name, _passing(checks, ALL)) for name, checks in self.stages]

    def _combined(self, verdicts: list[tuple[str, Mask]]) -> tuple[Mask, dict[str, int]]:
        everywhere = mask = self._nodes.everywhere
        left = self._nodes.size
        removed: dict[str, int] = {}
        for name, passing in verdicts:
            if passing is everywhere:
                continue
            mask = passing if mask is everywhere else mask & passing
            if lost := left - int(np.count_nonzero(mask)):
                removed[name] = removed.get(name, 0) + lost
                left -= lost
        return mask, removed

    def allows(self, row: int) -> bool:
        """Whether one node passes."""
        return all(check.allows(row) for _, checks in self.stages for check in checks)

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        """Each reason with the nodes that give it."""
        unjudged = self._nodes.everywhere
        for _, checks in self.stages:
            reaching = unjudged
            for check in checks:
                passing = check.passes(ALL)
                failing = (reaching if check.always_reported else unjudged) & ~passing
                if failing.any():
                    yield check.reason, failing
                    unjudged = unjudged & passing

    def verdict(self, more: Sequence[tuple[str, Mask]] = ()) -> Waiting:
        """kube-scheduler's sentence for a pod that no node takes."""
        if not self._nodes.size:
            return Waiting(NO_NODES)
        reasons: dict[str, int] = {}
        for reason, nodes in (*self.rejections(), *more):
            reasons[reason] = reasons.get(reason, 0) + int(np.count_nonzero(nodes))
        listed = self.veto or ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
        return Waiting(f"0/{self._nodes.size} nodes are available: {listed}.", dict(sorted(reasons.items())))
