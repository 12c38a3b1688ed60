"""Node affinity that a profile adds to every pod's own."""

from dataclasses import dataclass

from msgspec.structs import replace

from models.specs import NodeTerm
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Score, fixed
from scheduler.framework.refusal import Refusal
from scheduler.placement.filters.node_affinity import meeting_any
from scheduler.placement.scores.node_affinity import NodeAffinity
from scheduler.state.classes import PodClass

_REASON = "node(s) didn't match scheduler-enforced node affinity"


@dataclass(frozen=True)
class Required:
    terms: tuple[NodeTerm, ...]
    name = "NodeAffinity"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        return context.nodes.cached(self, lambda: fixed(_REASON, meeting_any(self.terms, context.nodes)))

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return [Refusal(self.name, _REASON)]


@dataclass(frozen=True)
class Preferred:
    terms: tuple[NodeTerm, ...]
    name = "NodeAffinity"

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        spec = replace(pod.spec, preferred_node_terms=pod.spec.preferred_node_terms + self.terms)
        return NodeAffinity().score(PodClass(f"{pod.digest}+affinity", spec), context)
