"""Scores that keep the pods of a service apart. Upstream rounds to 32-bit floats at each step."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.labels import BETA_REGION, BETA_ZONE, REGION, ZONE
from models.records import Deployment, Node, ReplicaSet, ReplicationController
from models.specs import Selector
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative, Score
from scheduler.state.classes import PodClass, Term
from scheduler.state.selectors import matches
from scheduler.state.table import Ints, Mask

_NODE_WEIGHT, _ZONE_WEIGHT = np.float32(1 / 3), np.float32(2 / 3)


def _share(counts: Ints, total: int) -> NDArray[np.float32]:
    if total == 0:
        return np.full(len(counts), 10, np.float32)
    return np.float32(10) * ((total - counts).astype(np.float32) / np.float32(total))


def _zone(node: Node) -> str | None:
    # Today's nodes carry only the newer labels.
    region = node.labels.get(BETA_REGION) or node.labels.get(REGION, "")
    zone = node.labels.get(BETA_ZONE) or node.labels.get(ZONE, "")
    return f"{region}/{zone}" if region or zone else None


def _controller_selectors(pod: PodClass, context: PlacementContext) -> list[Selector]:
    prefix = f"{pod.spec.namespace}/"
    return [
        controller.selector
        # A Deployment stands in for the ReplicaSet that it would make.
        for kind in (ReplicationController, ReplicaSet, Deployment)
        for name, controller in context.state.all(kind).items()
        if name.startswith(prefix) and controller.selector and matches(controller.selector, pod.spec.labels)
    ]


class SelectorSpread:
    name = "SelectorSpread"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        selectors = context.services(pod) + _controller_selectors(pod, context)
        if not selectors:
            return 10
        nodes = context.nodes
        tally = context.tally(frozenset().union(*(context.siblings(pod, selector) for selector in selectors)))
        zones = nodes.cached("classic zones", lambda: nodes.group_by([_zone(node) for node in nodes.nodes]))

        def of(feasible: Mask) -> Ints:
            counts = tally.counts()
            score = _share(counts, int(counts.max()))
            in_zone = zones.totals(counts * feasible)
            if fullest := int(in_zone[1:].max(initial=0)):
                blended = score * _NODE_WEIGHT + _ZONE_WEIGHT * _share(in_zone, fullest)[zones.codes]
                score = np.where(zones.labelled, blended, score)
            return score.astype(np.int64)

        return Relative(of)


@dataclass(frozen=True)
class ServiceAntiAffinity:
    label: str
    name = "ServiceAntiAffinity"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        first_service = next(iter(context.services(pod)), None)
        peers = context.selected(Term("", first_service, (pod.spec.namespace,)))
        tally, domains = context.tally(peers), context.nodes.domains(self.label)
        on_unknown_nodes = sum(sum(peer.nodes.values()) for peer in peers) - int(tally.counts().sum())

        def of(feasible: Mask) -> Ints:
            counts = tally.counts()
            shares = _share(domains.totals(counts * feasible), int(counts.sum()) + on_unknown_nodes)
            return shares.astype(np.int64)[domains.codes] * domains.labelled

        return Relative(of)
