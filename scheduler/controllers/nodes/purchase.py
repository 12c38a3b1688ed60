"""Checks a proposal against the cluster as it is now, and buys what still holds."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from models.batches import Proposal, ProposedNode
from models.records import Node, Packing, Pod, Waiting
from scheduler.controllers.sandboxes.causes import origins
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.priority import priority
from scheduler.framework.profile import Profile
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.offers import Offer
from scheduler.packing.options import MOST_OPTIONS, meeting_min_values, mix_of, narrow_to_limits, substitutes
from scheduler.packing.refusals import obstacle, refusal, why_not_alone
from scheduler.packing.soft_rules import soft_rules
from scheduler.placement.queue import line_up, serve
from scheduler.state.classes import PodClass

# A node's name is also the value of labels, which hold 63 characters, and six are added to its pool's.
_LONGEST_PREFIX = 57


class _Order(NamedTuple):
    offer: int | None  # None if it can no longer be bought
    pods: list[str]
    options: tuple[str, ...] | None  # None once pods have been dropped: choose the type again


_Group = list[_Order]


def buy(cycle: Cycle, proposal: Proposal) -> None:
    state, profile = cycle.state, cycle.profile
    fitting, pods = Fitting(state, profile), state.all(Pod)
    is_unchanged = state.revision == proposal.revision and not state.journal
    repriced = not is_unchanged and proposal.market != fitting.market.digest
    asked = {name for name in state.index.awaiting_packer if pods[name].arrival <= proposal.arrivals}
    asked = asked.difference(proposal.deferred, *state.index.gangs.waiting.values())
    groups, unclaimed = [], set(asked)
    for nodes in proposal.groups:
        group = []
        for node in nodes:
            if tenants := [name for name in dict.fromkeys(node.pods) if name in unclaimed]:
                unclaimed.difference_update(tenants)
                options = node.options if len(tenants) == len(node.pods) else None
                group.append(_Order(fitting.market.find(node), tenants, options))
        if group:
            groups.append(group)

    # Pods that fail the filters are dropped and the rest is checked again, since a spread may need them.
    objections: dict[str, Waiting] = {}
    bound = None if repriced else proposal.lower_bound
    while True:
        groups = _affordable(fitting, groups, repriced)
        orders = [order for group in groups for order in group]
        with state.trial() as trial:
            planned = _plan_nodes(cycle, fitting, orders, proposal, bound)
            if not (failed := _move_in(cycle, profile, planned, orders, objections)):
                trial.keep()
                break
        groups = [rest for group in groups if (rest := _without(group, failed))]
    if orders:
        narrow_to_limits(state, fitting.market)
    # These leave the packer, which would only propose the same node again.
    for name, waiting in objections.items():
        state.put("pod.refused", replace(pods[name], waiting=waiting), pods[name].request)
        cycle.wants_retry |= waiting.retry
    unanswered = asked & state.index.awaiting_packer
    _answer_the_rest(cycle, proposal, unanswered, is_stuck=is_unchanged and not orders, repriced=repriced)


def plan_group(cycle: Cycle, nodes: Sequence[ProposedNode], proposal: Proposal) -> list[Node] | None:
    """Plan these nodes, at today's prices and with no pod on them yet. None unless all can be had."""
    if not nodes:
        return []
    fitting = Fitting(cycle.state, cycle.profile)
    group = [_Order(fitting.market.find(node), list(node.pods), node.options or None) for node in nodes]
    if not (kept := _affordable(fitting, [group], proposal.market != fitting.market.digest)):
        return None
    planned = _plan_nodes(cycle, fitting, kept[0], proposal, None)
    narrow_to_limits(cycle.state, fitting.market)
    return planned


def buy_whole(cycle: Cycle, profile: Profile, proposal: Proposal, detail: dict[str, str]) -> str | None:
    """Buy all its nodes for those of their pods that still have none. Call it in a trial.

    None if that is done. Otherwise it gives an extender's objection, or else the empty text.
    """
    state, group = cycle.state, []
    fitting, pods = Fitting(state, profile), state.all(Pod)
    for node in proposal.nodes:
        if tenants := [name for name in node.pods if pods[name].node is None]:
            options = node.options if len(tenants) == len(node.pods) else None
            group.append(_Order(fitting.market.find(node), tenants, options or None))
    if not group:
        return None
    repriced = proposal.market != fitting.market.digest
    if not (kept := _affordable(fitting, [group], repriced)):
        return ""
    planned = _plan_nodes(cycle, fitting, kept[0], proposal, None if repriced else proposal.lower_bound)
    objections: dict[str, Waiting] = {}
    if _move_in(cycle, profile, planned, kept[0], objections, detail):
        return next((each.refusal or each.verdict for each in objections.values()), "")
    narrow_to_limits(state, fitting.market)
    return None


def _without(group: _Group, failed: set[str]) -> _Group:
    """A node alone goes on without the pods that failed, and a group of several ends with any of them."""
    if all(failed.isdisjoint(order.pods) for order in group):
        return group
    staying = [name for name in group[0].pods if name not in failed]
    return [_Order(group[0].offer, staying, None)] if staying and len(group) == 1 else []


