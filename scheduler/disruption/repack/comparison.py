"""Packs a dump's pods afresh, and sets the cost beside today's."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from models.batches import Changes
from models.machines import EC2NodeClass
from models.records import InstanceType, NodePool
from models.results import Repack, RepackResult, Result
from models.warnings import Warnings
from scheduler.config import Config
from scheduler.disruption.repack.bound import new_node_bound
from scheduler.disruption.repack.dump import Dump
from scheduler.disruption.repack.rehearsal import Rehearsal
from scheduler.disruption.repack.scenario import Scenario
from scheduler.engine import simulate
from scheduler.framework.cycle import Forbidden
from scheduler.packing.overlays import Overlays
from scheduler.packing.prices import Quote, market_state, overstated, quote
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.node_pools import class_among

# A kept node uses up limits and may strand more pods, so the rounds could go on node by node.
_MOST_ROUNDS = 8
_UNSETTLED = "no plan was found that holds every pod within the rules and limits"


def repack(changes: Changes, now: datetime, config: Config, *, explain: bool = False) -> RepackResult:
    """Every running pod is either on a kept node or in the plan. Raises Forbidden for what is no dump."""
    warnings = Warnings()
    dump = Dump(changes, warnings)
    if not (catalog := dump.all(InstanceType)):
        raise Forbidden("--repack needs prices: add --catalog, or InstanceType objects.")
    if not dump.running:
        raise Forbidden(
            "--repack needs Nodes and the Pods that run on them, as from: kubectl get nodes,pods -A -o json"
        )
    overlays = Overlays.of(market_state(changes)).in_force
    quotes = {
        name: quote(node, catalog, dump.settings.node_fee, overlays) for name, node in dump.nodes.items()
    }
    unpriced = {name: each.lack for name, each in quotes.items() if each.price is None}
    # With no worker priced there is nothing to compare, but the cost afresh is still worth knowing.
    comparable = not dump.workers or not dump.workers <= unpriced.keys()
    for name, lack in unpriced.items():
        outcome = "it is kept and counts in neither cost" if comparable else "the cost now is unknown"
        warnings.add(f"{lack}, so {outcome}", f"Node {name}")
    scenario, homes = Scenario(dump), {pod.name: node for pod, node in dump.running}
    rehearsal = Rehearsal(dump, scenario.as_it_runs(with_new_pods=False), now, config)
    kept = rehearsal.protected() | (unpriced if comparable else {}) | dump.anchors()
    blocked, moves = rehearsal.staying(), rehearsal.moves(warnings)

    rounds = 0
    while True:
        afresh = scenario.changes(kept.keys(), closed=unpriced.keys())
        result = simulate(ClusterState(), afresh, now, config, explain=explain)
        if not result["unschedulable"]:
            break
        for each in result["unschedulable"]:
            # What follows kube-scheduler's sentence says why no node can be bought.
            cause = each["message"].partition(". ")[2] or each["message"]
            kept.setdefault(homes[each["name"]], f"{each['name']} cannot move. {cause}")
        if (rounds := rounds + 1) == _MOST_ROUNDS:
            kept = dict.fromkeys(dump.nodes, _UNSETTLED) | kept
    if result["packings"]:
        classes, pools = dump.all(EC2NodeClass), dump.all(NodePool)
        for name, node in dump.nodes.items():
            if excess := overstated(node, catalog, class_among(classes, pools.get(pool_name(node) or ""))):
                warnings.add(f"{excess}, so new nodes may hold less than planned", f"Node {name}")
    result["warnings"] += warnings.lines()
    bound = new_node_bound(afresh, result["cost"])
    return {
        **result,
        "moves": moves,
        "blocked": blocked,
        "repack": _summary(dump, quotes, kept, result, bound, comparable),
    }


def _total(prices: Iterable[float | None]) -> float:
    return round(math.fsum(price for price in prices if price is not None), 9)


def _summary(
    dump: Dump,
    quotes: dict[str, Quote],
    kept: dict[str, str],
    result: Result,
    bound: float | None,
    comparable: bool,
) -> Repack:
    now = _total(each.price for each in quotes.values())
    staying = _total(quotes[name].price for name in kept)
    afresh = _total([staying, result["cost"]["hourly"]])
    pods = Counter(node for pod, node in dump.running if pod.name not in dump.agent_pods)
    return {
        "now": now if comparable else None,
        "afresh": afresh,
        "saving": _total([now, -afresh]) if comparable else None,
        "lower_bound": None if bound is None else _total([staying, bound]),
        "nodes": [
            {
                "name": name,
                "instance_type": each.instance_type,
                "price": each.price,
                "pods": pods[name],
                "kept": kept.get(name),
            }
            for name, each in sorted(quotes.items())
        ],
        "unpriced": sorted(name for name, each in quotes.items() if each.price is None),
        "pending": dump.pending,
    }
