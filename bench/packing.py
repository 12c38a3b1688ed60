"""The cost packer's price, bound, time and growth."""

import math
import sys
from collections.abc import Iterator
from enum import StrEnum
from statistics import median
from typing import Annotated, Literal, NamedTuple

import typer

from bench.baseline import on_kube_scheduler
from bench.report import Row, Target, progress, report, unless_lacking
from bench.solves import Solve, solve
from bench.workloads import Workload, as_list
from podstow.cli.output.words import count
from tests.shared import public_data

_QUOTED = (
    "Karpenter's figures are quoted and were not run here. They are v1.13's buying step alone: "
    "later consolidation, spot prices and discounts are not counted."
)


class Part(StrEnum):
    WEB = "pack-web"
    HA = "pack-ha"
    UNIQUE = "pack-unique"
    OPENB_CPU = "pack-openb-cpu"
    OPENB = "pack-openb"
    DLRM = "pack-dlrm"
    SCALE = "scale"
    HARD = "hard"


class Case(NamedTuple):
    """Costs are dollars an hour."""

    workload: Part
    pods: int | None  # None: the workload's own count
    best_known: float
    karpenter: float
    tuned: float | None  # None: tuned Karpenter leaves pods out
    most_time: float  # in units of kube-scheduler's time on place-anti
    seeded: bool = True  # whether another seed draws other pods

    def __str__(self) -> str:
        return f"`{self.workload}`" + (f", {self.pods:,} pods" if self.pods else "")


CASES = (
    Case(Part.WEB, 50, 0.742, 0.904, 0.91, 0.1),
    Case(Part.WEB, 500, 21.11, 32.20, 24.71, 0.1),
    Case(Part.WEB, None, 185.95, 267.74, 211.92, 0.4),
    Case(Part.HA, None, 75.31, 109.62, 93.91, 0.4),
    Case(Part.UNIQUE, None, 78.58, 114.31, 89.60, 0.4),
    Case(Part.OPENB, 50, 47.26, 69.80, 69.80, 0.1),
    Case(Part.OPENB_CPU, None, 790.28, 1049.72, 852.96, 0.4, seeded=False),
    Case(Part.OPENB, None, 7193.88, 11116.15, None, 1.5, seeded=False),
    Case(Part.DLRM, None, 21935.45, 28629.76, None, 1.5, seeded=False),
)


# Inputs that are hard on the packer's time, each with the same input without its limits, if it has any.
HARD = {
    "pack-shapes": None,
    "pack-shapes-limited": "pack-shapes",
    "pack-pools": None,
    "pack-pools-limited": "pack-pools",
    "pack-weights": None,
    "pack-weights-limited": "pack-weights",
    "pack-tainted": None,
    "pack-families": None,
    "pack-chain": None,
    "pack-large": None,
    "pack-spread": None,
}


def packing(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure; all of it by default.")] = None,
    baseline: Annotated[bool, typer.Option(help="Run kube-scheduler, which gives the unit of time.")] = True,
    runs: Annotated[int, typer.Option(min=1, help="Times are medians of this many runs.")] = 1,
    seeds: Annotated[int, typer.Option(min=0, help="Other draws of each generated workload.")] = 2,
    most_pods: Annotated[int | None, typer.Option(min=50, help="Leave out the larger rows.")] = None,
) -> None:
    """Cost against the best plans known, Karpenter and `classic`; the bound; time and growth."""
    public_data("ec2-us-east-1.csv")  # every row needs it

    def rows() -> Iterator[Row]:
        unit = None
        if baseline:
            progress("Measuring kube-scheduler on place-anti")
            unit = on_kube_scheduler(Workload.named("place-anti")).wall_seconds
        for case in CASES:
            if case.workload in (parts or Part) and (case.pods or math.inf) <= (most_pods or math.inf):
                yield from unless_lacking(str(case), _case_rows(case, unit, runs, seeds))
        if Part.SCALE in (parts or Part):
            yield from _scale_rows(min(most_pods or 50_000, 50_000), runs)
        if Part.HARD in (parts or Part):
            yield from _hard_rows(most_pods, runs)

    report(rows(), f"Runs of each timed solve: {runs}. Every result passed check-plan. {_QUOTED}")


def _checked(workload: Workload, runs: int = 1, packer: Literal["cost", "classic"] = "cost") -> Solve:
    manifests = as_list(workload.items)
    solves = [solve(manifests, packer) for _ in range(runs)]
    result = solves[0].result
    workload.check(result)
    if any(each.result != result for each in solves):
        sys.exit("The same input gave two different plans.")
    if packer == "cost" and result["unschedulable"]:
        sys.exit(f"A plan that leaves pods out has no cost to compare: {result['unschedulable'][0]}")
    return Solve(result, median(each.seconds for each in solves), max(each.peak_mb for each in solves))


def _percent_above(cost: float, other: float | None) -> float:
    return 100 * (cost / other - 1) if other else math.inf


