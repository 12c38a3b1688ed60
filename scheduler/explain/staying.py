"""Why a bought node has not been emptied."""

import math
from datetime import datetime

from models.disruption import Move
from models.explanations import Staying
from models.headroom import Headroom
from models.records import IdleNode, Node
from scheduler.config import Config
from scheduler.controllers.nodes.removal import has_pods
from scheduler.disruption.blockers import Blocker, Blockers, tenants
from scheduler.disruption.causes import forced_reason
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation
from scheduler.state.placeholders import placeholders

_FORCED = {
    "Drift": "has drifted from its NodePool",
    "Expiry": "has expired",
    "Interruption": "was interrupted",
}


def why_it_stays(state: ClusterState, node: Node, now: datetime, config: Config) -> Staying:
    if blocker := _blocker(state, node, now):
        return _staying(blocker)
    with placeholders(state):
        return _weigh(Cycle(state, now, config.profile_of), node)


def _staying(blocker: Blocker) -> Staying:
    until = blocker.until.isoformat().replace("+00:00", "Z") if blocker.until else None
    return Staying(
        obstacle=blocker.obstacle, message=blocker.message, until=until, waste=None, saving=None, needed=None
    )


def _blocker(state: ClusterState, node: Node, now: datetime) -> Blocker | None:
    if idle := state.all(IdleNode).get(node.name):
        held_by = (
            "it is marked do-not-disrupt"
            if node.keep
            else "its NodePool's consolidateAfter or budgets keep it"
        )
        return Blocker("empty", f"it is empty, but {held_by}", idle.until)
    buffers = sorted(name for name, each in state.all(Headroom).items() if node.name in each.nodes)
    if buffers and not has_pods(state, node.name):
        return Blocker("headroom", f"it holds the headroom of CapacityBuffer {', '.join(buffers)}")
    if (mode := consolidation(state)) == "Never":
        return Blocker("consolidation", "the cluster's setting is consolidation: Never, so no pod is moved")
    reason = forced_reason(state, node, now)
    if blocker := Blockers(state, now).before_start(node, reason or "Consolidation"):
        return blocker
    for move in state.all(Move).values():
        if move.phase == "Advised" and any(each.name == node.name for each in move.old):
            return Blocker(
                "consolidation", f"move {move.name} would empty it, but consolidation is only {mode}"
            )
    if reason:
        return Blocker("no place", f"it {_FORCED[reason]}, but its pods have yet to find a place elsewhere")
    return None if tenants(state, node.name) else Blocker("under way", "its last pods are terminating")


def _weigh(cycle: Cycle, node: Node) -> Staying:
    # As slow to import as the packer.
    from scheduler.disruption.consolidation.estimates import Estimator
    from scheduler.disruption.consolidation.fleet import Fleet
    from scheduler.disruption.consolidation.gains import Gains

    fleet = Fleet(cycle)
    [own] = (each for each in fleet.candidates if each.node.name == node.name)
    guesses = Estimator(fleet).estimates([own], math.inf)
    if not guesses:
        return _staying(
            Blocker("no place", "its pods fit neither on other nodes nor on any that can be bought")
        )
    saving, needed = own.price - guesses[0].price, own.price - Gains(fleet).ceiling([own])
    pods = f"{own.evictions:,} pod{'' if own.evictions == 1 else 's'}"
    if saving <= 0:
        blocker = Blocker("no saving", f"its {pods} would cost no less anywhere else")
    elif saving <= needed:
        weighed = (
            f"would save about {saving:.3g} an hour, and it takes {needed:.3g} to pay for evicting {pods}"
        )
        blocker = Blocker("evictionCost", f"emptying it {weighed}")
    else:
        blocker = Blocker(
            "search", f"no search has yet found a move for it, though one may save {saving:.3g} an hour"
        )
    found = _staying(blocker)
    found["waste"], found["saving"], found["needed"] = (
        round(each, 6) for each in (own.waste, saving, needed)
    )
    return found
