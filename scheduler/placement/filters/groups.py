"""Placement groups: exclude, require and the per-node cap."""

from collections.abc import Iterator

from models.labels import HOSTNAME
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach
from scheduler.framework.refusal import Change, Hint, Refusal
from scheduler.state.classes import PodClass
from scheduler.state.table import Numbers, Rows


def _count_check(reason: str, group: str, most: int | None, context: PlacementContext) -> Check:
    members = context.members(group)
    if most is None and (holds := context.state.index.holds):
        members = context.shared(("company", group), lambda: context.members(group) - holds)
    tally = context.tally(members)

    def passes(rows: Rows) -> Numbers:
        return tally.counts()[rows] > 0 if most is None else tally.counts()[rows] <= most

    return Check(reason, passes, Reach.NODE, Peers(members, HOSTNAME, most))


def _rules(pod: PodClass) -> Iterator[tuple[str, str, int | None]]:
    """Each reason, with the group that it counts and how many members a node may have; None for some."""
    groups = pod.groups
    yield from ((f"node(s) had a member of excluded group {name}", name, 0) for name in groups.exclude)
    yield from ((f"node(s) had no member of required group {name}", name, None) for name in groups.require)
    if (cap := groups.max_per_node) is not None:
        yield from (
            (f"node(s) reached max-per-node of group {name}", name, cap - 1) for name in groups.member
        )


class PlacementGroups:
    name = "PlacementGroups"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        return [_count_check(*rule, context) for rule in _rules(pod)] if pod.spec.groups else []

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        for reason, group, most in _rules(pod):
            hint = Hint(Change.LANDED if most is None else Change.LEFT, ("group", group))
            yield Refusal(self.name, reason, most, (hint,), resolvable=most is not None)
