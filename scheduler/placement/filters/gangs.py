"""The room that is kept for a gang which others have overtaken, and the domain that a gang keeps to."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from models.gangs import GangReservation
from models.labels import NODE_POOL
from models.specs import Requirement
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, fixed
from scheduler.framework.priority import priority
from scheduler.framework.refusal import Change, Hint, Refusal
from scheduler.state.classes import PodClass
from scheduler.state.table import Mask, NodeTable

KEPT_FOR_A_GANG = "node(s) were kept for a gang that has waited longer"
_RESERVATIONS = (Hint(Change.OBJECT, GangReservation.__name__),)

Turn = tuple[int, int]  # a priority, negated, and an arrival number: the lowest goes first


def _kept(reservation: GangReservation, nodes: NodeTable) -> Mask:
    def work_out() -> Mask:
        is_offer = np.array([bool(node.purchase and not node.purchase.packing) for node in nodes.nodes], bool)
        in_pools = nodes.matching((Requirement(NODE_POOL, "In", reservation.node_pools),))
        kept: Mask = nodes.named(reservation.nodes) | (is_offer & in_pools)
        return kept

    return nodes.cached((GangReservation, reservation.nodes, reservation.node_pools), work_out)


@dataclass(frozen=True)
class KeptForGangs:
    turn: Turn | None = None  # of the gang that is being placed, which yields only to those ahead of it
    name = "NodeUnschedulable"  # a kept node is as good as cordoned

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        reservations = context.state.all(GangReservation)
        if not reservations or pod.spec.controller.startswith("DaemonSet/"):
            return []
        free, own = context.nodes.everywhere, priority(pod.spec, context.state)
        for each in reservations.values():
            if (-each.priority, each.arrival) < self.turn if self.turn else own <= each.priority:
                free = free & ~_kept(each, context.nodes)
        return fixed(KEPT_FOR_A_GANG, free)

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        if not pod.spec.controller.startswith("DaemonSet/"):
            yield Refusal(
                self.name, KEPT_FOR_A_GANG, (pod.spec.priority, pod.spec.priority_class), _RESERVATIONS
            )


@dataclass(frozen=True)
class InDomain:
    """It is added to the profile while a gang is placed or bought for."""

    key: str
    value: str | None  # None: any
    name = "GangDomain"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if self.value is None:
            rule, reason = Requirement(self.key, "Exists"), f"node(s) lacked the gang's label {self.key}"
        else:
            rule = Requirement(self.key, "In", (self.value,))
            reason = f"node(s) were outside the gang's {self.key}"
        return fixed(reason, context.nodes.matching((rule,)))

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return []
