"""Placement groups: prefer and avoid. This score ranks nodes before the sum of all the others."""

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode
from scheduler.state.classes import PodClass
from scheduler.state.table import Numbers, Rows

NAME = "PlacementGroups"


def group_score(pod: PodClass, context: PlacementContext) -> PerNode | None:
    groups = pod.groups
    if not groups.prefer and not groups.avoid:
        return None
    steps = [
        (step, context.tally(context.members(name)))
        for step, names in ((1, groups.prefer), (-1, groups.avoid))
        for name in names
    ]

    def of(rows: Rows) -> Numbers:
        return sum(step * (tally.counts()[rows] > 0) for step, tally in steps)

    return PerNode(of)
