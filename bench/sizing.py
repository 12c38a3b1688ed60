"""A pool that sizes itself, against the best fixed buffer, on the real engine with a simulated clock."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

import typer

from bench.demand import DAY, Shape, claims_of
from bench.report import Row, Target, progress, report
from models.simulations import Simulation
from scheduler.config import Config
from scheduler.simulation.running import SAMPLE_SECONDS, Step, Terms, simulate
from tests import builders
from tests.sandboxes.harness import AT_ONCE, aiming, pool, sandbox

_GOAL_PERCENT = 99
_MOST_PODS = 1000
_MOST_COST = {Shape.DAILY: 0.7, Shape.BURSTY: 1.1, Shape.STEADY: 1.1}
_TERMS = Terms(datetime(2026, 1, 5, tzinfo=UTC))
_FILLING_SECONDS = 1800  # a fixed buffer has nothing to learn, so it starts only this long before it counts
_METHOD = (
    "The pool with a goal learns for one period, and both are measured over the next. The fixed buffer is "
    "the smallest that meets the goal in that period, found with hindsight."
)

Demand = list[tuple[float, float]]


class Figures(NamedTuple):
    claims: int
    cold: int
    idle_cost: float

    @classmethod
    def of(cls, run: Simulation, since: float, until: float) -> "Figures":
        claims = [each for each in run["history"]["claims"] if since <= each["at"] < until]
        hourly = (each.get("idle", 0.0) for each in run["samples"] if since <= each["at"] < until)
        cold = sum(not each["warm"] for each in claims)
        return cls(len(claims), cold, math.fsum(hourly) * SAMPLE_SECONDS / 3600)

    @property
    def warm_percent(self) -> float:
        return 100 * (self.claims - self.cold) / self.claims if self.claims else 100.0


def sizing(
    shapes: Annotated[list[Shape] | None, typer.Argument(help="The demand; all three by default.")] = None,
    seed: Annotated[int, typer.Option(help="Draws the claims.")] = 947,
    claims: Annotated[int, typer.Option(min=1, help="In a day, on average.")] = 4800,
    hours: Annotated[int, typer.Option(min=1, help="Of learning, and again of measuring.")] = 24,
) -> None:
    """The idle cost of a pool with a goal of 99% warm claims, against the best fixed buffer."""
    period = hours * DAY // 24
    rows = (
        row
        for shape in shapes or Shape
        for row in _rows(shape, claims_of(shape, claims, 2 * period, seed), period)
    )
    report(rows, _METHOD)


def _rows(shape: Shape, demand: Demand, period: int) -> Iterator[Row]:
    name = f"`{shape}`"
    run = _run(demand, (1, 200), 0, 2 * period)
    learning, ours = Figures.of(run, 0, period), Figures.of(run, period, 2 * period)
    size, fixed = _best_fixed(demand, period)
    warm = f"{ours.cold:,} of {ours.claims:,} cold", f"{fixed.cold:,} cold with a buffer of {size}"
    yield Target(_GOAL_PERCENT, at_least=True, unit="%").row(f"{name}: warm claims", *warm, ours.warm_percent)
    costs, ratio = (f"{ours.idle_cost:.2f}", f"{fixed.idle_cost:.2f}"), ours.idle_cost / fixed.idle_cost
    yield Target(_MOST_COST[shape]).row(f"{name}: idle cost", *costs, ratio)
    first = f"{learning.cold:,} of {learning.claims:,} cold, idle cost {learning.idle_cost:.2f}"
    yield Row(f"{name}: while it learns", first, "", f"{learning.warm_percent:.2f}%", "", None)


def _best_fixed(demand: Demand, period: int) -> tuple[int, Figures]:
    """A buffer that meets the goal where one pod fewer does not."""
    needs = _rough_needs([start for start, _ in demand if start >= period])
    runs: dict[int, Figures] = {}
    failing, meeting = 0, _MOST_PODS
    size = needed = needs[len(needs) * (100 - _GOAL_PERCENT) // 100]
    while failing + 1 < meeting:
        size = min(max(size, failing + 1), meeting - 1)
        run = _run(demand, (size, size), max(0, period - _FILLING_SECONDS), 2 * period)
        runs[size] = figures = Figures.of(run, period, 2 * period)
        failing, meeting = (failing, size) if figures.warm_percent >= _GOAL_PERCENT else (size, meeting)
        size += needed - needs[figures.cold]
    if meeting not in runs:
        raise typer.BadParameter(
            f"no buffer meets the goal within {_MOST_PODS:,} pods", param_hint="--claims"
        )
    return meeting, runs[meeting]


def _rough_needs(starts: list[float]) -> list[int]:
    """The buffer that leaves each number of claims cold, if refills took a set time. It only saves runs."""
    refill = _TERMS.restart + _TERMS.boot / 10
    needs = (number + 1 - bisect_right(starts, at - refill) for number, at in enumerate(starts))
    return [*sorted(needs, reverse=True), 0]


def _run(demand: Demand, buffer: tuple[int, int], since: float, until: float) -> Simulation:
    """The pool has the goal if its buffer is a range."""
    progress(f"Simulating a buffer of {buffer[0]} to {buffer[1]}")
    size = 0, _MOST_PODS
    is_fixed = buffer[0] == buffer[1]
    warm = (
        pool(buffer=buffer, size=size, **AT_ONCE) if is_fixed else aiming(f"{_GOAL_PERCENT}%", buffer, size)
    )
    cluster = (
        builders.settings(profile="binpack"),
        builders.instance_type("sixteen", "16", "64Gi", 0.8),
        builders.node_pool(disruption={"consolidateAfter": "5m"}),
    )

    def steps() -> Iterator[Step]:
        yield Step(since, builders.changes(*cluster, warm))
        for number, (start, end) in enumerate(demand):
            if start >= since:
                expiry = (_TERMS.start + timedelta(seconds=end)).isoformat()
                yield Step(start, builders.changes(sandbox(f"box-{number}", expireTime=expiry)))
        yield Step(until, builders.changes())

    return simulate(steps(), _TERMS, Config())
