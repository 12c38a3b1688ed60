"""What a request may report about moves: an interruption, or an eviction that was refused."""

from msgspec.structs import replace

from models.disruption import Eviction, EvictionFailure, Interruption, Move
from models.gangs import title
from models.records import Node
from scheduler.controllers.gangs.members import gang_of
from scheduler.controllers.nodes.removal import remove_node, set_aside
from scheduler.disruption.blockers import tenants
from scheduler.disruption.moves import call_off, fail
from scheduler.disruption.pod_budgets import has_left
from scheduler.disruption.preemption.nominations import give_up_on
from scheduler.disruption.watch import search_now
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state.bridging import consolidation
from scheduler.state.node_pools import is_running


def interrupt(cycle: Cycle, request: RequestState, report: Interruption) -> None:
    state, cause = cycle.state, report.reason or "it was interrupted"
    node = state.all(Node).get(report.name)
    if node is None or node.purchase is None:
        request.warnings.append(f"Interruption {report.name}: Podstow has bought no node of that name")
        return
    if report.drain == "CalledOff":
        _reprieve(cycle, request, node)
        return
    if node.purchase.interrupted and (report.drain or not node.purchase.drained):
        return
    if not report.drain:
        set_aside(cycle, node, cause, request.id, reclaimed=is_running(node, state))
    if not is_running(node, state):
        remove_node(state, node, "node.launch_failed", request.id, cause)
        return
    closed = replace(node, purchase=replace(node.purchase, interrupted=True, drained=bool(report.drain)))
    state.put("node.interrupted", closed, request.id, {"cause": cause})
    search_now(cycle)
    if consolidation(state) != "Act":
        request.warnings.append(
            f"Interruption {report.name}: it is closed, but pods move only under consolidation: Act"
        )
    members = (pod for pod in tenants(state, node.name) if pod.name not in state.index.gangs.held)
    for gang in sorted({gang_of(pod, state) for pod in members} - {""}):
        request.warnings.append(
            f"Interruption {report.name}: {title(gang)} is a gang, so its pods stay until the node goes"
        )


def _reprieve(cycle: Cycle, request: RequestState, node: Node) -> None:
    state, purchase = cycle.state, node.purchase
    if purchase and purchase.drained:
        purchase = replace(purchase, interrupted=False, drained=False)
        state.put("node.reopened", replace(node, purchase=purchase), request.id)
        if (move := state.all(Move).get(purchase.retiring)) and move.reason == "Interruption":
            fail(cycle, move, f"the drain of node {node.name} was called off", request.id)


def fail_eviction(cycle: Cycle, request: RequestState, report: EvictionFailure) -> None:
    state = cycle.state
    eviction = state.all(Eviction).get(report.name)
    if eviction is None or eviction.phase != "Evicting" or has_left(eviction, state):
        request.warnings.append(f"EvictionFailure {report.name}: that eviction no longer stands")
        return
    cause = f"{report.name} could not be evicted" + (f": {report.reason}" if report.reason else "")
    if eviction.reason == "Preemption":
        give_up_on(state, eviction, cause)
        return
    move = state.all(Move)[eviction.move]
    if move.reason == "Interruption":
        # The other pods must leave all the same, and another move would buy for this one in vain.
        call_off(state, eviction, cause, request.id)
        state.put("move.draining", replace(move, refused=(*move.refused, eviction.name)), request.id)
    else:
        fail(cycle, move, cause, request.id)
