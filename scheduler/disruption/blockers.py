"""What keeps a node, or a pod on it, from being moved."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from models.disruption import BudgetReason, Eviction, Move, NodeActivity, Reason
from models.gangs import title
from models.labels import HOSTNAME
from models.records import Node, NodePool, Pod, Pool
from models.specs import PodSpec
from scheduler.controllers.gangs.members import present_gang
from scheduler.controllers.nodes.removal import goes_with_its_node, is_kept, kept_until
from scheduler.controllers.placer import is_ours
from scheduler.disruption.pod_budgets import PodBudgets
from scheduler.placement.filters.volumes import volumes
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged
from scheduler.state.index import pool_name
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import budgets_change_at, is_running, most_disrupted, node_pools
from scheduler.state.placeholders import is_placeholder
from scheduler.state.sandbox_index import owner_of

REST_AFTER_A_MOVE = timedelta(minutes=10)
REST_AFTER_A_FAILURE = timedelta(minutes=15)
# Any other controller's pod may lose its work, or never be made again.
_MAKE_SUCCESSORS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Rollout", "Pool")
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# An interruption waits for no turn.
BUDGET_REASONS: dict[Reason, BudgetReason] = {
    "Consolidation": "Underutilized",
    "Drift": "Drifted",
    "Expiry": "Drifted",
}


class Blocker(NamedTuple):
    obstacle: str  # a few words that all of its kind share
    message: str
    until: datetime | None = None  # if time alone ends it


def tenants(state: ClusterState, node: str) -> list[Pod]:
    """The pods that need a place elsewhere before the node can go, oldest first."""
    pods, specs = map(state.all(Pod).__getitem__, state.index.loads.get(node, NO_LOAD).pods), state.specs
    staying = [pod for pod in pods if not (specs[pod.spec].terminating or goes_with_its_node(pod, state))]
    return sorted(staying, key=attrgetter("arrival"))


def banned(pool: NodePool) -> Blocker | None:
    """Whether the pool's settings rule out moving pods for the sake of the bill."""
    if pool.consolidate_after is not None and not pool.only_when_empty:
        return None
    setting = "consolidationPolicy: WhenEmpty" if pool.only_when_empty else "consolidateAfter: Never"
    return Blocker("NodePool", f"NodePool {pool.name} says {setting}")


