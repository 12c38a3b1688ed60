"""The packer's side of a gang: the cheapest way to give it nodes, old and new together."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from models.batches import Proposal, ProposedGang
from models.gangs import GangReservation
from models.labels import HOSTNAME
from models.records import Node, Pod
from scheduler.controllers.gangs.buying import carry_out
from scheduler.controllers.gangs.members import (
    Members,
    in_turn,
    is_with_the_packer,
    members_of,
    record_of,
    unobstructed,
)
from scheduler.controllers.gangs.order import fairly
from scheduler.controllers.gangs.seating import core_of, profile_for, room_by_domain, seat, seat_pods
from scheduler.controllers.gangs.starvation import Kept, kept_with_pools, lift_overtakers
from scheduler.controllers.gangs.telling import shortfall
from scheduler.controllers.nodes.purchase import buy_whole
from scheduler.controllers.nodes.removal import has_pods, remove_node
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.packing.fitting import Fitting
from scheduler.packing.options import mix_of
from scheduler.packing.proposal import make_proposal
from scheduler.packing.refusals import limited, refusal
from scheduler.state.bridging import preemption
from scheduler.state.index import pool_name
from scheduler.state.placeholders import placeholders

_MOST_ROUNDS = 4
# So many of the domains that look cheapest are solved, and further ones only while none will do.
_DOMAINS_COMPARED, _MOST_DOMAINS = 8, 32
_NO_SUCH_NODE = refusal("no type holds all the gang's pods on one node")


class _Option(NamedTuple):
    lacking: int
    unseated: int
    cost: float
    proposed: ProposedGang


def propose_with_gangs(cycle: Cycle) -> Proposal:
    """Gangs go ahead of the other pods of their priority. Those behind a more important pod are deferred."""
    state, profile, pods, waiting = (
        cycle.state,
        cycle.profile,
        cycle.state.all(Pod),
        cycle.state.index.gangs.waiting,
    )
    gangs = in_turn((name for name in waiting if is_with_the_packer(name, state)), state)
    members = set[str]().union(*waiting.values())
    ranks = {
        name: priority(state.specs[pods[name].spec], state) for name in state.index.awaiting_packer - members
    }
    highest = max(ranks.values(), default=-math.inf)
    floor = max((gang.priority for gang in gangs if gang.priority < highest), default=-math.inf)
    planned: list[ProposedGang] = []
    with state.trial():
        blank = make_proposal(state, profile, ())
        for name in (each.name for each in fairly(gangs, state) if each.priority >= highest):
            if (gang := members_of(name, state)) and gang.pending:
                planned.append(ProposedGang(name) if gang.obstacle() else _plan(cycle, gang))
                if planned[-1].fits:
                    carry_out(cycle, gang, planned[-1], blank)
        if any(each.fits and each.nodes for each in planned):
            # These will get room that is left on the gangs' nodes.
            seat_pods(cycle, sorted(map(pods.__getitem__, ranks), key=lambda pod: pod.arrival), profile)
        deferred = {name for name, rank in ranks.items() if rank <= floor or pods[name].node}
        with placeholders(state, missing=True):
            proposal = make_proposal(state, profile, state.index.awaiting_packer - members - deferred)
    return replace(proposal, gangs=tuple(planned), deferred=tuple(sorted(deferred)))


def _plan(cycle: Cycle, gang: Members) -> ProposedGang:
    state, best = cycle.state, cheapest(cycle, gang)
    is_starved = record_of(gang, state).starvation == "Asked" and gang.name not in state.all(GangReservation)
    if best.fits or not is_starved or not (kept := room_if_not_overtaken(cycle, gang)):
        return best
    return replace(best, kept_nodes=kept[0], kept_pools=kept[1])


def room_if_not_overtaken(cycle: Cycle, gang: Members) -> Kept | None:
    """With purchases. None if more than the pods that overtook the gang is in its way."""
    state = cycle.state
    with state.trial():
        vacated = [state.all(Node)[name] for name in sorted(lift_overtakers(gang, state))]
        released = [node for node in vacated if node.purchase and not has_pods(state, node.name)]
        for node in released:
            remove_node(state, node, "node.released", None)
        freed = unobstructed(gang, state) if vacated else None
        if not freed or not (then := cheapest(cycle, freed)).fits:
            return None
        seat(cycle, freed, then.domain)
        pools, is_capped = {node.node_pool for node in then.nodes}, state.settings.max_hourly_cost is not None
        nodes = [pod.node or "" for pod in freed.seated(state)]
        nodes += [node.name for node in released if is_capped or pool_name(node) in pools]
    return kept_with_pools(cycle, nodes, pools)


def cheapest(cycle: Cycle, gang: Members) -> ProposedGang:
    options: list[_Option] = []
    is_mixed = 0 < gang.lacks() < len(gang.pending) and len({pod.spec for pod in gang.pending}) > 1
    for domain in _domains(cycle, gang)[:_MOST_DOMAINS]:
        if len(options) >= _DOMAINS_COMPARED and any(not each.lacking for each in options):
            break
        options.append(option := _in_domain(cycle, gang, domain))
        if option.lacking and is_mixed:
            # Under a limit, members that it could do without may have crowded out those that it needs.
            core = core_of(gang, cycle.state)
            if not (lean := _in_domain(cycle, gang, domain, {pod.name for pod in core})).lacking:
                options.append(lean)
    best = min(options, key=lambda each: each[:3]).proposed
    best = replace(best, can_buy=any(each.proposed.can_buy for each in options))
    return replace(best, lower_bound=None) if len(options) > 1 else best


def _domains(cycle: Cycle, gang: Members) -> list[str | None]:
    """Those that look cheapest come first. None stands for anywhere, or for a new node of the gang's own."""
    if not gang.rule.same or gang.domain is not None:
        return [gang.domain]
    room, size = room_by_domain(cycle, gang), len(gang.pending)
    if gang.rule.same == HOSTNAME:
        return [None, *sorted(room, key=lambda value: -room[value])]
    fitting = Fitting(cycle.state, profile_for(gang, cycle.profile, None))
    market, domains = fitting.market, fitting.market.table.domains(gang.rule.same)
    totals = np.zeros(len(domains.numbers) + 1)
    for pod, count in mix_of((each.name for each in gang.pending), cycle.state).items():
        least = np.full(len(totals), np.inf)
        if (rows := np.flatnonzero(fitting.holding({pod: 1}) & fitting.affordable)).size:
            shares = [
                amount / fitting.room(name)[rows] for name, amount in fitting.needs(pod).request.items()
            ]
            np.minimum.at(least, domains.codes[rows], market.prices[rows] * np.max(shares, axis=0))
        totals += count * least

    def estimate(value: str) -> tuple[float, int, str]:
        price = totals[domains.numbers[value]] if value in domains.numbers else math.inf
        rest = size - room.get(value, 0)
        return float(price * rest) if rest else 0.0, rest, value

    found: list[str | None] = [*sorted({*room, *domains.numbers}, key=estimate)]
    return found or [None]


