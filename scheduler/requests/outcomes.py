"""What a request is told."""

import math
from functools import cache
from itertools import chain

from models.headroom import Headroom
from models.records import BatchSandbox, Node, OpenRequest, Packing, Pod
from models.results import Cost, PackingResult, Placement, Result, Unschedulable, runner_up
from models.warnings import Warnings
from scheduler.controllers.sandboxes import outcome as sandboxes
from scheduler.framework.cycle import RequestState
from scheduler.framework.profile import Profile
from scheduler.packing.soft_rules import soft_rules
from scheduler.requests import headroom
from scheduler.requests.caveats import caveats
from scheduler.state import ClusterState
from scheduler.state.load import NO_LOAD
from scheduler.state.placeholders import units_on


def stirred(state: ClusterState) -> set[str]:
    """The open requests whose wait this batch may have ended. The others cost it nothing."""
    requests, awaiting = state.all(OpenRequest), state.index.awaiting_packer
    if not requests or not awaiting:
        return set(requests)
    found: set[str] = set()
    for _, before in state.journal:
        if type(before) is Pod:
            if before.waiting and before.waiting.packing and before.name not in awaiting:
                return set(requests)
        elif type(before) is Headroom and before.packing:
            return set(requests)
        elif type(before) is BatchSandbox:
            found.update(state.sandbox_index.open_for_sandbox.of(before.name))
    return found


def awaits_packer(state: ClusterState, request: RequestState) -> bool:
    if request.buffers and any(each.packing for each in headroom.covered(state, request)):
        return True
    awaiting = state.index.awaiting_packer
    return bool(awaiting) and (
        not awaiting.isdisjoint(request.pods) or sandboxes.awaits_packer(state, request)
    )


def result(state: ClusterState, request: RequestState, profile: Profile) -> Result:
    pods, nodes = state.all(Pod), state.all(Node)
    placements: list[Placement] = []
    unschedulable: list[Unschedulable] = []
    bought: dict[str, dict[str, list[str]]] = {}  # pods by packing and node
    for name in request.pods:
        pod = pods.get(name)
        if pod is None or pod.phase:
            continue
        if pod.node is not None:
            node = nodes.get(pod.node)
            if node and node.purchase and node.purchase.revision > request.revision:
                bought.setdefault(node.purchase.packing, {}).setdefault(node.name, []).append(name)
            else:
                placements.append({"pod": name, "node": pod.node})
        elif waiting := pod.waiting:
            unschedulable.append(
                {"kind": "Pod", "name": name, "message": waiting.message, "reasons": waiting.reasons}
            )
    kept = headroom.covered(state, request)
    for node in (nodes[name] for each in kept for name in sorted(each.nodes)):
        if node.purchase and node.purchase.revision > request.revision:
            bought.setdefault(node.purchase.packing, {}).setdefault(node.name, [])
    allocations, poolless = sandboxes.report(state, request)
    told: Result = {
        "placements": placements,
        "packings": [_packing(state, state.all(Packing)[name], tenants) for name, tenants in bought.items()],
        "allocations": allocations,
        "unschedulable": unschedulable + poolless,
        "cost": _cost(state, bought),
        "warnings": list(
            dict.fromkeys((*request.warnings, *caveats(state, request, profile), *_unmet(state, bought)))
        ),
        "evictions": [
            {"pod": victim, "node": node, "reason": "Preemption", "for": preemptor}
            for victim, node, preemptor in request.evictions
        ],
    }
    if request.buffers:
        told["headroom"] = list(map(headroom.report, kept))
        told["warnings"] += headroom.warnings(state, request)
    return told


def _packing(state: ClusterState, packing: Packing, tenants: dict[str, list[str]]) -> PackingResult:
    nodes = [state.all(Node)[name] for name in tenants]
    fullness = {}
    for resource in sorted(nodes[0].allocatable):
        if room := sum(node.allocatable.get(resource, 0) for node in nodes):
            used = sum(state.index.loads.get(node.name, NO_LOAD).used(node, resource) for node in nodes)
            fullness[resource] = round(used / room, 4)
    return {
        "node_pool": packing.node_pool,
        "instance_type": packing.instance_type,
        "instance_type_options": list(packing.options),
        "node_quantity": len(nodes),
        "price": packing.price,
        "nodes": [{"name": node.name, "labels": node.labels, "pods": tenants[node.name]} for node in nodes],
        "fullness": fullness,
        "runner_up": runner_up(packing.options, packing.option_prices),
    }


def _cost(state: ClusterState, bought: dict[str, dict[str, list[str]]]) -> Cost:
    packings = [state.all(Packing)[name] for name in bought]
    hourly = round(math.fsum(packing.price * len(bought[packing.name]) for packing in packings), 9)
    if not packings:
        return {"hourly": hourly, "lower_bound": 0.0}
    # A plan's bound says nothing about a part of its pods, and the bounds of two plans do not add up.
    tenants = [(node, pods) for nodes in bought.values() for node, pods in nodes.items()]
    units = sum(count for node, _ in tenants for _, count in units_on(node, state))
    whole_plan = (
        len({packing.revision for packing in packings}) == 1
        and math.isclose(hourly, packings[0].plan_cost, abs_tol=1e-8)
        and sum(len(pods) for _, pods in tenants) + units >= packings[0].plan_pods
        and all(len(pods) == len(state.index.loads.get(node, NO_LOAD).pods) for node, pods in tenants)
    )
    cost: Cost = {"hourly": hourly, "lower_bound": packings[0].lower_bound if whole_plan else None}
    if premiums := [
        each.preference_cost * each.price * len(bought[each.name]) / each.plan_cost
        for each in packings
        if each.preference_cost and each.plan_cost
    ]:
        cost["preferences"] = round(math.fsum(premiums), 9)
    return cost


def _unmet(state: ClusterState, bought: dict[str, dict[str, list[str]]]) -> tuple[str, ...]:
    """A soft rule may go unmet by its nature, so these do not fail --strict."""
    warnings, pods = Warnings(), state.all(Pod)
    rules = cache(lambda spec: {rule.name: rule for rule in soft_rules(state.index.classes[spec])})
    for packing, tenants in bought.items():
        if unmet := state.all(Packing)[packing].unmet:
            for pod in chain.from_iterable(tenants.values()):
                for name, rule in rules(pods[pod].spec).items():
                    if name in unmet:
                        warnings.leave(f"the {rule}, in part or whole, since {unmet[name]}", pod)
    return warnings.lines()
