"""Why a sandbox lacks pods.

The words hold no running counts, or each claim would rewrite every sandbox that waits.
"""

from collections.abc import Iterable

from models.records import BatchSandbox, Pod, Pool, Waiting
from scheduler.controllers.sandboxes.whole_claims import Growth, can_never_fit, gang_record
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import PoolBook, Role, Stage, unready_stages

POOL_TOO_SMALL = "PoolTooSmall"
NO_SOURCE = Waiting("It has neither a poolRef nor a template.", {"NoTemplate": 1})


def no_such_pool(name: str) -> Waiting:
    return Waiting(f"Pool {name} does not exist.", {"PoolNotFound": 1})


def pods_not_usable(whose: str, pods: Iterable[Pod]) -> Waiting:
    """Speaks of the pod that matters most. The packer comes first, since requests stay open for it."""
    verdicts = [pod.waiting for pod in pods if pod.node is None and pod.waiting]
    if any(verdict.packing for verdict in verdicts):
        return Waiting(f"{whose} pods are waiting for new nodes.", {"PodsAwaitNodes": 1}, packing=True)
    if verdicts:
        return Waiting(f"{whose} pods are unschedulable: {verdicts[0].message}", {"PodsUnschedulable": 1})
    return Waiting(f"{whose} pods are starting.", {"PodsStarting": 1})


def _hides_names(state: ClusterState) -> bool:
    """All who wait are told alike, and a claim token may not learn the name of another's sandbox."""
    return bool(state.sandbox_index.demand_by_owner)


def pool_shortage(state: ClusterState, pool: Pool, book: PoolBook) -> Waiting:
    unready = unready_stages(state.settings)
    coming = book.count_free(unready) + book.count(Role.RESTARTING)
    full = Waiting(f"Pool {pool.name} is full: poolMax is {pool.pool_max}.", {"PoolFull": 1})
    is_full = book.size >= pool.pool_max
    if not coming:
        paused = f"Pool {pool.name} cannot grow until more of its held pods are ready (maxUnavailable)."
        return full if is_full else Waiting(paused, {"PoolGrowthPaused": 1})
    examples = (next(book.oldest_free((stage,)), None) for stage in (Stage.PACKING, Stage.UNSCHEDULABLE))
    pods = [state.all(Pod)[name] for name in examples if name]
    waiting = pods_not_usable(f"Pool {pool.name}'s", pods)
    if _hides_names(state) and not waiting.packing and any(pod.waiting and pod.waiting.gang for pod in pods):
        cause = "those made for another, all-or-nothing sandbox cannot be placed"
        waiting = Waiting(f"Pool {pool.name}'s pods are unschedulable: {cause}.", waiting.reasons)
    if is_full and book.wanted > coming:
        return Waiting(f"{full.verdict} {waiting.verdict}", full.reasons | waiting.reasons, waiting.packing)
    return waiting


def behind(state: ClusterState, pool: Pool, sandbox: BatchSandbox, packing: bool) -> Waiting:
    first = f"the all-or-nothing sandbox {sandbox.name}"
    if _hides_names(state):
        first = "another, all-or-nothing sandbox"
    return Waiting(f"Pool {pool.name} serves {first} first.", {"BehindAllOrNothing": 1}, packing)


def whole_shortage(state: ClusterState, pool: Pool, sandbox: BatchSandbox, growth: Growth | None) -> Waiting:
    """For an all-or-nothing sandbox."""
    needs, most = (
        f"It needs {len(sandbox.pods) + sandbox.missing} pods at once",
        f"poolMax is {pool.pool_max}",
    )
    if can_never_fit(sandbox, pool):
        return Waiting(f"{needs}, and pool {pool.name} is too small: {most}.", {POOL_TOO_SMALL: 1})
    if growth is None or state.sandbox_index.book(pool.name).held + sandbox.missing > pool.pool_max:
        return Waiting(f"{needs}, and others hold too many of pool {pool.name}: {most}.", {"PoolFull": 1})
    waiting = pods_not_usable(f"Pool {pool.name}'s", [*growth.for_claim, *growth.for_others])
    if growth.sandbox.name == sandbox.name:
        return waiting
    if (record := gang_record(sandbox, state)) and record.refusal:
        return Waiting(
            f"Pool {pool.name}'s pods are unschedulable: {record.refusal}", {"PodsUnschedulable": 1}
        )
    return behind(state, pool, growth.sandbox, waiting.packing)
