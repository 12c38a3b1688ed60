"""PreferNoSchedule taints."""

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative, Score, scaled
from scheduler.placement.filters.taints import untolerated
from scheduler.state.classes import PodClass


class TaintToleration:
    name = "TaintToleration"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        counts = untolerated(pod, context.nodes, ("PreferNoSchedule",)) if context.nodes.tainted else None
        return 100 if counts is None else Relative(lambda feasible: 100 - scaled(counts, feasible))
