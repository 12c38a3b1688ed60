"""Seeded demand for sandboxes: when each is claimed, and for how long it is held."""

import math
from collections.abc import Iterator
from enum import StrEnum
from random import Random

DAY = 86400
_MEAN_HOLD_SECONDS = 300
_PEAK_TO_TROUGH = 10
_BURST_CLAIMS, _BURST_SECONDS = (5, 35), 60


class Shape(StrEnum):
    DAILY = "daily"  # a sine wave, lowest at midnight
    BURSTY = "bursty"  # half of the claims are steady, and half come in bursts at random times
    STEADY = "steady"


def claims_of(shape: Shape, per_day: int, seconds: float, seed: int) -> list[tuple[float, float]]:
    """The start and end of each sandbox, in order of start."""
    random, rate = Random(f"{shape}/{seed}"), per_day / DAY

    def poisson(rate: float) -> Iterator[float]:
        at = 0.0
        while (at := at + random.expovariate(rate)) < seconds:
            yield at

    if shape is Shape.DAILY:
        swing = (_PEAK_TO_TROUGH - 1) / (_PEAK_TO_TROUGH + 1)
        starts = [
            at
            for at in poisson(rate * (1 + swing))
            if random.uniform(0, 1 + swing) < 1 - swing * math.cos(math.tau * at / DAY)
        ]
    elif shape is Shape.BURSTY:
        starts = list(poisson(rate / 2))
        for at in poisson(rate / sum(_BURST_CLAIMS)):
            starts += (at + random.uniform(0, _BURST_SECONDS) for _ in range(random.randint(*_BURST_CLAIMS)))
    else:
        starts = list(poisson(rate))
    return [
        (round(at, 3), round(at + 1 + random.expovariate(1 / _MEAN_HOLD_SECONDS), 3))
        for at in sorted(starts)
        if at < seconds
    ]
