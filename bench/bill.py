"""The bill as pods come and go, the evictions that it takes, and the time to simulate it."""

import json
import resource
import subprocess
import sys
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import Annotated, NamedTuple

import typer

from bench.check_history import Figures, History
from bench.report import Row, Target, progress, report, unless_lacking
from bench.searches import search_rows
from bench.timeline import as_lines, steps_of
from bench.workloads import Json, Workload, as_list
from tests.shared import public_data

_METHOD = (
    "Dollars for the whole timeline at on-demand list prices, with default settings. "
    "Every history passed check-history. Karpenter's and the reference's figures are quoted for seed 1, "
    "and were not run here. Karpenter is v1.13's own code on a simulated clock; its best is the lowest bill "
    "of the two to six settings tried. The reference ignored the NodePool's default budget, and counted only "
    "evicted pods against a PodDisruptionBudget."
)


class Part(StrEnum):
    WEB_DAY = "web-day"
    WEB = "web"
    OPENB_SHORT = "openb-short"
    OPENB = "openb"
    DLRM = "dlrm"
    SPEED = "speed"
    GROWTH = "growth"
    SEARCH = "search"


class Draw(NamedTuple):
    """None stands for the timeline's own hours or size."""

    name: str
    hours: int | None = None
    size: int | None = None
    seed: int = 1

    def __str__(self) -> str:
        options = {"hours": self.hours, "size": self.size, "seed": None if self.seed == 1 else self.seed}
        given = (f" --{key} {value}" for key, value in options.items() if value is not None)
        return f"`{self.name}{''.join(given)}`"


class Quoted(NamedTuple):
    bill: float
    evictions: float  # per pod per day


class Case(NamedTuple):
    draw: Draw
    floor: float
    reference: Quoted
    karpenter: Quoted | None = None  # None: it was not run, or did not finish
    its_best: Quoted | None = None


CASES = {
    Part.WEB_DAY: Case(Draw("web", 24, 40), 505, Quoted(533.82, 1.22), Quoted(564, 7.5), Quoted(554, 6.9)),
    Part.WEB: Case(Draw("web"), 1143, Quoted(1234.73, 1.24)),
    Part.OPENB_SHORT: Case(
        Draw("openb", 48), 1672, Quoted(1839.57, 3.23), Quoted(2238, 1.0), Quoted(1977, 2.4)
    ),
    Part.OPENB: Case(Draw("openb"), 6463, Quoted(7050.79, 4.20), Quoted(7330, 1.5), Quoted(7291, 5.6)),
    Part.DLRM: Case(Draw("dlrm", 168), 766066, Quoted(833816, 0.07)),
}


class Run(NamedTuple):
    figures: Figures  # the checker's
    floor: float
    cpu_seconds: float


def bill(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure; all of it by default.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Draws other pods than 1 does. Repeatable.")] = None,
    hours: Annotated[int | None, typer.Option(min=1, help="In place of each timeline's own length.")] = None,
    size: Annotated[int | None, typer.Option(min=1, help="How many services, for web and dlrm.")] = None,
    nodes: Annotated[int, typer.Option(min=1, help="In the cluster that is searched.")] = 5000,
    claims: Annotated[bool, typer.Option(help="Also claim sandboxes from a service that searches.")] = True,
) -> None:
    """The bill over time against Karpenter and the reference method; the time to simulate and to search."""
    public_data("ec2-us-east-1.csv")  # every row needs it
    chosen, seeds = parts or list(Part), seed or [1]

    def drawn(part: Part, seed: int) -> Draw:
        own = CASES[part].draw
        return Draw(own.name, hours or own.hours, size or own.size, seed)

    def rows() -> Iterator[Row]:
        for part in filter(chosen.__contains__, CASES):
            for draw in (drawn(part, each) for each in seeds):
                yield from unless_lacking(str(draw), _bill_rows(CASES[part], draw))
        if Part.SPEED in chosen:
            yield _speed_row(drawn(Part.WEB_DAY, seeds[0]))
        if Part.GROWTH in chosen:
            yield _growth_row(drawn(Part.WEB_DAY, seeds[0]))
        if Part.SEARCH in chosen:
            yield from search_rows(nodes, seeds[0], claims=claims)

    report(rows(), _METHOD)


def _podstow(command: str, given: bytes) -> tuple[Json, float]:
    """Its result, and the CPU seconds of its whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = [sys.executable, "-m", "podstow", command, "-", "-o", "json"]
    done = subprocess.run(arguments, input=given, stdout=subprocess.PIPE, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(done.stdout), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@cache
def _simulated(draw: Draw) -> Run:
    progress(f"Simulating {draw}")
    steps = steps_of(*draw)
    result, seconds = _podstow("simulate", as_lines(steps).encode())
    history = History(steps, result["history"])
    if found := history.faults():
        sys.exit("\n".join([f"check-history found {len(found)} faults in {draw}:", *found[:20]]))
    figures = history.figures()
    if abs(figures.bill - result["bill"]) > 0.01:
        sys.exit(f"The nodes of {draw} cost {figures.bill}, and the result says {result['bill']}.")
    return Run(figures, result["lower_bound"], seconds)


def _bill_rows(case: Case, draw: Draw) -> Iterator[Row]:
    figures, floor, _ = _simulated(draw)
    ours, rate = f"{figures.bill:,.2f}", figures.evictions_per_pod_day
    evictions = f"{draw}: evictions per pod per day", f"{rate:.3f} ({figures.evictions:,} in all)"
    if draw == case.draw:
        floor, reference = case.floor, case.reference
        above = 100 * (figures.bill / reference.bill - 1)
        yield Target(0, unit="%").row(f"{draw}: bill", ours, f"reference {reference.bill:,.2f}", above)
        yield Target(1).row(*evictions, f"reference {reference.evictions:.2f}", rate / reference.evictions)
        for name, theirs in (("Karpenter", case.karpenter), ("Karpenter's best", case.its_best)):
            if theirs:
                against = f"{theirs.bill:,} ({theirs.evictions})"
                change = f"{figures.bill / theirs.bill - 1:.1%}"
                yield Row(f"{draw}: against {name}", f"{ours} ({rate:.2f})", against, change, "", None)
    else:
        yield Row(*evictions, "", "", "", None)
    aim = "aim at 1.03x" if draw.name == "web" else ""
    yield Row(f"{draw}: against the floor", ours, f"{floor:,.2f}", f"{figures.bill / floor:.3f}x", aim, None)
    running, skew = 100 * figures.pod_time_running, float(figures.zone_skew)
    yield Target(99.5, at_least=True, unit="%").row(
        f"{draw}: pod time running", f"mean wait {figures.mean_wait_s:.0f} s", "", running
    )
    if draw.name == "web":  # the others spread no pods
        yield Target(1, unit="").row(f"{draw}: zone skew", f"{skew:.2f}", "", skew)


def _speed_row(draw: Draw) -> Row:
    ours = _simulated(draw).cpu_seconds
    unit = _podstow("plan", as_list(Workload.named("pack-unique").items))[1]
    against = f"{unit:.1f} s for `plan` on `pack-unique`"
    return Target(40).row(f"{draw}: CPU time", f"{ours:.1f} s", against, ours / unit)


def _growth_row(draw: Draw) -> Row:
    assert draw.hours is not None
    longer = draw._replace(hours=10 * draw.hours)
    short, long = _simulated(draw).cpu_seconds, _simulated(longer).cpu_seconds
    against = f"{short:.1f} s for a tenth of the hours"
    return Target(12).row(f"{longer}: CPU time", f"{long:.1f} s", against, long / short)
