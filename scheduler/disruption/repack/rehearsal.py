"""Has the engine consolidate a dump, as if it had bought the nodes, and lists the moves that it makes."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from models.batches import Changes, Plan, Request
from models.disruption import BudgetReason, Eviction, Interruption, Move, MovedNode, NodeActivity
from models.records import IdleNode, Node, Pod
from models.results import MovedNodeResult, MovesResult, PlannedMove, Result
from models.warnings import Warnings
from scheduler.config import Config
from scheduler.controllers.nodes.removal import is_in_use
from scheduler.disruption.adoption import adopt
from scheduler.disruption.blockers import Blockers, tenants
from scheduler.disruption.repack.dump import Dump
from scheduler.disruption.repack.scenario import Scenario
from scheduler.engine import Loop, simulate
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.requests import outcomes
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import most_disrupted, node_pools

# A dump has no history, so its nodes count as long settled: past consolidateAfter, with the longest horizon.
_SETTLED_FOR = timedelta(days=365)
_MOST_SEARCHES = 20
_DUMP = "dump"


def consolidate(changes: Changes, now: datetime, config: Config, *, explain: bool = False) -> MovesResult:
    """A plan with its moves. Under Act the result shows the pods where those leave them. Raises Forbidden."""
    dump = Dump(changes, Warnings())
    running = Scenario(dump).as_it_runs(with_new_pods=True)
    rehearsal, warnings = Rehearsal(dump, running, now, config), Warnings()
    for name, lack in rehearsal.unpriced.items():
        warnings.add(f"{lack}, so it is not moved", f"Node {name}")
    staying, moves = rehearsal.staying(), rehearsal.moves(warnings)
    result = rehearsal.after(moves) if dump.settings.consolidation == "Act" else rehearsal.before
    result["warnings"] += warnings.lines()
    if explain:
        result["explanations"] = simulate(ClusterState(), running, now, config, explain=True)["explanations"]
    return {**result, "moves": moves, "blocked": staying}


class Rehearsal:
    """The clock stands still once the dump is applied, so nothing expires and no pod is moved twice."""

    def __init__(self, dump: Dump, running: Changes, now: datetime, config: Config) -> None:
        self._dump, self._config, self._now = dump, config, now
        self._state = state = ClusterState()
        self._evicted: dict[str, list[Eviction]] = {}  # by move
        self._loop = Loop(state, config)
        self.before = self._apply(running)
        nodes = [node for name, node in sorted(state.all(Node).items()) if name in dump.workers]
        self.unpriced = adopt(
            Cycle(state, self._now, config.profile_of), [each for each in nodes if not each.purchase]
        )
        self._adopted = {
            node.name: state.all(Node)[node.name] for node in nodes if node.name not in self.unpriced
        }
        for name in self._adopted:
            state.put("node.active", NodeActivity(name, now - _SETTLED_FOR))
            if not is_in_use(state, name):
                state.put("node.idle", IdleNode(name, now - _SETTLED_FOR, None))

    def _apply(self, changes: Changes) -> Result:
        plan = self._loop.step(self._now, (Request(_DUMP, changes),))
        while not ((outcome := plan.outcomes.get(_DUMP)) and outcome.result):
            if outcome and outcome.error:
                raise Forbidden(outcome.error)
            self._now = max(self._now, plan.pack_at or self._now)
            plan = self._loop.step(self._now)
        return outcome.result

    def staying(self) -> dict[str, str]:
        """The nodes that no move may empty, and why. Ask before `moves`."""
        blockers = Blockers(self._state, self._now)
        in_use = (node for name, node in self._adopted.items() if is_in_use(self._state, name))
        found = {node.name: blockers.before_start(node, "Consolidation") for node in in_use}
        return {name: blocker.message for name, blocker in found.items() if blocker}

    def protected(self) -> dict[str, str]:
        """The nodes that a budget or do-not-disrupt keeps, whatever else does. Ask before `moves`."""
        state, blockers, reasons = self._state, Blockers(self._state, self._now), dict[str, str]()
        for name in sorted(self._dump.workers):
            node, pods = state.all(Node)[name], sorted(state.index.loads.get(name, NO_LOAD).pods)
            living = (
                pod for pod in map(state.all(Pod).__getitem__, pods) if not state.specs[pod.spec].terminating
            )
            marks = filter(None, (blockers.lasting(node), *map(blockers.of_pod, living)))
            causes = [each.message for each in marks if each.obstacle == "do-not-disrupt"]
            causes += filter(None, map(blockers.pod_budgets.refusal, tenants(state, name)))
            pool = node_pools(state).get(pool_name(node) or "")
            reason: BudgetReason = "Underutilized" if is_in_use(state, name) else "Empty"
            if pool and not most_disrupted(state, pool, reason, self._now):
                causes.append(f"a budget of NodePool {pool.name} allows no node to go")
            if causes:
                reasons[name] = causes[0]
        return reasons

    def moves(self, warnings: Warnings) -> list[PlannedMove]:
        """In the order in which they are made."""
        state, loop, moves = self._state, self._loop, dict[str, PlannedMove]()
        acting = Changes(
            (replace(state.settings, consolidation="Act"), *self._dump.all(Interruption).values())
        )
        requests: tuple[Request, ...] = (Request("act", acting),)
        for _ in range(_MOST_SEARCHES):
            state.counters = replace(state.counters, search_at=self._now)
            self._note(loop.step(self._now, requests), moves)
            requests, made = (), len(moves)
            self._note(loop.step(self._now), moves)
            if len(moves) == made:
                break
        else:
            warnings.add(
                f"stops after {_MOST_SEARCHES} searches, and more moves may pay", "The list of moves"
            )
        return list(moves.values())

    def _note(self, plan: Plan, moves: dict[str, PlannedMove]) -> None:
        evicted = self._evicted
        for event in plan.events:
            if isinstance(eviction := event.record, Eviction) and event.type == "eviction.done":
                evicted.setdefault(eviction.move, []).append(eviction)
        retired = set[str]()
        for event in plan.events:
            if isinstance(move := event.record, Move):
                retired.update(each.name for each in move.old)
                if event.type == "move.done":
                    moves[move.name] = _described(move, evicted.get(move.name, []))
        for event in plan.events:
            node = self._adopted.get(event.name) if event.type == "node.released" else None
            if node and (bought := node.purchase) and node.name not in retired:
                old = _listed(MovedNode(node.name, bought.instance_type, bought.price))
                moves[node.name] = {
                    "name": None,
                    "reason": "Empty",
                    "old": [old],
                    "new": [],
                    "pods": [],
                    "saving": bought.price,
                }

    def after(self, moves: list[PlannedMove]) -> Result:
        before, state = self.before, self._state
        moved = [(move, pod) for move in moves for pod in move["pods"]]
        names = [
            *(each["pod"] for each in before["placements"]),
            *(pod for each in before["packings"] for node in each["nodes"] for pod in node["pods"]),
            *(each["name"] for each in before["unschedulable"] if each["kind"] == "Pod"),
            *(pod["successor"] for _, pod in moved),
        ]
        request = RequestState(_DUMP, 1)
        request.pods.update(dict.fromkeys(names))
        now = outcomes.result(state, request, self._config.profile_of(state))
        return {
            **now,
            "allocations": before["allocations"],
            "unschedulable": now["unschedulable"]
            + [each for each in before["unschedulable"] if each["kind"] != "Pod"],
            "warnings": before["warnings"],
            "evictions": before["evictions"]
            + [
                {"pod": pod["pod"], "node": pod["node"], "reason": move["reason"], "for": move["name"] or ""}
                for move, pod in moved
            ],
        }


def _listed(node: MovedNode) -> MovedNodeResult:
    return {"name": node.name, "instance_type": node.instance_type, "price": node.price}


def _described(move: Move, evictions: list[Eviction]) -> PlannedMove:
    return {
        "name": move.name,
        "reason": move.reason,
        "old": list(map(_listed, move.old)),
        "new": list(map(_listed, move.new)),
        "pods": [
            {"pod": each.name, "node": each.node, "target": each.target, "successor": each.successor}
            for each in evictions
        ],
        "saving": move.saving,
    }
