"""Failing a claim that would wait for a pool to be made, or for others to give pods back."""

from collections import Counter
from difflib import SequenceMatcher

from models.claimants import Claimant
from models.records import BatchSandbox, Pool
from scheduler.controllers.sandboxes.choice import Candidate, choose_pool
from scheduler.controllers.sandboxes.demand import ending, rises
from scheduler.controllers.sandboxes.reconcile import assign_pool, pool_candidates
from scheduler.controllers.sandboxes.whole_claims import can_never_fit, promised_pods
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged
from scheduler.state.sandbox_index import Role, namespace_of


def check_pools(cycle: Cycle, request: RequestState, claimant: Claimant | None, since: int) -> None:
    """Raises Forbidden. Only a call for more pods is judged, so a renewal never fails here."""
    state, stored = cycle.state, cycle.state.all(BatchSandbox)
    applied = (stored[name] for name in request.sandboxes if name in stored)
    # Nobody waits for the answer to the bridge's report of a custom resource.
    hasty = [each for each in applied if each.fail_fast and not (each.uid and is_bridged(state))]
    if not hasty:
        return
    risen, pools = rises(cycle, since), _Pools(cycle, claimant)
    for sandbox in hasty:
        if sandbox.pool_ref and (more := risen[sandbox.name, sandbox.pool_ref]) > 0:
            pools.check(sandbox, sandbox.pool or pools.choose(sandbox), more)


class _Pools:
    def __init__(self, cycle: Cycle, claimant: Claimant | None) -> None:
        self._state: ClusterState = cycle.state
        self._claimant = claimant
        self._returning: Counter[str | None] = Counter()
        for sandbox in ending(cycle):
            self._returning[sandbox.pool] += sandbox.demand

    def _promised(self, pool: Pool) -> int:
        """A pod that is being recycled or deleted will make way by itself, so it does not count."""
        book = self._state.sandbox_index.book(pool.name)
        waits = promised_pods(self._state, pool) - book.held
        return book.count(Role.HELD) + waits - self._returning[pool.name]

    def choose(self, sandbox: BatchSandbox) -> str:
        """Now and not in the pool's pass, so that the batch's next claim finds the room taken."""
        candidates = [
            Candidate(each.pool, each.total, self._promised(each.pool))
            for each in pool_candidates(self._state, sandbox)
        ]
        choice = choose_pool(sandbox, candidates, self._state.settings.pool_profile)
        if choice.pool is None:
            cause = " ".join(choice.refusal().verdict.split())
            raise Forbidden(cause if candidates else f"{cause} {self._nearest(sandbox.name, 0)}")
        assign_pool(self._state, sandbox, choice)
        return choice.pool

    def check(self, sandbox: BatchSandbox, name: str, more: int) -> None:
        pool = self._state.all(Pool).get(name)
        if pool is None:
            raise Forbidden(
                f"BatchSandbox {sandbox.name}: Pool {name} does not exist. {self._nearest(name, 0)}"
            )
        promised = self._promised(pool)
        if sandbox.gang and can_never_fit(sandbox, pool):
            promised += sandbox.missing  # the pool promises it nothing
        if promised > pool.pool_max:
            raise Forbidden(
                f"BatchSandbox {sandbox.name}: Pool {name} is full: poolMax is {pool.pool_max:,}, with "
                f"{promised - more:,} claimed and {more:,} more wanted. {self._nearest(name, more)}"
            )

    def _nearest(self, name: str, room: int) -> str:
        """By its images if the pool that was asked for exists, then by its name."""
        pools = self._state.all(Pool)
        images = pools[name].template.spec.images if name in pools else None
        namespace, _, bare = name.partition("/")

        def distance(pool: Pool) -> tuple[bool, float, bool, str]:
            likeness = SequenceMatcher(None, bare, pool.name.partition("/")[2]).ratio()
            return (
                pool.template.spec.images != images,
                -likeness,
                namespace_of(pool.name) != namespace,
                pool.name,
            )

        others = [
            pool
            for pool in pools.values()
            if (self._claimant is None or self._claimant.may_use(pool.name))
            and (not room or pool.pool_max - self._promised(pool) >= room)
        ]
        if not others:
            whose = " for this token" if self._claimant else ""
            return f"There is no pool {'with room' if room else 'at all'}{whose}."
        return f"The nearest pool{' with room' if room else ''} is {min(others, key=distance).name}."
