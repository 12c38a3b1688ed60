"""Running totals, added to in each batch's own transaction, so that reading them never scans the history."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from ledger.db.writes import Writes
from models.batches import Event, Plan
from models.disruption import Eviction, Move
from models.tables import tallies

OUTCOMES = "outcomes"  # its buckets are the statuses, and UNBATCHED
UNBATCHED = "unbatched"  # requests that failed without a batch, and have since been pruned
MOVES = "moves"  # its buckets are below, and their totals are the hourly savings of consolidation
MOVE_DONE, MOVE_FAILED, EVICTION_DONE = "move.done", "move.failed", "eviction.done"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)
# The upper bounds of each histogram's buckets. A value is counted in the first that holds it, and no other.
BOUNDS: dict[str, tuple[float, ...]] = {
    "batch_requests": (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, math.inf),
    "decide_seconds": _SECONDS,
    "pack_seconds": _SECONDS,
    "search_seconds": _SECONDS,
}
_ADD = """
    ON CONFLICT (cluster_id, name, bucket) DO UPDATE
    SET count = tallies.count + excluded.count, total = tallies.total + excluded.total
"""


def count_batch(writes: Writes, cluster_id: int, plan: Plan, **observed: float | None) -> None:
    """`observed` has a value, or None, for each histogram."""
    rows = [
        (name, str(next(bound for bound in BOUNDS[name] if value <= bound)), 1, float(value))
        for name, value in observed.items()
        if value is not None
    ]
    finished = Counter(outcome.status for outcome in plan.outcomes.values() if outcome.status != "packing")
    rows += [(OUTCOMES, status, number, 0.0) for status, number in finished.items()]
    rows += [(MOVES, bucket, len(each), math.fsum(each)) for bucket, each in _ended(plan.events).items()]
    columns = dict(zip(("name", "bucket", "count", "total"), zip(*rows, strict=True), strict=True))
    writes.insert(tallies, {"cluster_id": cluster_id}, columns, _ADD)


def _ended(events: Iterable[Event]) -> dict[str, list[float]]:
    """The saving of each move and eviction that ended, by its event's type."""
    savings = defaultdict(list)
    for event in events:
        if event.type in (MOVE_DONE, MOVE_FAILED, EVICTION_DONE):
            if isinstance(ended := event.record, Move):
                savings[event.type].append(ended.saving if ended.reason == "Consolidation" else 0.0)
            elif isinstance(ended, Eviction) and ended.time:  # or else its pod was lost with the node
                savings[event.type].append(0.0)
    return savings


def count_unbatched(writes: Writes, cluster_id: int, count: int) -> None:
    row: dict[str, list[object]] = {
        "name": [OUTCOMES],
        "bucket": [UNBATCHED],
        "count": [count],
        "total": [0.0],
    }
    writes.insert(tallies, {"cluster_id": cluster_id}, row, _ADD)
