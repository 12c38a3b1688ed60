"""Why a sandbox lacks pods.

The words hold no running counts, or each claim would rewrite every sandbox that waits.
"""

from collections.abc import Iterable

from models.records import Pod, Pool, Waiting
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import PoolBook, Role, Stage, unready_stages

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


def pool_shortage(state: ClusterState, pool: Pool, book: PoolBook) -> Waiting:
    unready = unready_stages(state.settings)
    coming = book.count_free(unready) + book.count(Role.RESTARTING)
    full = Waiting(f"Pool {pool.name} is full: poolMax is {pool.pool_max}.", {"PoolFull": 1})
    is_full = book.size >= pool.pool_max
    if not coming:
        paused = f"Pool {pool.name} cannot grow until more of its held pods are ready (maxUnavailable)."
        return full if is_full else Waiting(paused, {"PoolGrowthPaused": 1})
    examples = (next(book.oldest_free((stage,)), None) for stage in (Stage.PACKING, Stage.UNSCHEDULABLE))
    waiting = pods_not_usable(f"Pool {pool.name}'s", [state.all(Pod)[name] for name in examples if name])
    if is_full and book.wanted > coming:
        return Waiting(f"{full.verdict} {waiting.verdict}", full.reasons | waiting.reasons, waiting.packing)
    return waiting
