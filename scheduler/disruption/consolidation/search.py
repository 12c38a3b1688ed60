"""One search for moves, on a snapshot. It stops on a count of work, never on the clock."""

import math
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np

from models.batches import Proposal, ProposedMove, Search
from models.disruption import Blocked, Consolidation
from models.labels import ZONE
from models.records import SETTINGS_NAME, Node
from scheduler.disruption.adoption import suppose_handover
from scheduler.disruption.blockers import Blocker, Blockers
from scheduler.disruption.causes import expires_at
from scheduler.disruption.consolidation.estimates import Estimate, Estimator
from scheduler.disruption.consolidation.fleet import Candidate, Fleet
from scheduler.disruption.consolidation.gains import LONGEST_HORIZON, SHORTEST_HORIZON, Gains
from scheduler.disruption.consolidation.planning import plan_move
from scheduler.disruption.starting import Unfit, start
from scheduler.framework.cycle import Cycle
from scheduler.state.index import pool_name

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_PLANS = 12
# A smaller saving is not worth a move even if evictions cost nothing, and so moves come to an end.
_LEAST_SAVING = 0.08  # of the old nodes' price
_WASTEFUL = 0.05  # of a node's price: worth a search when what blocks it ends
_NO_PLACE = Blocker("no place", "its pods fit neither on other nodes nor on any that the limits allow")


def search(cycle: Cycle) -> Proposal:
    """The state is left changed, for the caller to roll back."""
    state, counters = cycle.state, cycle.state.counters
    suppose_handover(cycle)
    fleet = Fleet(cycle)
    chooser = Chooser(fleet)
    with state.trial():
        chooser.choose_forced()
        chooser.choose_savings()
    proposal = Proposal(state.revision, "cost", counters.arrivals, market=fleet.fitting.market.digest)
    found, again_at = _summary(fleet, chooser), _again_at(fleet, chooser)
    # Only what the writer would take is proposed, unless the cluster changes meanwhile.
    blockers, moves = Blockers(state, cycle.now), []
    for move in chooser.moves:
        with suppress(Unfit):
            start(cycle, move, proposal, blockers)
            moves.append(move)
    answer = Search(counters.search_joined, counters.search_at, found, tuple(moves), again_at)
    return Proposal(state.revision, "cost", counters.arrivals, market=proposal.market, search=answer)