def _affordable(fitting: Fitting, groups: list[_Group], repriced: bool) -> list[_Group]:
    """The groups that the limits allow. Those left out go back to the packer."""
    state, limits = fitting.state, PurchaseLimits(fitting.state, fitting.market)
    pods, known = state.all(Pod), dict[object, dict[str, int]]()
    kept: list[_Group] = []
    passed_over: list[_Group] = []
    limits.expect(order.offer for group in groups for order in group if order.offer is not None)
    for group in groups:
        used, chosen = limits.used, []
        for order in group:
            if (choice := _choose(fitting, order, limits, known, repriced)) is None:
                limits.used = used
                passed_over.append(group)
                break
            chosen.append(choice)
        else:
            kept.append(chosen)
    if not (limits and passed_over):
        return kept

    def priorities(group: _Group) -> Iterator[int]:
        return (priority(state.specs[pods[name].spec], state) for order in group for name in order.pods)

    # What is left under a limit goes to the most important pods, which may yet fit on other nodes.
    highest = max(max(priorities(group)) for group in passed_over)
    kept = [group for group in kept if min(priorities(group)) >= highest]
    # A pool that grows by less has smaller spot shares.
    return _affordable(fitting, kept, repriced) if limits.has_shares else kept


def _choose(
    fitting: Fitting,
    order: _Order,
    limits: PurchaseLimits,
    known: dict[object, dict[str, int]],
    repriced: bool,
) -> _Order | None:
    """The order as it can be bought today, with options that hold its pods, and charged to the limits."""
    market, (offer, pods, options) = fitting.market, order
    if offer is None:
        return None
    mix = mix_of(pods, fitting.state)
    if (key := (offer, *mix.items())) not in known:
        known[key] = {market.offers[row].type.name: row for row in substitutes(fitting, offer, mix).tolist()}
    able, own = known[key], market.offers[offer].type.name
    undercut = repriced and (own not in able or market.prices[min(able.values())] < market.prices[offer])
    if options is None or undercut:
        affordable = limits.affordable()
        options = tuple(name for name, row in able.items() if affordable[row])[:MOST_OPTIONS]
        offer = able[options[0]] if options else offer
    else:
        others = [name for name in dict.fromkeys(options) if name != own and name in able]
        options = (own, *(sorted(others, key=able.__getitem__) if repriced else others))
    if not (options := options and meeting_min_values(fitting, offer, mix, options, limits)):
        return None
    charged = (
        [market.row_like(offer, name) for name in options]
        if market.offers[offer].pool.min_values
        else [offer]
    )
    return _Order(offer, pods, options) if limits.spend_heaviest(charged) else None


def _plan_nodes(
    cycle: Cycle, fitting: Fitting, orders: list[_Order], proposal: Proposal, bound: float | None
) -> list[Node]:
    state, market = cycle.state, fitting.market
    rows = [order.offer for order in orders if order.offer is not None]
    pod_count = sum(len(order.pods) for order in orders)
    cost = round(math.fsum(market.offers[row].price for row in rows), 9)
    if pod_count != (proposed_pods := sum(len(node.pods) for node in proposal.nodes)):
        bound = None  # it was worked out for all the proposal's pods
    premium = round(proposal.preference_cost * pod_count / max(proposed_pods, 1), 9)
    deadline = cycle.now + state.settings.launch_timeout if state.settings.readiness == "Reported" else None
    unmet: dict[object, dict[str, str]] = {}  # by packing
    for row, (_, tenants, options) in zip(rows, orders, strict=True) if proposal.unmet else ():
        stated = {rule.name for pod in mix_of(tenants, state) for rule in soft_rules(pod)}
        own = unmet.setdefault(_packing_key(market.offers[row], options), {})
        own |= {name: proposal.unmet[name] for name in sorted(stated & proposal.unmet.keys())}
    packings: dict[object, str] = {}
    nodes = []
    for row, (_, tenants, options) in zip(rows, orders, strict=True):
        offer = market.offers[row]
        if (key := _packing_key(offer, options)) not in packings:
            name = packings[key] = cycle.fresh_name("Packing", "packing")
            prices = tuple(market.price(row, each) for each in options or ())
            what = offer.pool.name, offer.type.name, options or (), offer.price
            packing = Packing(name, *what, cycle.revision, proposal.packer, cost, pod_count, bound, prices)
            state.put("packing.planned", replace(packing, preference_cost=premium, unmet=unmet.get(key, {})))
        name = cycle.fresh_name("Node", offer.pool.name[:_LONGEST_PREFIX].rstrip(".-"))
        node = market.launch(row, name, packings[key], cycle.revision, cycle.now, deadline)
        if offer.pool.min_values and node.purchase:
            requests = Counter(fitting.request(mix_of(tenants, state))) + Counter(
                node.purchase.daemon_requests
            )
            node = replace(node, purchase=replace(node.purchase, requests=dict(requests)))
        nodes.append(_plan(cycle, node, tenants))
    return nodes


