"""What a move is worth: its saving for as long as that may last, less its evictions and its overlap."""

from collections import Counter

from scheduler.disruption.blockers import BUDGET_REASONS
from scheduler.disruption.consolidation.fleet import Candidate, Fleet
from scheduler.disruption.moves import under_way
from scheduler.disruption.pod_budgets import covering
from scheduler.state.index import pool_name
from scheduler.state.node_pools import most_disrupted, node_pools

# A saving is expected to last an hour, and as long again as no pod has come or gone in its NodePool.
SHORTEST_HORIZON, LONGEST_HORIZON = 1.0, 24.0
# A quiet node in a busy NodePool promises much less, since the next pod may take its room.
QUIET_NODE_SHARE = 0.05
_BOOT_HOURS, _RESTART_HOURS = 75 / 3600, 30 / 3600
# An eviction also costs the pod's own worth for this long, so a dear pod is moved only for more.
_LOST_HOURS = 0.11


class Gains:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._state = state = fleet.state
        self._queued = Counter(
            pool_name(node)
            for move in under_way(state)
            for each in move.old
            if (node := state.table.closed.get(each.name))
        )
        self.calm_hours: dict[str | None, float] = {}  # by NodePool
        for each in sorted(fleet.all, key=lambda each: each.quiet_hours):
            self.calm_hours.setdefault(pool_name(each.node), each.quiet_hours)
        self._most: dict[tuple[str | None, str], int] = {}
        self._by_budget: dict[Candidate, Counter[str]] = {}  # its pods under each PodDisruptionBudget
        self._allowed: dict[str, int] = {}

    def horizon(self, nodes: list[Candidate]) -> float:
        quiet = sum(each.price * each.quiet_hours for each in nodes) / (
            sum(each.price for each in nodes) or 1
        )
        calm = min(self.calm_hours[pool_name(each.node)] for each in nodes)
        return min(SHORTEST_HORIZON + calm + QUIET_NODE_SHARE * quiet, LONGEST_HORIZON)

    def disturbance(self, node: Candidate) -> float:
        return self._state.settings.eviction_cost * node.evictions + _LOST_HOURS * node.worth

    def ceiling(self, nodes: list[Candidate], horizon: float | None = None) -> float:
        """The move pays if its new nodes cost less than this."""
        horizon = horizon or self.horizon(nodes)
        kept = sum(each.price for each in nodes) * horizon - sum(map(self.disturbance, nodes))
        return kept / (horizon + self._overlap(nodes))

    def gain(self, nodes: list[Candidate], price: float) -> float:
        return (self.ceiling(nodes) - price) * (self.horizon(nodes) + self._overlap(nodes))

    def at_once(self, node: Candidate) -> int:
        """How many nodes of its pool may drain at a time."""
        if (key := (name := pool_name(node.node), node.reason)) not in self._most:
            pool, now = node_pools(self._state)[name or ""], self._fleet.cycle.now
            self._most[key] = most_disrupted(self._state, pool, BUDGET_REASONS[node.reason], now)
        return self._most[key]

    def has_room(self, node: Candidate) -> bool:
        """A move that had to wait long for its turn would pay for its new nodes meanwhile."""
        return self._queued[pool_name(node.node)] < 3 * self.at_once(node)

    def enqueue(self, nodes: list[Candidate]) -> None:
        self._queued.update(pool_name(each.node) for each in nodes)

    def _overlap(self, nodes: list[Candidate]) -> float:
        """The hours for which old and new nodes are both paid, as the pods leave in waves."""
        counts = Counter[str]()
        for node in nodes:
            counts.update(self._budgeted(node))
        waves = max((count / self._allowed[name] for name, count in counts.items()), default=0)
        return _BOOT_HOURS + _RESTART_HOURS * waves

    def _budgeted(self, node: Candidate) -> Counter[str]:
        if node not in self._by_budget:
            counts = self._by_budget[node] = Counter()
            for key, count in Counter(pod.spec for pod in node.pods).items():
                for budget in covering(self._state.specs[key], self._state):
                    counts[budget.name] += count
                    self._allowed[budget.name] = max(
                        1, self._fleet.blockers.pod_budgets.status(budget).allowed
                    )
        return self._by_budget[node]
