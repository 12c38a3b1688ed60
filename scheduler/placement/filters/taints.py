"""Taints that the pod must tolerate."""

import numpy as np

from models.specs import Taint
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, fixed
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass
from scheduler.state.selectors import tolerates
from scheduler.state.table import Ints, Mask, NodeTable

_REASON = "node(s) had untolerated taint(s)"
_REFUSING = ("NoSchedule", "NoExecute")


def untolerated(pod: PodClass, nodes: NodeTable, effects: tuple[str, ...]) -> Ints | None:
    """How many such taints of each node the pod does not tolerate; None if there are none anywhere."""

    def rows_by_taint() -> dict[Taint, Ints]:
        rows: dict[Taint, list[int]] = {}
        for name, node in nodes.tainted.items():
            for taint in node.taints:
                rows.setdefault(taint, []).append(nodes.rows[name])
        return {taint: np.array(each) for taint, each in rows.items()}

    def count() -> Ints | None:
        counts, tolerations = np.zeros(nodes.size, np.int64), pod.tolerations
        for taint, rows in nodes.cached("taints", rows_by_taint).items():
            if taint.effect in effects and not tolerates(tolerations, taint):
                counts[rows] += 1
        return counts if counts.any() else None

    return nodes.cached((effects, pod.spec.tolerations), count)


def tolerated(pod: PodClass, nodes: NodeTable) -> Mask:
    counts = untolerated(pod, nodes, _REFUSING)
    return nodes.everywhere if counts is None else counts == 0


class TaintToleration:
    name = "TaintToleration"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not context.nodes.tainted:
            return []
        return context.nodes.cached(
            (self.name, pod.spec.tolerations),
            lambda: fixed(_REASON, tolerated(pod, context.nodes)),
        )

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return [Refusal(self.name, _REASON, pod.spec.tolerations)]
