"""Cordoned nodes."""

import numpy as np

from models.specs import Taint
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, fixed
from scheduler.state.classes import PodClass
from scheduler.state.selectors import tolerates

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeUnschedulable:
    name = "NodeUnschedulable"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        nodes = context.nodes
        if not nodes.any_cordoned or tolerates(pod.spec.tolerations, _CORDON):
            return []
        in_use = nodes.cached(self.name, lambda: np.array([not node.unschedulable for node in nodes.nodes]))
        return fixed("node(s) were unschedulable", in_use)
