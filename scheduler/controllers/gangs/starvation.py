"""Keeps room for a gang that would fit but for the pods that came after it."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from models.gangs import GangReservation
from models.records import Node, Pod
from scheduler.controllers.gangs.members import Members, gang_of, record_of, unobstructed
from scheduler.controllers.gangs.seating import core_of, seat, seat_in_one_domain
from scheduler.controllers.nodes.removal import goes_with_its_node
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.packing.fitting import Fitting
from scheduler.placement.quotas import total_of
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.node_pools import is_running

# Each is twice as long as the last, so that one outlasts any pods that do end.
FIRST_RESERVATION = timedelta(minutes=15)
_MOST_DOUBLINGS = 10

Kept = tuple[tuple[str, ...], tuple[str, ...]]  # nodes and NodePools


def overtaking(gang: Members, state: ClusterState) -> Callable[[Pod], bool]:
    after = record_of(gang, state).overtaken_after or gang.turn[1]
    is_held = gang.is_held_by_quota

    def has_overtaken(pod: Pod) -> bool:
        spec = state.specs[pod.spec]
        # For quota, priority does not count between teams.
        is_rival = is_held and spec.namespace != gang.namespace and state.quotas.team(spec.namespace)
        return pod.arrival > after and (bool(is_rival) or priority(spec, state) <= gang.priority)

    return has_overtaken


def lift_overtakers(gang: Members, state: ClusterState) -> set[str]:
    """Call it in a trial. Gives the nodes that they were on."""
    nodes, has_overtaken = state.all(Node), overtaking(gang, state)
    pods = [
        pod
        for pod in state.all(Pod).values()
        if pod.node in nodes and not pod.phase and has_overtaken(pod) and is_running(nodes[pod.node], state)
        if not goes_with_its_node(pod, state) and gang_of(pod, state) != gang.name
    ]
    for pod in pods:
        state.remove("pod.lifted", pod)
    return {pod.node for pod in pods if pod.node}


def room_to_keep(cycle: Cycle, gang: Members) -> Kept | None:
    """Without a purchase. None if more than the pods that overtook the gang is in its way."""
    state = cycle.state
    rehearsal = Cycle(state, cycle.now, cycle.profile_of)
    with state.trial():
        if not (lift_overtakers(gang, state) and (freed := unobstructed(gang, state))):
            return None
        gang = freed
        if gang.rule.same:
            seat_in_one_domain(rehearsal, gang, gang.lacks())
        else:
            seat(rehearsal, gang, None)
        if gang.lacks(seated := gang.seated(state)):
            return None
        return kept_with_pools(cycle, (pod.node or "" for pod in seated), ())


def kept_with_pools(cycle: Cycle, nodes: Iterable[str], pools: Iterable[str]) -> Kept:
    """A bought node is released once it is empty, and then its part of a limit must be kept in its place."""
    state, names = cycle.state, tuple(sorted(set(nodes)))
    bought = (node for node in map(state.all(Node).get, names) if node and node.purchase)
    own = {*pools, *filter(None, map(pool_name, bought))}
    if not own or not (fitting := Fitting(state, cycle.profile)).limits:
        return names, ()
    if state.settings.max_hourly_cost is not None:
        own = {pool.name for pool in fitting.market.pools}
    return names, tuple(sorted(own))


def keep(state: ClusterState, gang: Members, kept: Kept, until: datetime) -> None:
    needed = core_of(gang, state) if state.quotas.team(gang.namespace) else ()
    quota = total_of(state.specs[pod.spec] for pod in needed)
    state.put("gang.reserved", GangReservation(gang.name, *kept, gang.priority, gang.turn[1], until, quota))


def reserve(cycle: Cycle, gang: Members, kept: Kept) -> None:
    state, record = cycle.state, record_of(gang, cycle.state)
    until = cycle.now + FIRST_RESERVATION * (1 << min(record.reservations, _MOST_DOUBLINGS))
    keep(state, gang, kept, until)
    # Should it run out, the pods that are there now have shown that they stay, and count as older.
    after, count = state.counters.arrivals, record.reservations + 1
    state.put("gang.updated", replace(record, overtaken_after=after, starvation="", reservations=count))
