"""A gang from when its members have nodes until all of those are ready, or it gives them back."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec.structs import replace

from models.gangs import Gang, GangReservation, title
from models.records import Node, Pod
from scheduler.controllers.gangs.members import Members, domain_of, members_of, record_of
from scheduler.controllers.gangs.starvation import FIRST_RESERVATION, keep
from scheduler.controllers.gangs.telling import tell_obstacle
from scheduler.controllers.nodes.removal import has_pods, remove_node
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import preemption
from scheduler.state.node_pools import is_running

NO_REPLACEMENT = "no other node can be had for those that it lost"
_FIRST_PAUSE = timedelta(minutes=1)
_MOST_DOUBLINGS = 5


def _is_ready(pod: Pod, state: ClusterState) -> bool:
    node = state.all(Node).get(pod.node or "")
    return pod.bound or (node is not None and is_running(node, state))


def awaits_nodes(pods: Iterable[Pod], state: ClusterState) -> bool:
    return not all(_is_ready(pod, state) for pod in pods)


def note_seated(cycle: Cycle, gang: Members) -> None:
    """Some pending members have just been seated or nominated. Any that it still lacks preempt later."""
    state, before = cycle.state, record_of(gang, cycle.state)
    seated = gang.seated(state)
    end_reservation(state, gang.name, "the gang has its nodes")
    domain = domain_of(seated[0], gang.rule.same, state)
    is_ready = all(_is_ready(pod, state) if gang.lacks() else pod.node for pod in seated)
    if before.held or not is_ready or gang.lacks(seated):
        held = tuple(dict.fromkeys((*before.held, *(pod.name for pod in seated))))
        holding = _holding(cycle, gang, replace(before, domain=domain), held)
        state.put("gang.starting", replace(holding, postponed=gang.lacks(seated)))
    else:
        state.put("gang.started" if gang.lacks() else "gang.updated", Gang(gang.name, gang.minimum, domain))


def _holding(cycle: Cycle, gang: Members, before: Gang, held: tuple[str, ...]) -> Gang:
    # A PodGroup's timeout is mostly too short for a node to boot, so it can only lengthen the wait.
    timeout = max(cycle.state.settings.launch_timeout, gang.rule.timeout or timedelta(0))
    deadline, since = before.deadline or cycle.now + timeout, before.held_since or cycle.revision
    record = Gang(gang.name, gang.minimum, before.domain, held, deadline, since, before.nodes)
    nodes = _own_nodes(record, cycle.state)
    return replace(record, nodes=nodes, setbacks=before.setbacks, has_reclaimed=before.has_reclaimed)


def _own_nodes(record: Gang, state: ClusterState) -> tuple[str, ...]:
    """Ask again whenever a node has arrived, since it may have come under another name."""
    pods, nodes = filter(None, map(state.all(Pod).get, record.held)), state.all(Node)
    used = filter(None, (nodes.get(pod.node or "") for pod in pods))
    own = {
        node.name
        for node in used
        if node.purchase and (node.purchase.revision >= record.held_since or node.planned)
    }
    return tuple(sorted(own.union(filter(nodes.__contains__, record.nodes))))


def hold_again(cycle: Cycle, gang: Members) -> None:
    """A launch has failed though nodes count as ready at once. Unless a member runs, nothing has started."""
    state, record = cycle.state, record_of(gang, cycle.state)
    if gang.placed and not record.held and not any(pod.bound or pod.ready for pod in gang.placed):
        nodes = filter(None, (state.all(Node).get(pod.node or "") for pod in gang.placed))
        since = min((each.purchase.revision for each in nodes if each.purchase and each.planned), default=0)
        record = replace(record, held_since=since)
        state.put("gang.starting", _holding(cycle, gang, record, tuple(pod.name for pod in gang.placed)))


def tend(cycle: Cycle, gang: Members, *, is_late: bool) -> None:
    """Let the held members be bound, or have them give up."""
    state, record = cycle.state, record_of(gang, cycle.state)
    names = set(record.held)
    ready = [pod for pod in gang.placed if pod.name not in names or _is_ready(pod, state)]
    held = tuple(pod.name for pod in (*gang.placed, *gang.nominated) if pod.name in names)
    if not gang.is_declared:
        give_back(cycle, gang.name, "it is deleted", pauses=False)
    elif strays := _outside_the_domain(gang, names, state):
        state.unassign(
            "pod.displaced", strays, detail={"cause": f"its node is outside its gang's {gang.rule.same}"}
        )
    elif doomed := [pod for pod in gang.placed if pod.name in names and _is_on_a_closed_node(pod, state)]:
        state.unassign(
            "pod.displaced", doomed, detail={"cause": "its node closed before its gang had started"}
        )
    elif not gang.lacks_with(ready) and not gang.nominated and (is_late or len(ready) == len(gang.placed)):
        state.put("gang.started", Gang(gang.name, gang.minimum, record.domain))
    elif is_late:
        give_back(cycle, gang.name, "its nodes were not all ready in time", pauses=True)
    elif not held:
        # Its nodes stay until it has had another turn, in which it may well get them again.
        state.put("gang.updated", Gang(gang.name, gang.minimum, nodes=record.nodes, setbacks=record.setbacks))
    elif gang.lacks() and gang.obstacle():
        cause = "its quota no longer allows it" if gang.is_held_by_quota else "it has lost members"
        give_back(cycle, gang.name, cause, pauses=False)
    elif record.postponed and preemption(state) == "Never":
        give_back(cycle, gang.name, "preemption is off", pauses=False)
    else:
        nodes = _own_nodes(record, state)
        state.put("gang.updated", replace(record, minimum=gang.minimum, held=held, nodes=nodes))


def _is_on_a_closed_node(pod: Pod, state: ClusterState) -> bool:
    node = state.all(Node).get(pod.node or "")
    return not pod.bound and node is not None and node.is_closed


def _outside_the_domain(gang: Members, held: set[str], state: ClusterState) -> list[Pod]:
    """A node may arrive with other labels than were planned. Those that most members have count."""
    by_domain: dict[str | None, list[Pod]] = {}
    for pod in gang.placed if gang.rule.same else ():
        by_domain.setdefault(domain_of(pod, gang.rule.same, state), []).append(pod)

    def weight(domain: str | None) -> tuple[bool, int, int]:
        pods = by_domain[domain]
        return domain is not None, sum(pod.bound or pod.name not in held for pod in pods), len(pods)

    home = max(by_domain, key=weight, default=None)
    away = (pod for domain, pods in by_domain.items() if domain is None or domain != home for pod in pods)
    return [pod for pod in away if pod.name in held and not pod.bound]


def give_back(cycle: Cycle, name: str, cause: str, *, pauses: bool) -> None:
    """The held members wait again, and the nodes bought for them go, whatever consolidateAfter says."""
    state, record = cycle.state, cycle.state.all(Gang)[name]
    pods = [pod for pod in map(state.all(Pod).get, record.held) if pod and pod.node and not pod.bound]
    nodes = _own_nodes(record, state)
    # The first failure may be of one offering or zone, so the others are tried at once.
    pause = _FIRST_PAUSE * (1 << min(record.setbacks, _MOST_DOUBLINGS))
    retry_at = cycle.now + pause if pauses or record.setbacks else None
    given_up = Gang(
        name,
        record.minimum,
        setbacks=record.setbacks + 1,
        retry_at=retry_at,
        has_reclaimed=record.has_reclaimed,
    )
    state.put("gang.given_back", given_up, detail={"cause": cause})
    cause = f"{title(name)} gave its nodes back, since {cause}"
    state.unassign("pod.displaced", pods, detail={"cause": cause})
    _release(state, nodes, cause)
    # Or the borrowers would come back, and be evicted again at each try.
    if record.has_reclaimed and (gang := members_of(name, state)) and gang.pending:
        keep(state, gang, ((), ()), cycle.now + pause + FIRST_RESERVATION)


def _release(state: ClusterState, nodes: Iterable[str], cause: str) -> None:
    for node in filter(None, map(state.all(Node).get, nodes)):
        if not node.keep and not has_pods(state, node.name):
            remove_node(state, node, "node.released", None, cause)


def release_unused(state: ClusterState, name: str) -> None:
    """For a gang that lost its nodes to a preemptor while it was starting, and cannot start afresh."""
    if (record := state.all(Gang).get(name)) and record.nodes and not record.held:
        state.put("gang.updated", replace(record, nodes=()))
        _release(state, record.nodes, f"{title(name)} cannot start")


def end(state: ClusterState, record: Gang) -> None:
    state.remove("gang.ended", record)
    _release(state, record.nodes, f"{title(record.name)} ended before it had started")


def end_reservation(state: ClusterState, name: str, cause: str) -> None:
    if reservation := state.all(GangReservation).get(name):
        state.remove("gang.reservation_ended", reservation, detail={"cause": cause})


def hold_off(cycle: Cycle, gang: Members, obstacle: str) -> None:
    """No room would help its pending members."""
    state = cycle.state
    if record_of(gang, state).held and gang.lacks():
        give_back(cycle, gang.name, NO_REPLACEMENT, pauses=False)
    release_unused(state, gang.name)
    kept = state.all(GangReservation).get(gang.name)
    if not (kept and kept.quota and gang.is_held_by_quota):
        end_reservation(state, gang.name, "room would not help the gang")
    state.put("gang.waiting", replace(record_of(gang, state), minimum=gang.minimum, refusal=""))
    tell_obstacle(state, gang, gang.pending, obstacle)