class Blockers:
    def __init__(self, state: ClusterState, now: datetime) -> None:
        self._state = state
        self._now = now
        self.pod_budgets = PodBudgets(state)
        self._of_class: dict[str, tuple[str, str] | None] = {}
        self._turns: dict[tuple[str, BudgetReason], int] = {}
        failed = map(state.all(Move).__getitem__, sorted(state.index.moves.by_phase.of("Failed")))
        by_time = sorted(failed, key=lambda move: move.ended or now)
        self._failures = {node.name: move for move in by_time for node in move.old}
        moves = state.all(Move).values()
        self._refused = {(node.name, pod) for move in moves for pod in move.refused for node in move.old}

    def before_start(self, node: Node, reason: Reason) -> Blocker | None:
        """Why no move for this reason may begin on the node. An interruption leaves only some pods behind."""
        if node.purchase is None:
            return Blocker("not bought", "Podstow did not buy it")
        if node.purchase.retiring:
            return Blocker("under way", f"move {node.purchase.retiring} is emptying it")
        if reason == "Interruption":
            return self._failure(node, timedelta(seconds=10))
        if not is_running(node, self._state) or node.name in self._state.index.moves.targets:
            return Blocker("under way", "it is starting, or a move is bringing pods to it")
        if nominees := self._state.index.nominated.of(node.name):
            return Blocker("under way", f"it holds room for the preemptor {min(nominees)}")
        return self.lasting(node) or next(filter(None, self._passing(node, reason)), None)

    def lasting(self, node: Node) -> Blocker | None:
        """What also ends a move that is under way."""
        if is_kept(node, self._now):
            return Blocker("do-not-disrupt", "it is marked do-not-disrupt", kept_until(node))
        state = self._state
        for pod in map(state.all(Pod).__getitem__, sorted(state.index.loads.get(node.name, NO_LOAD).pods)):
            if state.specs[pod.spec].terminating:
                continue
            if found := self._protection(pod) if goes_with_its_node(pod, state) else self.of_pod(pod):
                return found
        return None

    def turns(self, pool: NodePool, reason: Reason) -> int:
        """How many of the pool's nodes may drain at once. As in Karpenter, one that is down takes a turn."""
        if (key := (pool.name, BUDGET_REASONS[reason])) not in self._turns:
            state = self._state
            nodes = map(state.all(Node).__getitem__, state.index.in_pool.of(pool.name))
            down = sum(any(each.key in _DOWN for each in node.taints) for node in nodes if not node.is_closed)
            self._turns[key] = max(0, most_disrupted(state, pool, key[1], self._now) - down)
        return self._turns[key]

    def of_pod(self, pod: Pod) -> Blocker | None:
        state = self._state
        if is_placeholder(pod):
            return None
        if (pod.pool or pod.maker) and (holder := state.sandbox_index.holder(pod.name) or owner_of(pod)):
            return Blocker("sandbox", f"sandbox {holder} holds {pod.name}")
        if pod.recycling or pod.stray or (pod.pool and pod.pool not in state.all(Pool)):
            return Blocker("sandbox", f"{pod.name} may have a sandbox's work in it")
        if not is_ours(pod, state):
            return Blocker("another scheduler", f"{pod.name} is for {state.specs[pod.spec].scheduler_name}")
        if gang := present_gang(pod, state):
            return Blocker("gang", f"{pod.name} belongs to a gang, {title(gang)}")
        if pod.spec not in self._of_class:
            self._of_class[pod.spec] = self._tie(state.specs[pod.spec])
        if (protection := self._protection(pod)) or not (tie := self._of_class[pod.spec]):
            return protection
        return Blocker(tie[0], f"{pod.name} {tie[1]}")

    def is_stranded(self, pod: Pod) -> bool:
        """Its node has outlived a move for its interruption, and the pod would only hold up another."""
        if (pod.node, pod.name) in self._refused:
            return True
        move = self._failures.get(pod.node or "")
        return bool(move and move.reason == "Interruption" and self.pod_budgets.refusal(pod))

    def _protection(self, pod: Pod) -> Blocker | None:
        if not (mark := self._state.specs[pod.spec].do_not_disrupt):
            return None
        until = pod.started + mark if pod.started and isinstance(mark, timedelta) else None
        if until and until <= self._now:
            return None
        return Blocker("do-not-disrupt", f"{pod.name} is marked do-not-disrupt", until)

    def _tie(self, spec: PodSpec) -> tuple[str, str] | None:
        kind = spec.controller.partition("/")[0]
        if kind in ("", "Node", "DaemonSet"):
            return "no controller", "has no controller that would make it again elsewhere"
        if kind == "BatchSandbox":
            return "sandbox", "belongs to a sandbox"
        if kind not in _MAKE_SUCCESSORS and spec.do_not_disrupt is None:
            return "job", f'belongs to {spec.controller}, and has not opted in with do-not-disrupt: "false"'
        for claim, volume in zip(spec.claims, volumes(spec, self._state), strict=True):
            if volume is None:
                return "volume", f"has the volume claim {claim}, whose volume is not known"
            if any(each.key == HOSTNAME for term in volume.node_terms or () for each in term.labels):
                return "volume", f"is tied to its node by the local volume {volume.name}"
        return None

    def _passing(self, node: Node, reason: Reason) -> Iterator[Blocker | None]:
        state = self._state
        if (pool := node_pools(state).get(pool_name(node) or "")) is None:
            yield Blocker("NodePool", "its NodePool is gone")
            return
        if reason == "Consolidation":
            yield self._too_soon(node, pool)
        if not self.turns(pool, reason):
            until = budgets_change_at(pool, BUDGET_REASONS[reason], self._now)
            yield Blocker("NodePool budget", f"a budget of NodePool {pool.name} allows no node to go", until)
        yield self._failure(node, REST_AFTER_A_FAILURE)
        for pod in tenants(state, node.name):
            if reason == "Consolidation" and pod.name in state.index.moves.moved:
                yield self._just_moved(pod)
            if pod.evicting or (is_bridged(state) and not pod.bound):
                yield Blocker("under way", f"{pod.name} is coming or going")
            if pod.pool and state.sandbox_index.book(pod.pool).size >= state.all(Pool)[pod.pool].pool_max:
                yield Blocker(
                    "poolMax", f"pool {pod.pool} is at its poolMax, so {pod.name} cannot be replaced first"
                )
            if refusal := self.pod_budgets.refusal(pod):
                yield Blocker("PodDisruptionBudget", refusal)

    def _too_soon(self, node: Node, pool: NodePool) -> Blocker | None:
        if ban := banned(pool):
            return ban
        activity = self._state.all(NodeActivity).get(node.name)
        if (
            pool.consolidate_after
            and activity
            and (until := activity.time + pool.consolidate_after) > self._now
        ):
            return Blocker(
                "consolidateAfter", "a pod came or left within its NodePool's consolidateAfter", until
            )
        return None

    def _failure(self, node: Node, rest: timedelta) -> Blocker | None:
        if (move := self._failures.get(node.name)) and move.ended and move.ended + rest > self._now:
            return Blocker("failed move", f"move {move.name} failed: {move.cause}", move.ended + rest)
        return None

    def _just_moved(self, pod: Pod) -> Blocker | None:
        evictions = map(self._state.all(Eviction).__getitem__, self._state.index.moves.moved[pod.name])
        until = max(each.ended or self._now for each in evictions) + REST_AFTER_A_MOVE
        return (
            Blocker("just moved", f"{pod.name} was moved a short while ago", until)
            if until > self._now
            else None
        )
