"""Preferred node affinity."""

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative, Score, scaled
from scheduler.placement.filters.node_affinity import meeting
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, NodeTable


def preferred_weights(pod: PodClass, nodes: NodeTable) -> Ints:
    """The summed weights of the preferred terms that each node meets."""

    def compute() -> Ints:
        weights = np.zeros(nodes.size, np.int64)
        for term in pod.spec.preferred_node_terms:
            weights += term.weight * meeting(term, nodes)
        return weights

    return nodes.cached(("preferred", pod.spec.preferred_node_terms), compute)


class NodeAffinity:
    name = "NodeAffinity"

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        if not pod.spec.preferred_node_terms:
            return None
        weights = preferred_weights(pod, context.nodes)
        return Relative(lambda feasible: scaled(weights, feasible))
