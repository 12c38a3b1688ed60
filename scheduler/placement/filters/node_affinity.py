"""The node selector and required node affinity."""

from collections.abc import Iterable, Iterator

from models.specs import NodeTerm, Requirement
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Veto, fixed
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass
from scheduler.state.selectors import well_formed
from scheduler.state.table import Mask, NodeTable

_UNMATCHED = "node(s) didn't match Pod's node affinity/selector"
_NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
_CONFLICT = "pod affinity terms conflict"


def _is_name_test(field: Requirement) -> bool:
    return field.key == "metadata.name" and field.operator in ("In", "NotIn") and len(field.values) == 1


def meeting(term: NodeTerm, nodes: NodeTable) -> Mask:
    usable = all(map(well_formed, term.labels)) and all(map(_is_name_test, term.fields))
    if not usable or not (term.labels or term.fields):
        return ~nodes.everywhere
    mask = nodes.matching(term.labels)
    for field in term.fields:
        mask = mask & (nodes.named(field.values) == (field.operator == "In"))
    return mask


def meeting_any(terms: Iterable[NodeTerm], nodes: NodeTable) -> Mask:
    mask = ~nodes.everywhere
    for term in terms:
        mask |= meeting(term, nodes)
    return mask


def wanted(pod: PodClass, nodes: NodeTable) -> Mask:
    selector, terms = pod.spec.node_selector, pod.spec.node_terms

    def compute() -> Mask:
        mask = nodes.matching(selector)
        return mask if terms is None else mask & meeting_any(terms, nodes)

    return nodes.cached(("wanted", selector, terms), compute)


class NodeAffinity:
    name = "NodeAffinity"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.node_selector and pod.spec.node_terms is None:
            return []
        return fixed(_UNMATCHED, wanted(pod, context.nodes))

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        if pod.spec.node_selector or pod.spec.node_terms is not None:
            yield Refusal(self.name, _UNMATCHED, (pod.spec.node_selector, pod.spec.node_terms))


class PinnedNodes:
    """When every term names its node, kube-scheduler looks at no other, ahead of every filter."""

    name = "NodeAffinity"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.node_terms:
            return []
        names: set[str] = set()
        for term in pod.spec.node_terms:
            pins = [set(f.values) for f in term.fields if f.key == "metadata.name" and f.operator == "In"]
            if not pins:
                return []
            names |= set.intersection(*pins)
        if not names:
            raise Veto(_CONFLICT)
        return fixed(_NOT_NAMED, context.nodes.named(names))

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        if (terms := pod.spec.node_terms) and all(term.fields for term in terms):
            yield from (Refusal(self.name, reason, terms) for reason in (_NOT_NAMED, _CONFLICT))
