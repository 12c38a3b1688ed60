"""Checks a proposal against the cluster as it is now, and buys what still holds."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from models.batches import Proposal
from models.records import Node, Packing, Pod, Waiting
from scheduler.controllers.sandboxes.causes import origins
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.priority import priority
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.options import MOST_OPTIONS, mix_of, narrow_to_limits, substitutes
from scheduler.packing.refusals import refusal, why_not_alone
from scheduler.placement.profiles import Profile
from scheduler.placement.queue import line_up, serve
from scheduler.state.classes import PodClass

# A node's name is also the value of labels, which hold 63 characters, and six are added to its pool's.
_LONGEST_PREFIX = 57


class _Order(NamedTuple):
    offer: int
    pods: list[str]
    options: tuple[str, ...] | None  # None once pods have been dropped: choose the type again


def buy(cycle: Cycle, proposal: Proposal, profile: Profile) -> None:
    state, fitting = cycle.state, Fitting(cycle.state, profile)
    pods = state.all(Pod)
    asked = {name for name in state.index.awaiting_packer if pods[name].arrival <= proposal.arrivals}
    orders, unclaimed = [], set(asked)
    for node in proposal.nodes:
        tenants = [name for name in dict.fromkeys(node.pods) if name in unclaimed]
        if tenants and (row := fitting.market.find(node)) is not None:
            unclaimed.difference_update(tenants)
            orders.append(_Order(row, tenants, node.options if len(tenants) == len(node.pods) else None))

    # Pods that fail the filters are dropped and the rest is checked again, since a spread may need them.
    objections: dict[str, Waiting] = {}
    while True:
        savepoint = state.savepoint()
        orders = _affordable(cycle, fitting, orders)
        failed = _move_in(cycle, profile, _plan_nodes(cycle, fitting, orders, proposal), orders, objections)
        if not failed:
            break
        state.undo(savepoint)
        orders = [
            _Order(order.offer, staying, order.options if len(staying) == len(order.pods) else None)
            for order in orders
            if (staying := [name for name in order.pods if name not in failed])
        ]
    if orders:
        narrow_to_limits(state, fitting.market)
    # These leave the packer, which would only propose the same node again.
    for name, waiting in objections.items():
        state.put("pod.refused", replace(pods[name], waiting=waiting), pods[name].request)
        cycle.wants_retry |= waiting.retry
    _answer_the_rest(cycle, proposal, profile, asked & state.index.awaiting_packer, bought_any=bool(orders))


def _affordable(cycle: Cycle, fitting: Fitting, orders: list[_Order]) -> list[_Order]:
    """The orders that the limits allow, each shrunk if it has lost pods, and with options that hold it."""
    market, limits, kept = fitting.market, PurchaseLimits(cycle.state, fitting.market), []
    known: dict[object, dict[str, int]] = {}
    for offer, pods, options in orders:
        mix = mix_of(pods, cycle.state)
        key = (offer, *mix.items())
        if key not in known:
            known[key] = {
                market.offers[row].type.name: row for row in substitutes(fitting, offer, mix).tolist()
            }
        able, own = known[key], market.offers[offer].type.name
        if options is None:
            affordable = limits.affordable()
            options = tuple(name for name, row in able.items() if affordable[row])[:MOST_OPTIONS]
            offer = able[options[0]] if options else offer
        else:
            options = tuple(name for name in dict.fromkeys((own, *options)) if name == own or name in able)
        if options and limits.spend(offer):
            kept.append(_Order(offer, pods, options))
    return kept


def _plan_nodes(cycle: Cycle, fitting: Fitting, orders: list[_Order], proposal: Proposal) -> list[Node]:
    state, market = cycle.state, fitting.market
    pod_count = sum(len(order.pods) for order in orders)
    cost = round(math.fsum(market.offers[order.offer].price for order in orders), 9)
    # The bound was worked out for all the proposal's pods.
    bound = proposal.lower_bound if pod_count == sum(len(node.pods) for node in proposal.nodes) else None
    deadline = cycle.now + state.settings.launch_timeout if state.settings.readiness == "Reported" else None
    packings: dict[object, str] = {}
    nodes = []
    for row, tenants, options in orders:
        offer = market.offers[row]
        key = offer.pool.name, offer.capacity_type, offer.price, options
        if key not in packings:
            name = packings[key] = cycle.fresh_name("Packing", "packing")
            prices = tuple(market.price(row, each) for each in options or ())
            what = offer.pool.name, offer.type.name, options or (), offer.price
            state.put(
                "packing.planned",
                Packing(name, *what, cycle.revision, proposal.packer, cost, pod_count, bound, prices),
            )
        name = cycle.fresh_name("Node", offer.pool.name[:_LONGEST_PREFIX].rstrip(".-"))
        nodes.append(_plan(cycle, market.launch(row, name, packings[key], cycle.revision, deadline), tenants))
    return nodes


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
    cycle: Cycle, profile: Profile, nodes: list[Node], orders: list[_Order], objections: dict[str, Waiting]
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
            state.put("pod.packed", replace(pod, node=node, waiting=None), pod.request)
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
    stuck = serve(lines, attempt, framework.counts_any, framework.depends_on_others)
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
    cycle: Cycle, proposal: Proposal, profile: Profile, names: set[str], bought_any: bool
) -> None:
    """Give the refusals that still hold. Other pods stay with the packer, unless that would never end."""
    state = cycle.state
    refusals = proposal.refusals
    if refusals and state.counters.market_revision > proposal.revision:
        # Dropping them all would leave a request open for as long as the cluster keeps changing.
        refusals = _refused_again(names & refusals.keys(), Fitting(state, profile))
    if not bought_any and state.revision == proposal.revision and (lost := names - refusals.keys()):
        cycle.faults.append(
            f"a {proposal.packer} plan for {len(lost)} pods failed the check on an unchanged cluster"
        )
        refusals = refusals | dict.fromkeys(lost, refusal("the packer's plan for it failed the final check"))
    for pod in sorted(
        (state.all(Pod)[name] for name in names & refusals.keys()), key=lambda pod: pod.arrival
    ):
        assert pod.waiting is not None
        waiting = replace(pod.waiting, packing=False, refusal=refusals[pod.name])
        state.put("pod.refused", replace(pod, waiting=waiting), pod.request)
    # Pods that came after the snapshot get a window of their own.
    if state.counters.arrivals > proposal.arrivals and names <= refusals.keys():
        state.counters = replace(state.counters, pack_opened=state.counters.pack_joined)