def _in_domain(cycle: Cycle, gang: Members, domain: str | None, only: set[str] | None = None) -> _Option:
    """Nodes are bought for `only` these members, if they are given."""
    state, profile = cycle.state, profile_for(gang, cycle.profile, domain)
    needs_one_node = gang.rule.same == HOSTNAME and domain is None
    plans, cause, known = list[Proposal](), "", set(state.index.planned)
    with state.trial():
        if not needs_one_node:
            seat(cycle, gang, domain)
        for _ in range(1 if needs_one_node else _MOST_ROUNDS):
            if not (rest := [pod.name for pod in gang.unseated(state) if only is None or pod.name in only]):
                break
            plan = _one_node(cycle, gang) if needs_one_node else make_proposal(state, profile, rest)
            cause = next((plan.refusals[name] for name in rest if name in plan.refusals), cause)
            with state.trial() as trial:
                if not plan.nodes or buy_whole(cycle, profile, plan, {}) is not None:
                    break
                trial.keep()
            plans.append(plan)
            if len(plan.refusals) == len(gang.unseated(state)):
                break
        seated = gang.seated(state)
        bought = (state.all(Node)[name].purchase for name in state.index.planned - known)
        cost = round(math.fsum(each.price for each in bought if each), 9)
    lacking, unseated = gang.lacks(seated), len(gang.pending) - len(seated)
    told = (
        shortfall(gang, seated, cause or refusal("the packer found no plan for the rest")) if unseated else ""
    )
    proposed = ProposedGang(
        gang.name, bool(seated) and not lacking, domain, refusal=told, can_buy=bool(plans)
    )
    if proposed.fits or preemption(state) != "Never":
        proposed = replace(
            proposed,
            nodes=tuple(node for plan in plans for node in plan.nodes),
            lower_bound=plans[0].lower_bound if len(plans) == 1 else None,
            preference_cost=math.fsum(plan.preference_cost for plan in plans),
            unmet={rule: why for plan in plans for rule, why in plan.unmet.items()},
        )
    return _Option(lacking, unseated, cost, proposed)


def _one_node(cycle: Cycle, gang: Members) -> Proposal:
    """The cheapest that holds all the pending members, or else just enough of them."""
    state, fitting = cycle.state, Fitting(cycle.state, profile_for(gang, cycle.profile, None))
    market, everyone = fitting.market, [pod.name for pod in gang.pending]
    blank = Proposal(state.revision, state.settings.packer, market=market.digest)
    for names in (everyone, [pod.name for pod in core_of(gang, state)]):
        mix = mix_of(names, state)
        holders = fitting.holding(mix) & fitting.may_share(mix)
        for tier in market.tiers:
            if (rows := np.flatnonzero(holders & tier & fitting.affordable)).size:
                left = dict.fromkeys(sorted(set(everyone) - set(names)), _NO_SUCH_NODE)
                return replace(blank, nodes=(market.describe(int(rows[0]), tuple(names)),), refusals=left)
    why = limited(fitting.limits, holders) if holders.any() else _NO_SUCH_NODE
    return replace(blank, refusals=dict.fromkeys(everyone, why))
