"""Running totals, added to in each batch's own transaction, so that reading them never scans the history."""

import math
from collections import Counter
from collections.abc import Iterable

from ledger.db.writes import Writes
from models.batches import Outcome
from models.tables import tallies

OUTCOMES = "outcomes"  # its buckets are the statuses, and UNBATCHED
UNBATCHED = "unbatched"  # requests that failed without a batch, and have since been pruned
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)
# The upper bounds of each histogram's buckets. A value is counted in the first that holds it, and no other.
BOUNDS: dict[str, tuple[float, ...]] = {
    "batch_requests": (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, math.inf),
    "decide_seconds": _SECONDS,
    "pack_seconds": _SECONDS,
}
_ADD = """
    ON CONFLICT (cluster_id, name, bucket) DO UPDATE
    SET count = tallies.count + excluded.count, total = tallies.total + excluded.total
"""


def count_batch(
    writes: Writes, cluster_id: int, outcomes: Iterable[Outcome], **observed: float | None
) -> None:
    """`observed` has a value, or None, for each histogram."""
    rows = [
        (name, str(next(bound for bound in BOUNDS[name] if value <= bound)), 1, float(value))
        for name, value in observed.items()
        if value is not None
    ]
    finished = Counter(outcome.status for outcome in outcomes if outcome.status != "packing")
    rows += [(OUTCOMES, status, number, 0.0) for status, number in finished.items()]
    columns = dict(zip(("name", "bucket", "count", "total"), zip(*rows, strict=True), strict=True))
    writes.insert(tallies, {"cluster_id": cluster_id}, columns, _ADD)


def count_unbatched(writes: Writes, cluster_id: int, count: int) -> None:
    row: dict[str, list[object]] = {
        "name": [OUTCOMES],
        "bucket": [UNBATCHED],
        "count": [count],
        "total": [0.0],
    }
    writes.insert(tallies, {"cluster_id": cluster_id}, row, _ADD)
