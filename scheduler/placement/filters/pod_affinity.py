"""Required inter-pod affinity and anti-affinity, the pod's own and that of the pods already placed."""

from collections.abc import Iterator

from scheduler.framework.context import Classes, PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, fixed
from scheduler.state.classes import PodClass
from scheduler.state.table import Mask, Rows

_NO_COMPANY = "node(s) didn't match pod affinity rules"


def _together(pod: PodClass, context: PlacementContext) -> Iterator[Check]:
    # One placed pod must match all the terms.
    company = frozenset.intersection(*(context.selected(term) for term in pod.affinity))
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
            reason = "node(s) didn't match pod anti-affinity rules"
            checks.append(_apart(reason, context.selected(term), term.key, context))
        objectors: dict[str, set[PodClass]] = {}
        for term, _, owners in context.terms_about(pod, context.state.index.anti_affinities):
            objectors.setdefault(term.key, set()).update(owners)
        for key in sorted(objectors):
            reason = "node(s) didn't satisfy existing pods anti-affinity rules"
            checks.append(_apart(reason, frozenset(objectors[key]), key, context))
        return checks
