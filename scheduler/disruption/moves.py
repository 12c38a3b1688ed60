"""Carries out the moves under way: drains their old nodes in turns, and ends each as done or failed."""

from datetime import datetime

from msgspec.structs import replace

from models.disruption import Eviction, Move
from models.labels import HOSTNAME
from models.records import Node, Pod, Pool
from scheduler.controllers import Controller
from scheduler.controllers.nodes.removal import is_in_use, is_kept, remove_node
from scheduler.controllers.nodes.revalidation import best_node, objection
from scheduler.controllers.sandboxes.holdings import delete_pods
from scheduler.controllers.sandboxes.making import PodMaker
from scheduler.disruption.blockers import Blockers, banned, tenants
from scheduler.disruption.pod_budgets import covering, has_left
from scheduler.disruption.starting import open_nodes
from scheduler.disruption.successors import HELD_FOR, finish, hand_over
from scheduler.disruption.watch import search_now
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation
from scheduler.state.index import earliest, pool_name
from scheduler.state.journal import Entry, Reader
from scheduler.state.node_pools import is_running, node_pools
from scheduler.state.sandbox_index import Stage, usable_stages

_NO_NEWS = ("Consolidation", "NodeActivity", "OpenRequest", "PoolStatus", "IdleNode", "BatchSandbox")


def under_way(state: ClusterState) -> list[Move]:
    """Interruptions first, and then the oldest."""
    moves = map(state.all(Move).__getitem__, state.index.moves.by_phase.of("Moving"))
    return sorted(moves, key=lambda move: (move.reason != "Interruption", move.started, move.name))


def _unfinished(state: ClusterState, move: Move) -> list[Eviction]:
    return [state.all(Eviction)[name] for name in sorted(state.index.moves.evictions.of(move.name))]


def fail(cycle: Cycle, move: Move, cause: str, request: str | None = None) -> None:
    _end(cycle, "move.failed", replace(move, phase="Failed", cause=cause), request)


def call_off(state: ClusterState, eviction: Eviction, cause: str, request: str | None = None) -> None:
    detail = {"move": eviction.move, "cause": cause}
    state.remove("eviction.cancelled", eviction, request, detail)
    if (pod := state.all(Pod).get(eviction.name)) and pod.evicting:
        state.put("pod.spared", replace(pod, evicting=""), request, detail)


def _can_stay(eviction: Eviction, state: ClusterState) -> bool:
    return eviction.phase == "Planned" or not has_left(eviction, state)


def _end(cycle: Cycle, event: str, move: Move, request: str | None = None) -> None:
    """Stop evicting, reopen the old nodes and free the room. A pod that has begun to leave keeps its room."""
    # Even a move that is done may have evictions left, since a real pod outlives its Node.
    state = cycle.state
    for eviction in _unfinished(state, move):
        if _can_stay(eviction, state):
            call_off(state, eviction, move.cause or "its node is gone", request)
        else:  # it may never finish terminating
            state.put("eviction.timed", replace(eviction, deadline=cycle.now + HELD_FOR), request)
    for each in move.old:
        if (node := state.all(Node).get(each.name)) and node.purchase:
            reopened = replace(node, purchase=replace(node.purchase, retiring=""))
            state.put("node.reopened", reopened, request, {"move": move.name})
            if node.purchase.interrupted and move.phase == "Failed":
                search_now(cycle)
    state.put(event, replace(move, deadline=None, ended=cycle.now), request)
    for each in move.new:
        node = state.all(Node).get(each.name)
        if node and not is_in_use(state, node.name) and not is_kept(node, cycle.now):
            remove_node(state, node, "node.released", request, f"move {move.name} ended without needing it")


