"""Required inter-pod affinity and anti-affinity, the pod's own and that of the pods already placed."""

from collections.abc import Iterator
from functools import partial

from scheduler.framework.context import Classes, PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, fixed
from scheduler.framework.refusal import (
    Change,
    Hint,
    Refusal,
    hints,
    label_topics,
    term_topics,
)
from scheduler.state.classes import PodClass, Term
from scheduler.state.selectors import matches
from scheduler.state.table import Mask, Rows

_NO_COMPANY = "node(s) didn't match pod affinity rules"
_RIVAL_THERE = "node(s) didn't match pod anti-affinity rules"
_REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


def _term_hints(terms: tuple[Term, ...], *changes: Change) -> tuple[Hint, ...]:
    reads_namespaces = any(term.namespace_selector for term in terms)
    return hints(term_topics(terms), *changes) + hints(["Namespace"] * reads_namespaces, Change.OBJECT)


def _together(pod: PodClass, context: PlacementContext) -> Iterator[Check]:
    # One placed pod must match all the terms. Held room is no company, since its pod may never come.
    company = context.shared(
        pod.affinity,
        lambda: Classes.intersection(*map(context.selected, pod.affinity)) - context.state.index.holds,
    )
    tally = context.tally(company)
    keys = sorted({term.key for term in pod.affinity})
    may_lead = pod in company

    def near(key: str) -> Check:
        def passes(_: Rows) -> Mask:
            if may_lead and not any(tally.in_domain(each).any() for each in keys):
                return context.nodes.everywhere
            return tally.in_domain(key) > 0

        return Check(_NO_COMPANY, passes, Reach.CLUSTER, Peers(company, key, None, may_lead))

    for key in keys:
        yield from fixed(_NO_COMPANY, context.nodes.domains(key).labelled)
        yield near(key)


def _apart(reason: str, rivals: Classes, key: str, context: PlacementContext) -> Check:
    tally = context.tally(rivals)
    return Check(reason, lambda _: tally.in_domain(key) == 0, Reach.CLUSTER, Peers(rivals, key, 0))


class InterPodAffinity:
    name = "InterPodAffinity"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.affinity and not context.state.index.anti_affinities.owners:
            return []
        checks = list(_together(pod, context)) if pod.affinity else []
        for term in pod.anti_affinity:
            checks.append(_apart(_RIVAL_THERE, context.selected(term), term.key, context))
        repellers: dict[str, set[Classes]] = {}
        for term, _, owners in context.terms_about(pod, context.state.index.anti_affinities):
            repellers.setdefault(term.key, set()).add(owners)
        for key, sets in sorted(repellers.items()):
            rivals = context.shared(frozenset(sets), partial(Classes.union, *sets))
            checks.append(_apart(_REPELLED, rivals, key, context))
        return checks

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        spec = pod.spec
        own_namespace = Hint(Change.OBJECT, ("Namespace", spec.namespace))
        if terms := pod.affinity:
            selects_itself = all(matches(term.selector, spec.labels) for term in terms)
            # When the last of its company leaves, a pod that selects itself may go first.
            changes = _term_hints(terms, Change.LANDED, Change.LEFT)
            yield Refusal(self.name, _NO_COMPANY, (terms, spec.namespace, selects_itself), changes)
        if terms := pod.anti_affinity:
            yield Refusal(self.name, _RIVAL_THERE, terms, _term_hints(terms, Change.LEFT), resolvable=True)
        changes = (*hints(label_topics(pod), Change.REPELLER_LEFT), own_namespace)
        yield Refusal(self.name, _REPELLED, (spec.namespace, *spec.labels.items()), changes, resolvable=True)
