"""PreferNoSchedule taints."""

from scheduler.framework.context import Scene
from scheduler.framework.interface import Relative, Score, scaled
from scheduler.placement.filters.taints import untolerated
from scheduler.state.classes import PodClass


class TaintToleration:
    name = "TaintToleration"

    def score(self, pod: PodClass, scene: Scene) -> Score:
        counts = untolerated(pod, scene.nodes, ("PreferNoSchedule",)) if scene.nodes.any_taints else None
        return 100 if counts is None else Relative(lambda feasible: 100 - scaled(counts, feasible))