class Moves(Controller):
    waits_for_the_others = True  # a budget is worked out once every pod has had its turn

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def wake_at(self) -> datetime | None:
        return earliest(self._state.index.moves.deadlines)

    def step(self) -> None:
        cycle, state, index = self._cycle, self._state, self._state.index.moves
        # The batch's requests have yet to be applied, and one of them may forbid an eviction.
        if not state.all(Move) or not cycle.timers_fire:
            return
        is_due = (deadline := earliest(index.deadlines)) is not None and deadline <= cycle.now
        if deadline and (self._is_stirred(self._reader.unread()) or is_due):
            blockers = Blockers(state, cycle.now)
            for move in under_way(state):
                _Progress(cycle, move, blockers).make()
        for name in cycle.due(index.deadlines):
            fail(cycle, state.all(Move)[name], "it made no progress within launchTimeout")
        for name in cycle.due(index.ended_moves):
            state.remove("move.forgotten", state.all(Move)[name])

    def _is_stirred(self, entries: list[Entry]) -> bool:
        """A claim, or a pod that no budget covers on some other node, costs a move nothing."""
        state, index = self._state, self._state.index.moves
        for event, before in entries:
            if event.kind == "BatchSandbox" and event.detail:
                if not state.all(Eviction).keys().isdisjoint(event.detail.get("pods", ())):
                    return True
            elif event.kind not in (*_NO_NEWS, "Pod"):
                return True
            for pod in (before, event.record):
                if type(pod) is Pod and (
                    pod.node in state.table.closed
                    or pod.node in index.targets
                    or pod.name in index.moved
                    or pod.pool in index.surges
                    or covering(state.specs[pod.spec], state)
                ):
                    return True
        return False


