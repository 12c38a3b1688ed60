"""The writer's part: checks each proposed move against the cluster as it is now, and starts it."""

from msgspec.structs import replace

from models.batches import Proposal, ProposedMove
from models.disruption import Eviction, Move, MovedNode
from models.records import Node, Pod, SetAside
from scheduler.controllers.nodes.purchase import plan_group
from scheduler.controllers.nodes.removal import offering_of
from scheduler.controllers.nodes.revalidation import best_node, objection
from scheduler.disruption.adoption import suppose_handover
from scheduler.disruption.blockers import Blockers, tenants
from scheduler.disruption.causes import forced_reason
from scheduler.disruption.watch import note_search
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation
from scheduler.state.node_pools import is_running
from scheduler.state.placeholders import is_placeholder

# A move was weighed against its evictions, so it is dropped once less than this share of its saving is left.
_LEAST_OF_SAVING = 0.75


class Unfit(Exception):
    """The move cannot be made. The text says why."""


def take_search(cycle: Cycle, proposal: Proposal) -> None:
    state, search = cycle.state, proposal.search
    assert search is not None
    if (mode := consolidation(state)) == "Never":
        return
    is_unchanged = state.revision == proposal.revision and not state.journal
    saw_every_interruption = state.counters.search_at in (None, search.asked_at)
    note_search(cycle, search)
    with state.trial() as trial:
        suppose_handover(cycle)
        blockers, started = Blockers(state, cycle.now), []
        for proposed in search.moves:
            try:
                started.append(start(cycle, proposed, proposal, blockers))
            except Unfit as cause:
                if is_unchanged:
                    cycle.faults.append(f"the move of {', '.join(proposed.old)} was dropped: {cause}")
        if mode == "Act":
            trial.keep()
    _advise(cycle, started if mode == "Advise" else [])
    if mode == "Act" and saw_every_interruption:
        _restore_last_resorts(cycle, {name for each in search.moves for name in each.old}, blockers)


def _restore_last_resorts(cycle: Cycle, proposed: set[str], blockers: Blockers) -> None:
    """A reclaimed node that nothing else can replace gets its like: its notice is too short to wait."""
    state = cycle.state
    reclaimed = {
        (each.instance_type, each.zone, each.capacity_type): each
        for each in state.all(SetAside).values()
        if each.reclaimed
    }
    for name, node in sorted(state.all(Node).items()) if reclaimed else ():
        if not (node.purchase and node.purchase.interrupted) or name in proposed:
            continue
        is_homeless = not blockers.before_start(node, "Interruption") and movable(state, node, blockers)
        if is_homeless and (aside := reclaimed.pop(offering_of(node), None)):
            state.remove("offering.restored", aside, detail={"cause": f"nothing else replaces node {name}"})


def _advise(cycle: Cycle, moves: list[Move]) -> None:
    """Advice that still holds keeps its name and its time."""
    state = cycle.state
    earlier = map(state.all(Move).__getitem__, sorted(state.index.moves.by_phase.of("Advised")))
    standing = {each.old: each for each in earlier}
    for move in moves:
        same = standing.pop(move.old, None) or replace(move, name=cycle.fresh_name("Move", "move"))
        new = tuple(replace(each, name="") for each in move.new)
        advice = replace(move, name=same.name, phase="Advised", new=new, started=same.started, deadline=None)
        state.put("move.advised", advice)
    for move in standing.values():
        state.remove("move.withdrawn", move)


def movable(state: ClusterState, node: Node, blockers: Blockers) -> list[Pod]:
    """All its tenants, unless the cloud is taking it back: then those that may not move stay to the end."""
    pods = tenants(state, node.name)
    if node.purchase and node.purchase.interrupted:
        return [
            pod for pod in pods if not (pod.evicting or blockers.of_pod(pod) or blockers.is_stranded(pod))
        ]
    return pods


