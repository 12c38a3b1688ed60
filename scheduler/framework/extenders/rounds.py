"""What the extenders say of one pod, among the nodes that passed the filters."""

import msgspec
import numpy as np

from models.records import Pod
from scheduler.framework.context import PlacementContext
from scheduler.framework.extenders.calls import Calls, Extender, Verb
from scheduler.framework.extenders.objects import node_object, pod_object
from scheduler.framework.extenders.replies import Answer
from scheduler.framework.priority import priority
from scheduler.state import placeholders
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats, Ints, Mask

# An extender scores out of 10, and a plugin out of 100.
_SCALE = 10
# Scores have no range, but their sum must stay below one step of the group score.
_MOST_POINTS = 2**37


def concerned(calls: Calls, pod: PodClass) -> list[Extender]:
    if pod.spec.namespace == placeholders.NAMESPACE:
        return []
    requests = pod.spec.requests
    return [each for each in calls.extenders if not each.managed or not each.managed.isdisjoint(requests)]


class ExtenderRound:
    """Making one runs the filter extenders."""

    def __init__(
        self, calls: Calls, pod_class: PodClass, pod: Pod, context: PlacementContext, feasible: Mask
    ) -> None:
        self._calls = calls
        self._extenders = concerned(calls, pod_class)
        self._pod = pod
        self._spec = pod_class.spec
        self._context = context
        self.feasible = feasible.copy()
        self.error = ""  # why the attempt failed, if it did; then no node is feasible
        self.rejections: list[tuple[str, Mask]] = []
        self.removed: dict[str, int] = {}  # by extender
        self.scores: dict[str, Ints] = {}  # by extender, before weighting
        for extender in self._extenders:
            if extender.filter_verb and self.feasible.any():
                self._filter(extender)

    def points(self) -> Floats:
        """Runs the prioritize extenders, whose errors are ignored, and gives their weighted sum."""
        total = np.zeros(len(self.feasible))
        rows = np.flatnonzero(self.feasible)
        for extender in self._extenders if len(rows) > 1 else ():
            if extender.prioritize_verb and not (answer := self._ask(extender, "prioritize", rows)).error:
                scores = self.scores[extender.name] = np.zeros(len(total), np.int64)
                scores[rows] = answer.numbers()
                scores *= _SCALE
                total += scores * float(extender.weight)
        return np.clip(total, -_MOST_POINTS, _MOST_POINTS)

    def _filter(self, extender: Extender) -> None:
        rows = np.flatnonzero(self.feasible)
        answer = self._ask(extender, "filter", rows)
        if answer.error:
            if not extender.ignorable:
                self.error = f"extender {extender.name} failed: {answer.error}"
                self.rejections.append((self.error, self.feasible))
                self.feasible = np.zeros_like(self.feasible)
            return
        places = np.zeros(len(self.feasible), np.int64)
        places[rows] = answer.numbers()
        for place, reason in enumerate(answer.reasons, 1):
            self.rejections.append(
                (reason or f"node(s) were refused by extender {extender.name}", places == place)
            )
        if answer.reasons:
            self.removed[extender.name] = int(np.count_nonzero(places))
            self.feasible &= places == 0

    def _ask(self, extender: Extender, verb: Verb, rows: Ints) -> Answer:
        table, offered = self._context.nodes, rows.tolist()
        names = [table.names[row] for row in offered]

        def body() -> bytes:
            pod = pod_object(self._pod, self._spec, priority(self._spec, self._context.state))
            if extender.node_cache_capable:
                return msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": names})
            encoded = table.cached(
                "node objects",
                lambda: [msgspec.Raw(msgspec.json.encode(node_object(n))) for n in table.nodes],
            )
            nodes = {"metadata": {}, "items": [encoded[row] for row in offered]}
            return msgspec.json.encode({"Pod": pod, "Nodes": nodes, "NodeNames": None})

        return self._calls.ask(extender, verb, self._pod.name, names, body)
