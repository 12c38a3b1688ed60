"""Topology spread constraints that say ScheduleAnyway, and the defaults for a pod that states none."""

import math
from dataclasses import dataclass

import numpy as np

from models.labels import HOSTNAME, ZONE
from models.records import Job, Workload
from models.specs import Selector, Spread
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative, Score
from scheduler.placement.filters.spread import included, with_every_key
from scheduler.state.classes import PodClass, with_own_labels
from scheduler.state.table import Ints, Mask

SYSTEM_DEFAULTS = (Spread(HOSTNAME, 3, hard=False), Spread(ZONE, 5, hard=False))


def default_selector(pod: PodClass, context: PlacementContext) -> Selector:
    """What the pod's services and its controller all select."""
    selectors = context.services(pod)
    if pod.spec.controller:
        kind, _, name = pod.spec.controller.partition("/")
        owner = context.state.get(kind, f"{pod.spec.namespace}/{name}")
        if isinstance(owner, Workload) and not isinstance(owner, Job) and owner.selector:
            selectors.append(owner.selector)
    return tuple(requirement for selector in selectors for requirement in selector)


@dataclass(frozen=True)
class PodTopologySpread:
    defaults: tuple[Spread, ...] | None = None  # None: the system's
    name = "PodTopologySpread"

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        spec, nodes = pod.spec, context.nodes
        if spec.spreads:
            soft = [each for each in spec.spreads if not each.hard]
            selectors = [with_own_labels(each.selector, spec.labels, each.match_label_keys) for each in soft]
        elif selector := default_selector(pod, context):
            soft = [
                each
                for each in (SYSTEM_DEFAULTS if self.defaults is None else self.defaults)
                if not each.hard
            ]
            selectors = [selector] * len(soft)
        else:
            return None
        if not soft:
            return None
        # Under the system's defaults a node without a zone is still spread by hostname.
        keyed = with_every_key(soft if spec.spreads or self.defaults is not None else (), nodes)
        terms = [
            (each, context.tally(context.siblings(pod, selects)), keyed & included(each, pod, nodes))
            for each, selects in zip(soft, selectors, strict=True)
        ]

        def of(feasible: Mask) -> Ints:
            scored = feasible & keyed
            if not scored.any():
                return np.zeros(nodes.size, np.int64)
            cost = np.zeros(nodes.size)
            for constraint, tally, eligible in terms:
                domains = nodes.domains(constraint.key)
                if constraint.key == HOSTNAME:
                    counts, size = tally.counts(), np.count_nonzero(scored)
                else:
                    counts = domains.totals(tally.counts() * eligible)[domains.codes]
                    size = np.count_nonzero(np.bincount(domains.codes[scored]))
                cost += (counts * math.log(size + 2) + (constraint.max_skew - 1)) * domains.labelled
            raw = (cost + 0.5).astype(np.int64)
            contenders = raw[scored]
            low, high = int(contenders.min()), int(contenders.max())
            return (100 * (high + low - raw) // high if high else np.full(nodes.size, 100)) * keyed

        return Relative(of)
