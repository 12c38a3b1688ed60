"""A gang's turn in placement: it gets existing nodes whole, or goes to the packer, or is told why not."""

from msgspec.structs import replace

from models.gangs import Gang
from models.records import InstanceType, Pod
from scheduler.controllers.gangs import starting, telling
from scheduler.controllers.gangs.buying import RETRY_AFTER_AN_EXTENDER
from scheduler.controllers.gangs.members import Members, is_with_the_packer, record_of
from scheduler.controllers.gangs.seating import Refused, profile_for, seat, seat_in_one_domain
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.runtime import Framework

_PAUSED = "It has given back nodes that failed, and no more are bought for it just yet."


def take_turn(cycle: Cycle, gang: Members, *, is_news: bool) -> None:
    """`is_news` says that the packer's last answer may no longer hold."""
    state = cycle.state
    record = replace(record_of(gang, state), minimum=gang.minimum)
    if gang.quota:
        telling.tell_obstacle(state, gang, gang.over_quota, gang.quota.verdict.removesuffix("."))
    if obstacle := gang.obstacle():
        starting.hold_off(cycle, gang, obstacle)
        _show(cycle, gang)
        return
    may_ask = bool(state.all(InstanceType)) and not record.retry_at
    rooms: dict[str, int] | None = {}
    if gang.rule.same:
        # Before a domain is chosen for some members, the packer may know one that holds them all.
        wants_all = may_ask and not record.refusal and gang.domain is None
        rooms = seat_in_one_domain(cycle, gang, len(gang.pending) if wants_all else gang.lacks())
    if rooms is None:
        starting.note_seated(cycle, gang)
        return
    with state.trial() as trial:
        refused = seat(cycle, gang, gang.domain or max(rooms, key=rooms.__getitem__, default=None))
        if (seated := gang.seated(state)) and not gang.lacks(seated) and not gang.rule.same:
            # Any members that are left have another turn, since this is news of their gang.
            starting.note_seated(cycle, gang)
            trial.keep()
            return
    if 0 < gang.lacks() <= record.postponed:
        telling.tell(state, gang, refused.verdicts, telling.postponement(gang))
        return
    room = sum(rooms.values()) if gang.rule.same else len(seated)
    is_news |= (room > record.room and record.can_buy) or not all(map(_has_had_its_say, gang.pending))
    _wait(cycle, gang, replace(record, room=room, postponed=0), refused, seated, asks=may_ask and is_news)


def _has_had_its_say(pod: Pod) -> bool:
    return bool(pod.waiting and pod.waiting.gang and (pod.waiting.packing or pod.waiting.refusal))


def _wait(
    cycle: Cycle, gang: Members, record: Gang, refused: Refused, seated: list[Pod], *, asks: bool
) -> None:
    state, has_catalog = cycle.state, bool(cycle.state.all(InstanceType))
    is_paused = record.retry_at is not None and record.setbacks > 0
    if refused.by_extender and not asks and not is_with_the_packer(gang.name, state):
        record = replace(record, retry_at=record.retry_at or cycle.now + RETRY_AFTER_AN_EXTENDER)
    state.put("gang.waiting", replace(record, asked=cycle.revision) if asks else record)
    _show(cycle, gang)
    if asks:
        telling.ask_packer(cycle, gang, refused.verdicts)
    elif record.held and gang.lacks() and not (has_catalog and is_with_the_packer(gang.name, state)):
        starting.give_back(cycle, gang.name, starting.NO_REPLACEMENT, pauses=False)
    elif not has_catalog or record.retry_at:
        starting.release_unused(state, gang.name)
        counted = telling.shortfall(gang, seated, _PAUSED if is_paused else "")
        telling.tell(state, gang, refused.verdicts, (has_catalog and record.refusal) or counted)


def _show(cycle: Cycle, gang: Members) -> None:
    """An observer sees each member's verdicts as they are for that pod alone."""
    if cycle.observer is None:
        return
    framework = Framework(PlacementContext(cycle.state), profile_for(gang, cycle.profile, gang.domain))
    by_spec: dict[str, list[Pod]] = {}
    for pod in gang.pending:
        by_spec.setdefault(pod.spec, []).append(pod)
    for spec, pods in by_spec.items():
        cycle.observer.refused(pods, cycle.state.index.classes[spec], framework)
