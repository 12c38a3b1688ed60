"""Topology spread in a profile with hard default constraints, which hold for a pod that states none."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from models.specs import Spread
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check
from scheduler.placement.filters.spread import PodTopologySpread
from scheduler.placement.scores.spread import default_selector
from scheduler.state.classes import PodClass


@dataclass(frozen=True)
class DefaultSpread:
    constraints: tuple[Spread, ...]
    name = PodTopologySpread.name

    def checks(self, pod: PodClass, context: PlacementContext) -> Sequence[Check]:
        if not pod.spec.spreads and (selector := default_selector(pod, context)):
            spreads = tuple(replace(each, selector=selector) for each in self.constraints)
            pod = PodClass(f"{pod.digest}+spread", replace(pod.spec, spreads=spreads))
        return PodTopologySpread().checks(pod, context)
