"""Topology spread constraints that say DoNotSchedule."""

from collections.abc import Iterable, Iterator

import numpy as np

from models.specs import Spread
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, fixed
from scheduler.framework.refusal import ANY_NODE, Change, Refusal, hints, term_topics
from scheduler.placement.filters.node_affinity import wanted
from scheduler.placement.filters.taints import tolerated
from scheduler.state.classes import PodClass, Term, with_own_labels
from scheduler.state.selectors import matches
from scheduler.state.table import Mask, NodeTable, Rows

_REASON = "node(s) didn't match pod topology spread constraints"
_FEW_DOMAINS = 8
_NO_LABEL = f"{_REASON} (missing required label)"


def with_every_key(constraints: Iterable[Spread], nodes: NodeTable) -> Mask:
    mask = nodes.everywhere
    for constraint in constraints:
        mask = mask & nodes.domains(constraint.key).labelled
    return mask


def included(constraint: Spread, pod: PodClass, nodes: NodeTable) -> Mask:
    """The nodes that the constraint's two inclusion policies let in."""
    mask = wanted(pod, nodes) if constraint.honor_affinity else nodes.everywhere
    return mask & tolerated(pod, nodes) if constraint.honor_taints else mask


def _skew_check(constraint: Spread, eligible: Mask, pod: PodClass, context: PlacementContext) -> Check:
    selector = with_own_labels(constraint.selector, pod.spec.labels, constraint.match_label_keys)
    siblings = context.siblings(pod, selector)
    tally, domains = context.tally(siblings), context.nodes.domains(constraint.key)
    present = np.flatnonzero(np.bincount(domains.codes if eligible.all() else domains.codes[eligible]))
    slack = constraint.max_skew - matches(selector, pod.spec.labels)

    totals = tally.by_domain(domains, eligible)
    has_enough_domains = len(present) >= constraint.min_domains

    def passes(_: Rows) -> Mask:
        counts = totals()
        within: Mask = counts <= (counts[present].min() if has_enough_domains else 0) + slack
        if len(within) > _FEW_DOMAINS:
            return within[domains.codes]
        # As pods go round a few zones, the same answers come up again and again.
        return context.nodes.cached((constraint.key, within.tobytes()), lambda: within[domains.codes])

    return Check(_REASON, passes, Reach.CLUSTER, Peers(siblings, constraint.key, slack, is_skew=True))


class PodTopologySpread:
    name = "PodTopologySpread"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.spreads or not (hard := [each for each in pod.spec.spreads if each.hard]):
            return []
        keyed = with_every_key(hard, context.nodes)
        checks = []
        for constraint in hard:
            checks += fixed(_NO_LABEL, context.nodes.domains(constraint.key).labelled)
            checks.append(
                _skew_check(constraint, keyed & included(constraint, pod, context.nodes), pod, context)
            )
        return checks

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        spec = pod.spec
        if not (hard := tuple(each for each in spec.spreads if each.hard)):
            return
        yield Refusal(self.name, _NO_LABEL, tuple(each.key for each in hard))
        selectors = (with_own_labels(each.selector, spec.labels, each.match_label_keys) for each in hard)
        terms = tuple(Term("", selector, (spec.namespace,)) for selector in selectors)
        counts_itself = tuple(matches(term.selector, spec.labels) for term in terms)
        basis = hard, terms, counts_itself, spec.node_selector, spec.node_terms, spec.tolerations
        changes = (*hints(term_topics(terms), Change.LANDED, Change.LEFT), ANY_NODE)
        yield Refusal(self.name, _REASON, basis, changes, resolvable=True)
