"""The node selector and required node affinity."""

from collections.abc import Iterable

import numpy as np

from models.specs import NodeTerm, Requirement
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Veto, fixed
from scheduler.state.classes import PodClass
from scheduler.state.selectors import well_formed
from scheduler.state.table import Mask, NodeTable


def _named(names: Iterable[str], nodes: NodeTable) -> Mask:
    mask = np.zeros(nodes.size, bool)
    mask[[nodes.rows[name] for name in names if name in nodes.rows]] = True
    return mask


def _is_name_test(field: Requirement) -> bool:
    return field.key == "metadata.name" and field.operator in ("In", "NotIn") and len(field.values) == 1


def meeting(term: NodeTerm, nodes: NodeTable) -> Mask:
    usable = all(map(well_formed, term.labels)) and all(map(_is_name_test, term.fields))
    if not usable or not (term.labels or term.fields):
        return ~nodes.everywhere
    mask = nodes.matching(term.labels)
    for field in term.fields:
        mask = mask & (_named(field.values, nodes) == (field.operator == "In"))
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
        return fixed("node(s) didn't match Pod's node affinity/selector", wanted(pod, context.nodes))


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
            raise Veto("pod affinity terms conflict")
        return fixed("node(s) didn't satisfy plugin(s) [NodeAffinity]", _named(names, context.nodes))
