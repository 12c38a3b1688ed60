"""Takes back lent quota for a gang, if it then gets all its nodes in the same decision."""

from msgspec.structs import replace

from models.records import InstanceType, Pod
from scheduler.controllers.gangs.buying import carry_out
from scheduler.controllers.gangs.members import Members, members_of, record_of, unobstructed
from scheduler.controllers.gangs.seating import core_of, seat, seat_in_one_domain
from scheduler.controllers.gangs.starting import note_seated
from scheduler.disruption.preemption.gangs import make_room, tell_why_not
from scheduler.disruption.preemption.preempting import NOT_ELIGIBLE, Preempter
from scheduler.disruption.preemption.quota_victims import QuotaVictims
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import never_preempts
from scheduler.placement.quotas import Shares
from scheduler.state.bridging import preemption

_NO_VICTIMS = "no pods that it may evict hold enough quota."


def reclaim_for(cycle: Cycle, name: str) -> None:
    state = cycle.state
    gang = members_of(name, state)
    if not (gang and gang.pending and gang.is_held_by_quota):
        return
    record, core = record_of(gang, state), core_of(gang, state)
    if record.is_out_of_reach or record.held or (record.retry_at and record.setbacks):
        return
    if any(never_preempts(state.specs[pod.spec], state) for pod in core):
        tell_why_not(state, gang, NOT_ELIGIBLE)
        return
    finder = QuotaVictims(cycle, Preempter(cycle))
    if not (victims := finder.find(core, (), Shares(state, (name, gang.turn)))):
        tell_why_not(state, gang, _NO_VICTIMS)
        return
    # Under LastResort no pod goes for its room alone, if a node can be bought.
    if preemption(state) == "LastResort" and _take(cycle, gang, finder, victims, for_room=False) is None:
        return
    if make_room(cycle, gang) is None:  # the same victims give it both room and quota
        note_seated(cycle, gang)
    elif (why_not := _take(cycle, gang, finder, victims, for_room=True)) is not None:
        state.put("gang.updated", replace(record, is_out_of_reach=True))
        tell_why_not(state, gang, f"it would lack nodes even with that quota. {why_not}".rstrip())


def _take(
    cycle: Cycle, gang: Members, finder: QuotaVictims, victims: list[Pod], *, for_room: bool
) -> str | None:
    """None if it is done. Otherwise nothing is changed, and it may say what is short."""
    state, preempter = cycle.state, Preempter(cycle)
    assert gang.quota is not None
    with state.trial() as trial:
        for victim in finder.withdraw(victims):
            preempter.evict(victim, core_of(gang, state)[0], gang.quota.quota)
        if not (freed := unobstructed(gang, state)):
            return ""
        state.put("gang.updated", replace(record_of(freed, state), has_reclaimed=True))
        if (why_not := _give_nodes(cycle, freed, for_room=for_room)) is None:
            trial.keep()
        return why_not


def _give_nodes(cycle: Cycle, gang: Members, *, for_room: bool) -> str | None:
    state = cycle.state
    with state.trial() as trial:
        if gang.rule.same:
            seat_in_one_domain(cycle, gang, gang.lacks())
        else:
            seat(cycle, gang, None)
        if (seated := gang.seated(state)) and not gang.lacks(seated):
            note_seated(cycle, gang)
            trial.keep()
            return None
    why_not = ""
    if state.all(InstanceType):
        from scheduler.controllers.gangs.proposing import cheapest  # slow to import
        from scheduler.packing.proposal import make_proposal

        # The packer's queue would answer only after the evictions, and too late to spare anyone.
        proposed = cheapest(Cycle(state, cycle.now, cycle.profile_of), gang)
        plan = make_proposal(state, cycle.profile, ())
        if (proposed.fits or (for_room and proposed.nodes)) and (
            carry_out(cycle, gang, proposed, plan, make_room, may_postpone=False) is None
        ):
            return None
        why_not = proposed.refusal
    if for_room and make_room(cycle, gang) is None:
        note_seated(cycle, gang)
        return None
    return why_not
