"""The writer's side of a gang: it takes the packer's plan whole, as things stand now, or not at all."""

import dataclasses
from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from models.batches import Proposal, ProposedGang
from models.gangs import GangReservation
from models.labels import HOSTNAME
from scheduler.controllers.gangs.members import Members, is_with_the_packer, members_of, record_of
from scheduler.controllers.gangs.seating import profile_for, seat
from scheduler.controllers.gangs.starting import (
    NO_REPLACEMENT,
    awaits_nodes,
    give_back,
    hold_off,
    note_seated,
    release_unused,
)
from scheduler.controllers.gangs.starvation import reserve
from scheduler.controllers.gangs.telling import postponement, refuse, shortfall, tell_obstacle
from scheduler.controllers.nodes.purchase import buy_whole
from scheduler.framework.cycle import Cycle
from scheduler.packing.refusals import refusal

RETRY_AFTER_AN_EXTENDER = timedelta(seconds=30)

# Preempts for what the gang lacks, or says why not.
MakeRoom = Callable[[Cycle, Members], str | None]


def take_gangs(cycle: Cycle, proposal: Proposal, make_room: MakeRoom) -> None:
    """A gang whose plan no longer holds stays with the packer, unless that would never end."""
    state = cycle.state
    is_unchanged = state.revision == proposal.revision and not state.journal
    for proposed in proposal.gangs:
        gang = members_of(proposed.name, state) if is_with_the_packer(proposed.name, state) else None
        if gang and gang.quota:
            tell_obstacle(state, gang, gang.over_quota, gang.quota.verdict.removesuffix("."))
        if not (gang and gang.pending) or gang.turn[1] > proposal.arrivals:
            is_unchanged = False
        elif obstacle := gang.obstacle():
            hold_off(cycle, gang, obstacle)
            is_unchanged = False
        elif not (proposed.fits or proposed.refusal):
            is_unchanged = False  # something else than room was in its way
        elif not proposed.fits:
            if proposed.nodes and carry_out(cycle, gang, proposed, proposal, make_room) is None:
                is_unchanged = False
            else:
                _refuse(cycle, gang, proposed, proposal)
                # The plans of later gangs may count on room that is now kept for this one.
                is_unchanged &= not (proposed.kept_nodes or proposed.kept_pools)
        elif (objection := carry_out(cycle, gang, proposed, proposal)) is None:
            if proposed.refusal and gang.unseated(state):
                _note_refusal(cycle, gang, proposed, proposal)
        elif objection or is_unchanged:
            cause = objection or refusal("the packer's plan for it failed the final check")
            _refuse(cycle, gang, replace(proposed, refusal=shortfall(gang, [], cause)), proposal)
            retry_at = cycle.now + RETRY_AFTER_AN_EXTENDER
            state.put("gang.updated", replace(record_of(gang, state), retry_at=retry_at))
            if not objection:
                cycle.faults.append(f"a plan for gang {gang.name} failed the check on an unchanged cluster")
            is_unchanged = False


def carry_out(
    cycle: Cycle,
    gang: Members,
    proposed: ProposedGang,
    proposal: Proposal,
    make_room: MakeRoom | None = None,
    *,
    may_postpone: bool = True,
) -> str | None:
    """None if it is done. Otherwise nothing is changed, and it gives any objection of an extender."""
    state, packed = cycle.state, {name for node in proposed.nodes for name in node.pods}
    known = {pod.name for pod in gang.pending if pod.arrival <= proposal.arrivals and pod.waiting}
    if not packed <= known or gang.domain not in (None, proposed.domain):
        return ""
    plan = replace(
        proposal,
        nodes=proposed.nodes,
        lower_bound=proposed.lower_bound,
        preference_cost=proposed.preference_cost,
        unmet=proposed.unmet,
    )
    profile, objection = profile_for(gang, cycle.profile, proposed.domain), ""
    with state.trial() as trial:
        if gang.rule.same and proposed.domain is None:
            # Only a new node of its own is a domain that has no name yet.
            if gang.rule.same != HOSTNAME or len(proposed.nodes) != 1:
                return ""
        elif (refused := seat(cycle, gang, proposed.domain)).by_extender:
            objection = next(iter(refused.verdicts.values())).verdict
        if (failure := buy_whole(cycle, profile, plan, {"gang": gang.name})) is not None:
            return failure
        seated, is_postponed = gang.seated(state), False
        if make_room and gang.lacks(seated):
            placed = [*gang.placed, *seated]
            rest = dataclasses.replace(
                gang, placed=placed, pending=gang.unseated(state), domain=proposed.domain
            )
            # Launches often fail, and the victims would then have gone for nothing.
            is_postponed = may_postpone and bool(seated) and awaits_nodes(placed, state)
            with state.trial() as eviction:
                if make_room(cycle, rest) is not None:
                    return objection
                if not is_postponed:
                    eviction.keep()
        elif not seated or gang.lacks(seated):
            return objection
        note_seated(cycle, gang)
        if is_postponed:
            refuse(state, gang.unseated(state), postponement(gang))
        trial.keep()
    return None


def _refuse(cycle: Cycle, gang: Members, proposed: ProposedGang, proposal: Proposal) -> None:
    state, record = cycle.state, record_of(gang, cycle.state)
    if record.held and gang.lacks():
        if record.asked <= proposal.revision:
            give_back(cycle, gang.name, NO_REPLACEMENT, pauses=False)
        return
    _note_refusal(cycle, gang, proposed, proposal)
    release_unused(state, gang.name)
    if record.starvation == "Asked" and gang.name not in state.all(GangReservation):
        if proposed.kept_nodes or proposed.kept_pools:
            reserve(cycle, gang, (proposed.kept_nodes, proposed.kept_pools))
        elif record.asked <= proposal.revision:
            state.put("gang.updated", replace(record_of(gang, state), starvation="Denied"))


def _note_refusal(cycle: Cycle, gang: Members, proposed: ProposedGang, proposal: Proposal) -> None:
    state = cycle.state
    record = replace(record_of(gang, state), refusal=proposed.refusal, can_buy=proposed.can_buy)
    if record.asked > proposal.revision:
        # To drop an outdated answer would leave a request open for as long as the cluster keeps changing.
        record = replace(record, retry_at=cycle.now + state.settings.pack_idle)
    state.put("gang.refused", record)
    refuse(state, gang.unseated(state), proposed.refusal)
