"""How many pods a pool makes and deletes in one pass."""

from typing import NamedTuple

from models.records import Pace, Pool


class Census(NamedTuple):
    """A pool's pods, counted after allocation."""

    live: int  # neither terminating nor being evicted
    every: int  # those too
    held: int
    spare: int  # available, and not picked as outdated
    unready: int
    shortfall: int
    outdated: int = 0
    surge: int = 0  # spare pods that a move removes once their successors are ready


class Resize(NamedTuple):
    target: int
    create: int
    delete_outdated: int
    delete_excess: int


def allowance(pace: Pace, whole: int) -> int:
    return max(1, pace.of(whole))


def resize(pool: Pool, census: Census, chosen: int | None = None) -> Resize:
    """`chosen` is the buffer that the pool's goal calls for, if it has one."""
    buffer = min(max(census.spare if chosen is None else chosen, pool.buffer_min), pool.buffer_max)
    target = max(pool.pool_min, census.held + census.shortfall + census.outdated + buffer)
    limits = allowance(pool.scale_pace, target)
    create = min(target - census.live, pool.pool_max - census.every, limits - census.unready)
    outdated = min(census.outdated, limits)
    excess = max(census.live - census.surge - target, census.live - outdated - pool.pool_max)
    return Resize(target, max(0, create), outdated, max(0, min(excess, limits - outdated)))