def _gap(solved: Solve) -> float:
    return _percent_above(solved.cost, solved.result["cost"]["lower_bound"])


def _dollars(cost: float) -> str:
    return f"{cost:,.{3 if cost < 10 else 2}f}"


def _case_rows(case: Case, unit: float | None, runs: int, seeds: int) -> Iterator[Row]:
    workload = Workload.named(case.workload, case.pods)
    ours, classic = _checked(workload, runs), _checked(workload, packer="classic")
    cost = _dollars(ours.cost)
    yield Target(2, unit="%").row(
        f"{case}: cost",
        f"{cost} ({count(ours.nodes, 'node')})",
        f"best known {_dollars(case.best_known)}",
        _percent_above(ours.cost, case.best_known),
    )
    quoted = {"Karpenter": case.karpenter} | ({"tuned": case.tuned} if case.tuned else {})
    yield Row(
        f"{case}: against Karpenter",
        cost,
        ", ".join(f"{name} {_dollars(theirs)}" for name, theirs in quoted.items()),
        ", ".join(f"{_percent_above(ours.cost, theirs):.1f}%" for theirs in quoted.values()),
        "",
        None,
    )
    measure, theirs = (
        f"{case}: against `classic`",
        f"{_dollars(classic.cost)} ({count(classic.nodes, 'node')})",
    )
    if left_out := len(classic.result["unschedulable"]):
        yield Row(measure, cost, f"{theirs}, {left_out:,} pods left out", "", "", None)
    else:
        yield Target(0, unit="%").row(measure, cost, theirs, _percent_above(ours.cost, classic.cost))
    bound = ours.result["cost"]["lower_bound"] or 0
    yield Target(5, unit="%").row(f"{case}: gap", cost, f"bound {_dollars(bound)}", _gap(ours))
    yield Target(case.most_time).row(
        f"{case}: time",
        f"{ours.seconds:.2f} s",
        f"kube-scheduler {unit:.1f} s" if unit else "",
        ours.seconds / unit if unit else None,
    )
    if case.seeded and seeds:
        yield _other_draws_row(case, seeds)


def _other_draws_row(case: Case, seeds: int) -> Row:
    others = range(2, 2 + seeds)
    gaps = [_gap(_checked(Workload.named(case.workload, case.pods, seed))) for seed in others]
    return Target(8, unit="%").row(
        f"{case}: worst gap on other draws",
        ", ".join(f"{gap:.2f}%" for gap in gaps),
        f"seeds {', '.join(map(str, others))}",
        max(gaps),
    )


def _scale_rows(many: int, runs: int) -> Iterator[Row]:
    few = many // 10
    small, large = (_checked(Workload.named(Part.WEB, pods), runs) for pods in (few, many))
    yield Target(10).row(
        f"`pack-web`, {many:,} pods: time",
        f"{large.seconds:.2f} s",
        f"{small.seconds:.2f} s for {few:,}",
        large.seconds / small.seconds,
    )
    yield Target(1000, unit=" MB").row(
        f"`pack-web`, {many:,} pods: peak memory",
        f"{large.peak_mb:.0f} MB",
        f"{small.peak_mb:.0f} MB for {few:,}",
        round(large.peak_mb),
    )


def _hard_rows(most_pods: int | None, runs: int) -> Iterator[Row]:
    def timed(name: str, pods: int) -> tuple[float, Solve]:
        workload = Workload.named(name, pods)
        solves = [solve(as_list(workload.items)) for _ in range(runs)]
        workload.check(solves[0].result)
        if solves[0].result["unschedulable"] and not HARD.get(name):
            sys.exit(f"{name} left pods out: {solves[0].result['unschedulable'][0]}")
        return median(each.cpu_seconds for each in solves), solves[0]

    def size(name: str) -> int:
        return min(len(Workload.named(name).pods), most_pods or sys.maxsize)

    unit, taken = timed(Part.UNIQUE, size(Part.UNIQUE))[0], dict[str, float]()
    for name, unlimited in HARD.items():
        pods = size(name)
        taken[name], solved = timed(name, pods)
        case, ours = f"`{name}`, {pods:,} pods", f"{taken[name]:.2f} CPU s"
        left_out, bound = len(solved.result["unschedulable"]), solved.result["cost"]["lower_bound"] or 0
        cost = _dollars(solved.cost) + (f", {left_out:,} pods left out" if left_out else "")
        yield Row(f"{case}: gap", cost, f"bound {_dollars(bound)}", f"{_gap(solved):.2f}%", "", None)
        yield Target(10).row(f"{case}: time", ours, f"`pack-unique` {unit:.2f}", taken[name] / unit)
        if unlimited:
            other = taken[unlimited]
            yield Target(2).row(f"{case}: limits", ours, f"{other:.2f} with none", taken[name] / other)
        tenth = timed(name, pods // 10)[0]
        yield Target(12).row(f"{case}: growth", ours, f"{tenth:.2f} for {pods // 10:,}", taken[name] / tenth)
