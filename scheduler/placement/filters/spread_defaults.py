"""Topology spread in a profile with hard default constraints, which hold for a pod that states none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from models.specs import Spread
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check
from scheduler.framework.refusal import Change, Refusal, hints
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

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        spec = pod.spec
        if spec.spreads:
            yield from PodTopologySpread().refusals(pod)
            return
        # The selector comes from the pod's services and controller, so it may be any in the namespace.
        anyone = tuple(replace(each, selector=()) for each in self.constraints)
        sources = hints(("Service", spec.controller.partition("/")[0]), Change.OBJECT)
        for refusal in PodTopologySpread().refusals(PodClass("", replace(spec, spreads=anyone))):
            basis = refusal.basis, spec.namespace, spec.controller, *spec.labels.items()
            yield replace(refusal, basis=basis, hints=refusal.hints + sources)
