"""Counting what sandboxes ask for in the middle of a batch, when those that have expired are still there."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from models.records import BatchSandbox
from scheduler.framework.cycle import Cycle


def ending(cycle: Cycle) -> Iterator[BatchSandbox]:
    """Those whose time has come. The batch removes them before it hands out a pod."""
    due = takewhile(lambda timer: timer[0] <= cycle.now, cycle.state.sandbox_index.expiries)
    return (cycle.state.all(BatchSandbox)[name] for _, name in due)


def live_demand(cycle: Cycle, sandbox: object) -> int:
    if not isinstance(sandbox, BatchSandbox) or (sandbox.expire_time and sandbox.expire_time <= cycle.now):
        return 0
    return sandbox.demand


def rises(cycle: Cycle, since: int) -> Counter[tuple[str, str]]:
    """By sandbox and poolRef, how many more pods are asked for than at that length of the journal."""
    found: Counter[tuple[str, str]] = Counter()
    for event, before in cycle.state.journal[since:]:
        for sandbox, sign in ((before, -1), (event.record, 1)):
            if isinstance(sandbox, BatchSandbox):
                found[sandbox.name, sandbox.pool_ref] += sign * live_demand(cycle, sandbox)
    return found
