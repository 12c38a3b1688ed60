"""A pool's warm share, idle cost and chosen buffer, from its stored status."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from models.items import PoolFigures
from models.pools import Sizing, Usage


def pool_figures(name: str, available: int, rest: Mapping[str, Any], now: datetime) -> PoolFigures:
    """`rest` is that of its row in `pools`. Idle time is counted up to `now`."""
    usage = msgspec.convert(rest["usage"], Usage) if "usage" in rest else Usage(now)
    sizing = msgspec.convert(rest.get("sizing"), Sizing | None)
    seconds, cost = usage.idle_until(now, available)
    price = usage.pod_price
    return PoolFigures(
        name=name,
        claims=usage.claims,
        warm_claims=usage.warm_claims,
        warm_share=usage.warm_share,
        idle_pod_hours=round(seconds / 3600, 6),
        idle_cost=None if price is None and not cost else round(cost, 9),
        idle_hourly_cost=None if price is None else round(price * available, 9),
        warm_goal=sizing.goal if sizing else None,
        buffer=sizing.buffer if sizing else None,
        buffer_reason=sizing.reason if sizing else None,
    )