class _Progress:
    """Takes one move as far as it can go now."""

    def __init__(self, cycle: Cycle, move: Move, blockers: Blockers) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._move = move
        self._blockers = blockers
        self._is_urgent = move.reason == "Interruption"
        self._homeless: list[str] = []  # the pods whose turn had come, and that no node takes

    def make(self) -> None:
        cycle, state, nodes = self._cycle, self._state, self._state.all(Node)
        if cause := self._fault():
            fail(cycle, self._move, cause)
            return
        start = len(state.journal)
        new = (nodes[each.name] for each in self._move.new if each.name in nodes)
        # A launch may yet fail, and then no pod should have been evicted for nothing.
        if self._is_urgent or all(is_running(node, state) for node in new):
            for each in self._move.old:
                if each.name in nodes and self._has_its_turn(nodes[each.name]):
                    self._drain(nodes[each.name])
        is_drained = self._is_urgent and self._move.name not in state.index.moves.evictions
        if is_drained or not any(each.name in nodes for each in self._move.old):
            _end(cycle, "move.done", replace(self._move, phase="Done"))
        elif self._homeless and len(self._homeless) == len(state.index.moves.evictions.of(self._move.name)):
            fail(cycle, self._move, f"no node takes {self._homeless[0]}")
        elif len(state.journal) > start or self._move != state.all(Move)[self._move.name]:
            state.put(
                "move.draining", replace(self._move, deadline=cycle.now + state.settings.launch_timeout)
            )

    def _fault(self) -> str | None:
        state, nodes = self._state, self._state.all(Node)
        if consolidation(state) != "Act":
            return "consolidation is no longer Act"
        unfinished = {each.name: each for each in _unfinished(state, self._move)}
        planned = [each for each in unfinished.values() if each.phase == "Planned"]
        for each in planned:
            if each.target not in nodes or nodes[each.target].is_closed:
                return f"its target {each.target} was lost"
        if self._is_urgent:
            for each in (each for each in unfinished.values() if _can_stay(each, state)):
                if blocker := self._blockers.of_pod(state.all(Pod)[each.name]):
                    call_off(state, each, blocker.message)
            return None
        if self._move.reason == "Consolidation" and not self._move.draining and self._move.saving <= 0:
            return "the nodes that came cost no less than the old ones"
        for node in (nodes[each.name] for each in self._move.old if each.name in nodes):
            if node.purchase and node.purchase.interrupted:
                return f"node {node.name} was interrupted"
            pool = node_pools(state).get(pool_name(node) or "")
            ban = banned(pool) if pool and self._move.reason == "Consolidation" else None
            if blocker := ban or self._blockers.lasting(node):
                return f"node {node.name} must stay, since {blocker.message}"
            if stranger := next(
                (pod for pod in tenants(state, node.name) if pod.name not in unfinished), None
            ):
                return f"{stranger.name} came to node {node.name}"
        return None

    def _has_its_turn(self, node: Node) -> bool:
        state, move = self._state, self._move
        if node.name in move.draining:
            return True
        if not self._is_urgent and (pool := node_pools(state).get(pool_name(node) or "")):
            others = (name for each in under_way(state) if each.name != move.name for name in each.draining)
            draining = state.index.in_pool.of(pool.name) & {*others, *move.draining}
            if len(draining) >= self._blockers.turns(pool, move.reason):
                return False
        self._move = replace(move, draining=(*move.draining, node.name))
        return True

    def _drain(self, node: Node) -> None:
        state = self._state
        for pod in tenants(state, node.name):
            eviction = state.all(Eviction).get(pod.name)
            if (
                eviction
                and eviction.phase == "Planned"
                and is_running(state.all(Node)[eviction.target], state)
            ):
                (self._replace if pod.pool else self._evict)(pod, eviction)
        if not is_in_use(state, node.name):
            remove_node(state, node, "node.released", None, f"move {self._move.name} emptied it")

    def _evict(self, pod: Pod, eviction: Eviction) -> None:
        cycle, state = self._cycle, self._state
        if self._blockers.pod_budgets.refusal(pod) or (target := self._target(pod, eviction)) is None:
            return
        asked = replace(eviction, target=target, phase="Evicting", time=cycle.now)
        detail = {"node": pod.node, "reason": eviction.reason, "for": eviction.move}
        if state.settings.readiness == "Reported":
            self._blockers.pod_budgets.charge(pod)
            if any(term.key != HOSTNAME for term in state.index.classes[pod.spec].anti_affinity):
                # The pod keeps its successor from the room, and nothing is bought for that one meanwhile.
                asked = replace(asked, deadline=cycle.now + HELD_FOR)
            state.put("eviction.asked", asked)
            state.put("pod.evicting", replace(pod, evicting=eviction.move), detail=detail)
            return
        state.unassign("pod.evicted", [replace(pod, bound=False, started=None)], detail=detail)
        finish(cycle, replace(asked, successor=pod.name))
        placing = state.all(Pod)[pod.name], target, None
        state.assign("pod.placed", [placing], detail={"move": eviction.move, "evicted": pod.name})

    def _target(self, pod: Pod, eviction: Eviction) -> str | None:
        """Its own, if the filters still agree. Failing that any other, once no pod is left to go first."""
        cycle, state = self._cycle, self._state
        with state.trial():
            state.remove("eviction.cancelled", eviction)
            if not objection(cycle, pod, eviction.target):
                return eviction.target
            if state.index.moves.awaited:
                return None
            if (other := best_node(cycle, pod, open_nodes(state))) is None:
                self._homeless.append(pod.name)
            return other

    def _replace(self, pod: Pod, eviction: Eviction) -> None:
        """A spare warm pod goes only when its successor could be claimed in its place."""
        cycle, state, pool = self._cycle, self._state, self._state.all(Pool)[pod.pool or ""]
        if not eviction.successor:
            if state.sandbox_index.book(pool.name).size >= pool.pool_max:
                return
            with state.trial() as trial:
                if not hand_over(
                    cycle, eviction, state.all(Pod)[PodMaker(cycle).successor(pool, eviction.move)]
                ):
                    return
                trial.keep()
            eviction = state.all(Eviction)[pod.name]
        if (successor := state.all(Pod).get(eviction.successor)) is None:
            state.put("eviction.planned", replace(eviction, successor=""))
        elif Stage.of(successor) in usable_stages(state.settings) and not self._blockers.pod_budgets.refusal(
            pod
        ):
            self._blockers.pod_budgets.charge(pod)
            finish(cycle, replace(eviction, time=cycle.now))
            delete_pods(state, [pod.name], f"move {eviction.move} replaced it")
