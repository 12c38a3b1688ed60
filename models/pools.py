"""What a warm pool has served and cost, and what it has learned of its demand."""

from datetime import datetime

from models.specs import Frozen


class Usage(Frozen, frozen=True):
    """Totals up to `time`. A claim is warm if the pool had all its pods ready when it came."""

    time: datetime
    claims: int = 0
    warm_claims: int = 0
    # The same two counts, which halve each day.
    recent_claims: float = 0.0
    recent_warm_claims: float = 0.0
    idle_seconds: float = 0.0  # summed over the pods that were available
    idle_cost: float = 0.0
    pod_price: float | None = None  # per hour, of one available pod; None if their nodes have no price
    priced: datetime | None = None

    @property
    def warm_share(self) -> float | None:
        return round(self.recent_warm_claims / self.recent_claims, 6) if self.recent_claims else None

    def idle_until(self, now: datetime, available: int) -> tuple[float, float]:
        """The seconds and their cost, if so many pods have been available since `time`."""
        seconds = available * max(0.0, (now - self.time).total_seconds())
        return self.idle_seconds + seconds, self.idle_cost + seconds * (self.pod_price or 0.0) / 3600


class Sizing(Frozen, frozen=True):
    """The buffer of a pool that has a goal, and the few figures that the next choice is made from."""

    since: datetime
    reviewed: datetime
    goal: float
    buffer: int
    reason: str = ""
    due: datetime | None = None  # of the next review, should nothing happen to the pool before
    # Measured times. None until the first.
    pod_seconds: float | None = None
    node_seconds: float | None = None
    node_share: float = 0.0  # of the pods that had to wait for a node
    timed_pods: int = 0  # how many that share rests on
    # Pods claimed: since the review, and within the last few refills as of `last_claim`.
    claimed: int = 0
    rush: float = 0.0
    last_claim: datetime | None = None
    claim_pods: float = 1.0  # the mean size of a claim
    # Pods claimed per second, over a short and a long time.
    short_rate: float = 0.0
    long_rate: float = 0.0
    # A regression of what came on the gap between those two, which says how far to trust the short one.
    gap: float = 0.0
    gap_products: float = 0.0
    gap_squares: float = 0.0
    baseline: float = 0.0  # the buffer that would do if claims came at random, at the forecast rate
    # As they were before the review, which takes one refill to have its effect.
    earlier_baseline: float = 0.0
    earlier_buffer: int = 0
    # How far claims needed more than the baseline: the highest grades, each with its weight, highest first.
    tail: tuple[tuple[int, float], ...] = ()
    weight: float = 0.0  # of all claims, those below the tail too
    peak: int = 0  # the largest buffer that any of them needed
    credit: float = 0.0  # cold claims that the goal allowed, less those that there were