def _packing_key(offer: Offer, options: tuple[str, ...] | None) -> object:
    return offer.pool.name, offer.capacity_type, offer.price, options


def _plan(cycle: Cycle, node: Node, tenants: list[str]) -> Node:
    """Record a node with the pools, claims and requests that it is bought for."""
    assert node.purchase is not None
    behind = origins(map(cycle.state.all(Pod).__getitem__, tenants))
    purchase = replace(
        node.purchase,
        pools=behind.pools,
        pool_count=behind.pool_count,
        claims=behind.claims,
        claim_count=behind.claim_count,
    )
    node = replace(node, purchase=purchase)
    detail = {
        key: list(value) if isinstance(value, tuple) else value for key, value in behind._asdict().items()
    }
    cycle.state.put("node.planned", node, detail=detail)
    return node


def _move_in(
    cycle: Cycle,
    profile: Profile,
    nodes: list[Node],
    orders: list[_Order],
    objections: dict[str, Waiting],
    detail: dict[str, str] | None = None,
) -> set[str]:
    """Put each pod on its node if the filters and extenders agree, and return those that they refuse.

    What a pod is to be told of an extender's refusal is added to the objections.
    """
    state = cycle.state
    framework, pods, classes = (
        Framework(PlacementContext(state), profile),
        state.all(Pod),
        state.index.classes,
    )

    failed: set[str] = set()

    def attempt(pod_class: PodClass, slot: tuple[Pod, str]) -> bool:
        pod, node = slot
        if not framework.filters(pod_class).allows(framework.context.nodes.rows[node]):
            return False
        if cycle.calls.extenders and (
            objection := _objection(cycle, pod_class, pod, node, framework.context)
        ):
            objections[pod.name] = objection
            failed.add(pod.name)
        else:
            state.assign("pod.packed", ((pod, node, None),), detail=detail)
        return True

    lines = line_up(
        (
            (pod.spec, node.name),
            classes[pod.spec],
            priority(state.specs[pod.spec], state),
            pod.arrival,
            (pod, node.name),
        )
        for node, order in zip(nodes, orders, strict=True)
        for pod in map(pods.__getitem__, order.pods)
    )
    stuck = serve(lines, attempt, framework.counted_by, framework.depends_on_others)
    return failed | {pod.name for line in stuck for _, (pod, _) in line.entries}


def _objection(
    cycle: Cycle, pod_class: PodClass, pod: Pod, node: str, context: PlacementContext
) -> Waiting | None:
    alone = np.arange(context.nodes.size) == context.nodes.rows[node]
    extender_round = ExtenderRound(cycle.calls, pod_class, pod, context, alone)
    if extender_round.feasible.any():
        return None
    assert pod.waiting is not None
    if extender_round.error:
        # With no refusal on it, the pod goes back to the packer when it is next tried.
        verdict = f"{pod.waiting.verdict.removesuffix('.')}. No node was bought, since {extender_round.error}"
        return Waiting(verdict, pod.waiting.reasons, retry=True)
    cause = f"an extender refuses the new node ({extender_round.rejections[0][0]})"
    return replace(pod.waiting, packing=False, refusal=refusal(cause))


def _refused_again(names: set[str], fitting: Fitting) -> dict[str, str]:
    """Those of these pods for which no node can be bought as things stand now, even alone, and why."""
    state, cause = fitting.state, cache(lambda pod_class: why_not_alone(pod_class, fitting))
    pods, classes = state.all(Pod), state.index.classes
    return {name: why for name in names if (why := cause(classes[pods[name].spec]))}


def _answer_the_rest(
    cycle: Cycle, proposal: Proposal, names: set[str], *, is_stuck: bool, repriced: bool
) -> None:
    """Give the refusals that still hold. Other pods stay with the packer, unless that would never end."""
    state, refusals = cycle.state, proposal.refusals
    fitting = Fitting(state, cycle.profile)
    lasting = cache(lambda pod: "" if fitting.market.crowds_out(pod) else obstacle(pod, fitting))
    if refusals and (repriced or state.counters.market_revision > proposal.revision):
        # Dropping them all would leave a request open for as long as the cluster keeps changing.
        refusals = _refused_again(names & refusals.keys(), fitting)
    if is_stuck and (lost := names - refusals.keys()):
        cycle.faults.append(
            f"a {proposal.packer} plan for {len(lost)} pods failed the check on an unchanged cluster"
        )
        refusals = refusals | dict.fromkeys(lost, refusal("the packer's plan for it failed the final check"))
    for pod in sorted(
        (state.all(Pod)[name] for name in names & refusals.keys()), key=lambda pod: pod.arrival
    ):
        assert pod.waiting is not None
        waiting = replace(
            pod.waiting,
            packing=False,
            refusal=refusals[pod.name],
            obstacle=lasting(state.index.classes[pod.spec]),
        )
        state.put("pod.refused", replace(pod, waiting=waiting), pod.request)
    # Pods that came after the snapshot get a window of their own.
    if state.counters.arrivals > proposal.arrivals and names <= refusals.keys():
        state.counters = replace(state.counters, pack_opened=state.counters.pack_joined)
