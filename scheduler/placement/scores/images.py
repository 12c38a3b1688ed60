"""Nodes that hold the pod's images already."""

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode, Score
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, NodeTable

SMALL_IMAGE, LARGE_IMAGE = 23 * 2**20, 1000 * 2**20


def image_sizes(image: str, nodes: NodeTable) -> Ints:
    """Its size on each node, and 0 where the node lacks it."""
    return nodes.cached(
        ("image", image), lambda: np.array([node.images.get(image, 0) for node in nodes.nodes], np.int64)
    )


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


class ImageLocality:
    name = "ImageLocality"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        if not context.nodes.with_images:
            return 0
        nodes, images = context.nodes, pod.spec.init_images + pod.spec.images

        def compute() -> Score:
            top = LARGE_IMAGE * len(images)
            held = np.zeros(nodes.size, np.int64)
            for image in images:
                sizes = image_sizes(_tagged(image), nodes)
                # Discounting a rare image keeps pods from piling onto the few nodes that have it.
                held += np.minimum(sizes * (np.count_nonzero(sizes) / nodes.size), top).astype(np.int64)
            if not held.any():
                return 0
            scores = 100 * (np.clip(held, SMALL_IMAGE, top) - SMALL_IMAGE) // (top - SMALL_IMAGE)
            return PerNode(scores.__getitem__)

        return nodes.cached((self.name, images), compute)
