"""What a new node's own DaemonSet pods mean for the rules that count pods."""

import numpy as np

from models.labels import HOSTNAME
from scheduler.framework.context import PlacementContext, awaited_daemons
from scheduler.framework.interface import Peers
from scheduler.placement.filters.node_affinity import wanted
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask


def beside_daemons(
    pod: PodClass, rules: list[Peers], admitted: Mask, roomy: Mask, market: PlacementContext
) -> tuple[Mask, list[Peers]]:
    """The offers whose DaemonSet pods suit the pod, and what is left of its rules for other pods."""
    left = []
    for rule in rules:
        daemons = awaited_daemons(rule.classes, market.nodes, market.state.index)
        if not daemons[admitted].any():
            left.append(rule)
        elif rule.most is None:
            near = (daemons > 0) | _has_company(rule, market)
            is_enough = (admitted & roomy & near).any()
            admitted = admitted & near if is_enough else admitted
            if not is_enough or rule.key != HOSTNAME:
                left.append(rule)
        elif rule.is_skew and rule.key != HOSTNAME:
            left.append(rule)
        else:
            taken = daemons - (_emptiest(pod, rule, daemons[admitted], market) if rule.is_skew else 0)
            admitted = admitted & (taken <= rule.most)
            left.append(rule._replace(most=rule.most - int(taken[admitted].max(initial=0))))
    return admitted, left


def _has_company(rule: Peers, market: PlacementContext) -> Mask:
    """The offers in a domain where the cluster has such a pod already."""
    cluster, offered = PlacementContext(market.state), market.nodes.domains(rule.key)
    rows = np.flatnonzero(cluster.tally(rule.classes).counts()).tolist()
    values = {cluster.nodes.nodes[row].labels.get(rule.key, "") for row in rows}
    return np.isin(offered.codes, [offered.numbers[each] for each in values & offered.numbers.keys()])


def _emptiest(pod: PodClass, rule: Peers, on_offers: Ints, market: PlacementContext) -> int:
    """The fewest counted pods on a node that the cluster has, or that could be bought."""
    cluster = PlacementContext(market.state)
    counts = cluster.tally(rule.classes).counts()[wanted(pod, cluster.nodes)]
    return int(counts.min(initial=on_offers.min()))
