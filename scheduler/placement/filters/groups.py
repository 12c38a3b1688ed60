"""Placement groups: exclude, require and the per-node cap."""

from models.labels import HOSTNAME
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach
from scheduler.state.classes import PodClass
from scheduler.state.table import Numbers, Rows


def _count_check(reason: str, group: str, most: int | None, context: PlacementContext) -> Check:
    members = context.members(group)
    tally = context.tally(members)

    def passes(rows: Rows) -> Numbers:
        return tally.counts()[rows] > 0 if most is None else tally.counts()[rows] <= most

    return Check(reason, passes, Reach.NODE, Peers(members, HOSTNAME, most))


class PlacementGroups:
    name = "PlacementGroups"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        groups = pod.spec.groups
        if groups is None:
            return []
        limits: list[tuple[str, str, int | None]] = [
            *((f"node(s) had a member of excluded group {name}", name, 0) for name in groups.exclude),
            *((f"node(s) had no member of required group {name}", name, None) for name in groups.require),
        ]
        if (cap := groups.max_per_node) is not None:
            limits += [
                (f"node(s) reached max-per-node of group {name}", name, cap - 1) for name in groups.member
            ]
        return [_count_check(reason, name, most, context) for reason, name, most in limits]