def open_nodes(state: ClusterState) -> list[str]:
    return [node.name for node in state.all(Node).values() if is_running(node, state) and not node.is_closed]


def start(cycle: Cycle, proposed: ProposedMove, proposal: Proposal, blockers: Blockers) -> Move:
    """Close the old nodes, plan the new ones and hold the room. Raises Unfit, and then changes nothing."""
    state = cycle.state
    old = [_still_due(cycle, name, proposed, blockers) for name in proposed.old]
    pods = {pod.name: pod for node in old for pod in movable(state, node, blockers)}
    orders = [replace(each, pods=tuple(name for name in each.pods if name in pods)) for each in proposed.new]
    orders = [each for each in orders if each.pods]
    with state.trial() as trial:
        name = cycle.fresh_name("Move", "move")
        for node in old:
            assert node.purchase is not None
            closed = replace(node, purchase=replace(node.purchase, retiring=name))
            state.put("node.closed", closed, detail={"move": name})
        if (new := plan_group(cycle, orders, proposal)) is None:
            raise Unfit("the offerings or the limits do not allow its new nodes")
        deadline = cycle.now + state.settings.launch_timeout
        evicted = [pod for pod in pods.values() if not is_placeholder(pod)]
        move = Move(
            name, proposed.reason, "Moving", _listed(old), _listed(new), len(evicted), cycle.now, (), deadline
        )
        if proposed.reason == "Consolidation" and move.saving < _LEAST_OF_SAVING * proposed.saving:
            raise Unfit("it no longer saves enough")
        bought = {pod: node.name for node, order in zip(new, orders, strict=True) for pod in order.pods}
        targets = _rehearse(
            cycle, list(pods.values()), proposed.targets | bought, [node.name for node in new]
        )
        state.put("move.started", move)
        state.assign(
            "pod.placed", [(pod, targets[pod.name], None) for pod in pods.values() if is_placeholder(pod)]
        )
        for pod in evicted:
            assert pod.node is not None
            spec = state.specs[pod.spec]
            state.put(
                "eviction.planned", Eviction(pod.name, move.reason, name, pod.node, targets[pod.name], spec)
            )
        trial.keep()
    return move


def _still_due(cycle: Cycle, name: str, proposed: ProposedMove, blockers: Blockers) -> Node:
    if (node := cycle.state.all(Node).get(name)) is None:
        raise Unfit(f"node {name} is gone")
    if (forced_reason(cycle.state, node, cycle.now) or "Consolidation") != proposed.reason:
        raise Unfit(f"the reason to move node {name} has changed")
    if blocker := blockers.before_start(node, proposed.reason):
        raise Unfit(f"node {name} stays, since {blocker.message}")
    return node


def _listed(nodes: list[Node]) -> tuple[MovedNode, ...]:
    return tuple(
        MovedNode(each.name, bought.instance_type, bought.price)
        for each in nodes
        if (bought := each.purchase)
    )


def _rehearse(cycle: Cycle, pods: list[Pod], wanted: dict[str, str], new: list[str]) -> dict[str, str]:
    """Move the pods one at a time, as the filters allow, and undo it. Gives each pod's target.

    A pod that is refused may only need another to go first. If none can, it may have any other node.
    """
    state, targets = cycle.state, dict[str, str]()
    with state.trial():
        while pods:
            for pod in pods:
                if pod.name in wanted and not objection(cycle, pod, wanted[pod.name]):
                    targets[pod.name] = wanted[pod.name]
                    state.assign("pod.placed", [(pod, targets[pod.name], None)])
            if len(left := [pod for pod in pods if pod.name not in targets]) == len(pods):
                pod = left.pop(0)
                if (node := best_node(cycle, pod, [*new, *open_nodes(state)])) is None:
                    raise Unfit(f"no node takes {pod.name}")
                targets[pod.name] = node
                state.assign("pod.placed", [(pod, node, None)])
            pods = left
    return targets
