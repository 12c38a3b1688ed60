"""Keeps a flooded cluster, whose messages may fill the queue, from taking every turn."""

from ledger.queue.leases import Queue
from ledger.queue.turns import longest_unserved
from tasks.runtime import Runtime


def whose_turn(runtime: Runtime, queue: Queue, woken: int) -> int:
    """The cluster to work on: the woken one, unless its last turn ran out and another has waited longer."""
    if (queue, woken) not in runtime.overran:
        return woken
    chosen = longest_unserved(runtime.database, queue)
    if chosen is None or chosen == woken:
        runtime.overran.discard((queue, woken))
        return woken
    runtime.queues.wake(queue, woken)
    return chosen


def end_turn(runtime: Runtime, queue: Queue, cluster_id: int) -> None:
    """Send a cluster whose turn ran out to the back of the queue."""
    runtime.overran.add((queue, cluster_id))
    runtime.queues.wake(queue, cluster_id)
