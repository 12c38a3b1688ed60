"""Runs the scorers for one class, and picks the winner among the feasible nodes."""

import numpy as np

from models.records import Decision
from scheduler.framework import group_score
from scheduler.framework.context import PlacementContext
from scheduler.framework.filter_runner import Changed
from scheduler.framework.interface import PerNode, Relative, Score
from scheduler.framework.profile import Profile
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Floats, Mask, Numbers, Rows

# One step of the group score outranks any sum of the others.
_GROUP_STEP = 2**40
_OUT = -np.inf


class Ranking:
    _local: Floats  # the sum of the per-node scores, from the first call of `ranks` on

    def __init__(self, pod: PodClass, context: PlacementContext, profile: Profile) -> None:
        self._nodes = context.nodes
        self._scores: list[tuple[str, int, Score]] = []
        self._constant = 0
        self._per_node: list[tuple[PerNode, int]] = []
        self._relative: list[tuple[Relative, int]] = []
        for scorer, weight in profile.scorers:
            score = scorer.score(pod, context)
            if score is None:
                continue
            self._scores.append((scorer.name, weight, score))
            if isinstance(score, PerNode):
                self._per_node.append((score, weight))
            elif isinstance(score, Relative):
                self._relative.append((score, weight))
            else:
                self._constant += weight * score
        self._group_score = group_score.group_score(pod, context)
        if self._group_score:
            self._per_node.append((self._group_score, _GROUP_STEP))
        self._changed = Changed(context.nodes)

    def ranks(self, feasible: Mask, all_feasible: bool = False) -> Floats:
        """A whole number per node, highest for the best. It is good until the next call."""
        for rows in self._changed.rows():
            if rows is ALL:
                self._local = self.local_ranks()
            else:
                self._local[rows] = self._sum(rows) or 0
        ranks = self._local
        for relative, weight in self._relative:
            ranks = ranks + weight * relative.of(feasible)
        return ranks if all_feasible else np.where(feasible, ranks, _OUT)

    @property
    def reads_only_room(self) -> bool:
        """Whether a pod that lands changes no score but by the room that it takes."""
        return not self._relative and not self._group_score

    def local_ranks(self) -> Floats:
        """The sum of the per-node scores, in a new array."""
        total = self._sum(ALL)
        if len(self._per_node) > 1:
            return np.asarray(total, float)
        # A lone score may have handed out an array of its own, which patching must not touch.
        return np.full(self._nodes.size, 0 if total is None else total, float)

    def _sum(self, rows: Rows) -> Numbers:
        total: Numbers = None
        for score, weight in self._per_node:
            points = score.of(rows) if weight == 1 else weight * score.of(rows)
            total = points if total is None else total + points
        return total

    def pick(self, ranks: Floats, removed: dict[str, int], rotation: int | None) -> tuple[str, Decision]:
        """The winner. Ties go to the smallest name or, given a rotation, round from the largest."""
        winner = int(ranks.argmax())
        if rotation is not None:
            tied = np.flatnonzero(ranks == ranks[winner])
            winner = int(tied[-1 - rotation % len(tied)])
        best = ranks.item(winner)
        ranks[winner] = _OUT
        second = int(ranks.argmax())
        next_best = ranks.item(second)
        ranks[winner] = best
        names = self._nodes.names
        if next_best == _OUT:
            return names[winner], Decision(self.total(best), removed=removed)
        return names[winner], Decision(self.total(best), names[second], self.total(next_best), removed)

    def breakdown(self, feasible: Mask, ranks: Floats) -> dict[str, dict[str, int]]:
        """For each feasible node, its total and what each scorer gave before weighting."""
        rows = np.flatnonzero(feasible)
        columns = {"total": [self.total(rank) for rank in ranks[rows].tolist()]}
        for name, _, score in self._scores:
            if isinstance(score, PerNode):
                columns[name] = score.of(ALL)[rows].astype(int).tolist()
            elif isinstance(score, Relative):
                columns[name] = score.of(feasible)[rows].astype(int).tolist()
            else:
                columns[name] = [score] * len(rows)
        if self._group_score:
            columns[group_score.NAME] = self._group_score.of(ALL)[rows].astype(int).tolist()
        return {
            self._nodes.names[row]: dict(zip(columns, values, strict=True))
            for row, *values in zip(rows.tolist(), *columns.values(), strict=True)
        }

    def total(self, rank: float) -> int:
        """A rank without its group score, and with what every node scores alike."""
        return (int(rank) + _GROUP_STEP // 2) % _GROUP_STEP - _GROUP_STEP // 2 + self._constant
