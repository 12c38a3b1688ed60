"""Scores for what a node is: its labels and its images."""

from dataclasses import dataclass

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode, Relative, Score
from scheduler.placement.scores.images import LARGE_IMAGE, SMALL_IMAGE, image_sizes
from scheduler.placement.scores.node_affinity import preferred_weights
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask


class NodeAffinity:
    name = "NodeAffinity"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        if not pod.spec.preferred_node_terms:
            return 0
        weights = preferred_weights(pod, context.nodes)

        def of(feasible: Mask) -> Ints:
            return (10 * (weights / max(1, int((weights * feasible).max())))).astype(np.int64)

        return Relative(of)


class ImageLocality:
    name = "ImageLocality"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        held = np.zeros(context.nodes.size, np.int64)
        for image in pod.spec.images:
            held += np.minimum(image_sizes(image, context.nodes), LARGE_IMAGE)
        scores = np.clip(10 * (held - SMALL_IMAGE) // (LARGE_IMAGE - SMALL_IMAGE) + 1, 0, 10)
        return PerNode(scores.__getitem__)


@dataclass(frozen=True)
class NodeLabel:
    label: str
    presence: bool = True
    name = "NodeLabel"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        scores = np.where(context.nodes.domains(self.label).labelled == self.presence, 10, 0)
        return PerNode(scores.__getitem__)
