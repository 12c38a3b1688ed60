"""All that a filter or score from another package needs to import. These names are stable.

A plugin is a class under the entry point group `podstow.plugins`, called with its args as keywords.
"""

from typing import Protocol

from numpy.typing import ArrayLike

from models.specs import PodSpec as Pod
from scheduler.framework.plugins import Nodes

__all__ = ["Filter", "Nodes", "Pod", "Scorer"]


class Filter(Protocol):
    reason: str  # what a refused node reports, such as "node(s) were too old"

    def filter(self, pod: Pod, nodes: Nodes) -> ArrayLike | None:
        """True for each node that may take the pod. None lets all pass."""


class Scorer(Protocol):
    def score(self, pod: Pod, nodes: Nodes) -> ArrayLike | None:
        """0 to 100 for each node. None means no say on this pod."""