class Chooser:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.gains = Gains(fleet)
        self._estimator = Estimator(fleet)
        self._limits = copy(fleet.fitting.limits)
        self._spent: set[str] = set()  # the nodes that a chosen move empties or fills
        self._plans = 0
        # The room on nodes that we did not buy has no price to go by.
        has_own = any(node.purchase is None for node in fleet.context.nodes.nodes)
        self._waste = math.inf if has_own else sum(max(each.waste, 0) for each in fleet.all)
        self.moves: list[ProposedMove] = []
        self.homeless: list[Candidate] = []

    def choose_forced(self) -> None:
        """Interrupted nodes all at once, and the others oldest first, as many as may drain together."""
        fleet = self._fleet
        for reason in ("Interruption", "Expiry", "Drift"):
            due = sorted((each for each in fleet.candidates if each.reason == reason), key=_pool_and_age)
            for _, members in groupby(due, key=lambda each: _pool_and_age(each)[0]):
                nodes = list(members)
                most = (
                    _SIZES[-1] if reason == "Interruption" else min(self.gains.at_once(nodes[0]), _SIZES[-1])
                )
                for first in range(0, len(nodes), most):
                    if reason == "Interruption" or self.gains.has_room(nodes[first]):
                        self._force(nodes[first : first + most])

    def _force(self, nodes: list[Candidate]) -> None:
        guesses = self._estimator.estimates(nodes, math.inf)
        if any(self._try(nodes, guess, math.inf) for guess in (*guesses[:1], Estimate(0, []))):
            return
        if len(nodes) == 1:
            self.homeless += nodes
        else:
            self._force(nodes[: len(nodes) // 2])
            self._force(nodes[len(nodes) // 2 :])

    def choose_savings(self) -> None:
        gains = self.gains
        candidates = [
            each
            for each in self._fleet.candidates
            if each.reason == "Consolidation" and gains.has_room(each) and gains.ceiling([each]) > 0
        ]
        tried: dict[frozenset[Candidate], float] = {}
        for nodes in self._sets(candidates):
            if (key := frozenset(nodes)) not in tried and self._may_pay(nodes):
                tried[key] = self._promise(nodes)[0]
        for key in sorted(tried, key=lambda key: -tried[key]):
            nodes = sorted(key, key=lambda each: each.node.name)
            if tried[key] <= 0 or self._plans >= _MOST_PLANS:
                break
            if self._spent.isdisjoint(each.node.name for each in nodes) and gains.has_room(nodes[0]):
                promise, guess = self._promise(nodes)
                if guess and promise > 0:
                    self._plans += 1
                    self._try(nodes, guess, self._ceiling(nodes))

    def _may_pay(self, nodes: list[Candidate]) -> bool:
        """If the pods filled all the room that the other nodes waste, and the rest cost only their worth."""
        spare = self._waste - sum(max(each.waste, 0) for each in nodes)
        return sum(each.worth for each in nodes) - spare < self._ceiling(nodes)

    def _ceiling(self, nodes: list[Candidate]) -> float:
        return min(self.gains.ceiling(nodes), sum(each.price for each in nodes) * (1 - _LEAST_SAVING))

    def _promise(self, nodes: list[Candidate]) -> tuple[float, Estimate | None]:
        guesses = self._estimator.estimates(nodes, self._ceiling(nodes))
        return (self.gains.gain(nodes, guesses[0].price), guesses[0]) if guesses else (0.0, None)

    def _sets(self, candidates: list[Candidate]) -> Iterator[list[Candidate]]:
        """The nodes that waste the most for their evictions: alone, in runs, and in some random company."""
        gains = self.gains
        merit = {
            each: each.waste * gains.horizon([each]) / (gains.disturbance(each) + 1e-6) for each in candidates
        }
        ranked = sorted(candidates, key=lambda each: -merit[each])
        yield from ([each] for each in ranked[:12])
        zones = sorted({each.node.labels.get(ZONE, "") for each in ranked})
        by_zone = [[each for each in ranked if each.node.labels.get(ZONE, "") == zone] for zone in zones]
        for run in (ranked, *by_zone):
            for size in _SIZES:
                if size <= len(run) and merit[run[size - 1]] > 0.3:
                    yield run[:size]
            wasteful = [each for each in run if merit[each] > 1][: _MOST_PLANS * _SIZES[-1]]
            yield from (
                wasteful[first : first + _SIZES[-1]] for first in range(_SIZES[-1], len(wasteful), _SIZES[-1])
            )
        # Seeded, so that a snapshot always gives the same moves, and the next one tries other sets.
        draws = np.random.default_rng(self._fleet.state.revision)
        for attempt in range(40):
            run = (ranked, *by_zone)[attempt % (len(by_zone) + 1)][:64]
            if len(run) > 1:
                weights = np.array([max(merit[each], 0) + 0.01 for each in run])
                size = int(draws.integers(2, min(len(run), 5), endpoint=True))
                yield [run[each] for each in draws.choice(len(run), size, False, weights / weights.sum())]

    def _try(self, nodes: list[Candidate], guess: Estimate, ceiling: float) -> bool:
        fleet, limits = self._fleet, copy(self._limits)
        with fleet.state.trial() as trial:
            move = plan_move(fleet, nodes, guess.absorbed, limits)
            if move is None or sum(each.price for each in nodes) - move.saving >= ceiling:
                return False
            trial.keep()
        self.moves.append(move)
        self._limits = limits
        self._spent.update(move.old, move.targets.values())
        fleet.open = fleet.open & ~fleet.context.nodes.named(move.old)
        self.gains.enqueue(nodes)
        self._estimator.refresh()
        return True


def _pool_and_age(candidate: Candidate) -> tuple[str, int]:
    assert candidate.node.purchase is not None
    return candidate.node.purchase.node_pool, candidate.node.purchase.revision


def _summary(fleet: Fleet, chooser: Chooser) -> Consolidation:
    kinds: dict[str, list[tuple[Candidate, Blocker]]] = {}
    for candidate, blocker in (*fleet.blocked, *((each, _NO_PLACE) for each in chooser.homeless)):
        if blocker.obstacle != "under way":
            kinds.setdefault(blocker.obstacle, []).append((candidate, blocker))
    blocked = []
    for obstacle, members in kinds.items():
        worst, blocker = max(members, key=lambda each: each[0].waste)
        waste = round(sum(max(each.waste, 0) for each, _ in members), 6)
        blocked.append(Blocked(obstacle, len(members), waste, worst.node.name, blocker.message))
    hourly = round(
        math.fsum(node.purchase.price for node in fleet.state.all(Node).values() if node.purchase), 9
    )
    by_waste = tuple(sorted(blocked, key=lambda each: (-each.waste, each.obstacle)))
    return Consolidation(SETTINGS_NAME, fleet.cycle.now, hourly, round(fleet.appraisal.floor, 6), by_waste)


def _again_at(fleet: Fleet, chooser: Chooser) -> datetime | None:
    """When a node expires or a blocker ends, or once the cluster has been quiet for twice as long."""
    now, gains = fleet.cycle.now, chooser.gains
    times = [expires_at(fleet.state, each.node) for each in fleet.all]
    times += [
        blocker.until
        for each, blocker in fleet.blocked
        if each.reason != "Consolidation" or each.waste > _WASTEFUL * each.price
    ]
    hopeful = [
        max(gains.calm_hours[pool_name(each.node)], SHORTEST_HORIZON / 4)
        for each in fleet.candidates
        if gains.horizon([each]) < LONGEST_HORIZON and each.waste * LONGEST_HORIZON > gains.disturbance(each)
    ]
    times.append(now + timedelta(hours=min(hopeful)) if hopeful else None)
    return min((time for time in times if time and time > now), default=None)
