"""Placement's speed against kube-scheduler's, and how it holds up on a large cluster."""

from collections.abc import Iterator
from enum import StrEnum
from statistics import median
from typing import Annotated

import typer

from bench.baseline import on_kube_scheduler
from bench.binpack import binpack_rows
from bench.report import Row, Target, progress, report, unless_lacking
from bench.stack import Stack, Timed, running_stack
from bench.startup import startup_row
from bench.workloads import Workload
from tests.servers import PostgresServer
from tests.shared import program

_STARTS_PER_RUN = 7


class Part(StrEnum):
    BASIC = "place-basic"
    UNIQUE = "place-unique"
    SPREAD = "place-spread"
    ANTI = "place-anti"
    HA = "place-ha"
    OPENB = "place-openb"
    SCALE = "scale"
    STARTUP = "startup"
    BINPACK = "binpack"


def placement(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure; all of it by default.")] = None,
    baseline: Annotated[bool, typer.Option(help="Run kube-scheduler too, which takes minutes.")] = True,
    runs: Annotated[int, typer.Option(min=1, help="Podstow's figures are medians of this many runs.")] = 3,
    pods: Annotated[int | None, typer.Option(min=2, help="In place of each workload's own count.")] = None,
    probes: Annotated[int, typer.Option(min=1, help="Single pods sent to each cluster in `scale`.")] = 200,
) -> None:
    """Pods a second, the engine's time, growth, delay, memory, start-up and the binpack profile."""
    if baseline and any(part.startswith("place-") for part in parts or Part):
        program("kube-scheduler")

    def rows() -> Iterator[Row]:
        with PostgresServer(durable=True) as postgres:
            for part in parts or Part:
                progress(f"Measuring {part}")
                if part is Part.SCALE:
                    yield from _scale_rows(postgres, pods or 10_000, runs, probes)
                elif part is Part.STARTUP:
                    yield startup_row(runs * _STARTS_PER_RUN)
                elif part is Part.BINPACK:
                    with running_stack(postgres) as stack:
                        yield from binpack_rows(stack, pods)
                else:
                    yield from unless_lacking(f"`{part}`", _speed_rows(postgres, part, pods, runs, baseline))

    report(rows(), f"Podstow's runs of each measure: {runs}. Every result passed check-plan.")


def _place(stack: Stack, workload: Workload) -> Timed:
    stack.send("loaded", workload.setting)
    timed = stack.send("loaded", workload.pods)
    workload.check(timed.result)
    return timed


def _speed_rows(
    postgres: PostgresServer, name: Part, pods: int | None, runs: int, baseline: bool
) -> Iterator[Row]:
    workload = Workload.named(name, pods)
    wholes, engines = [], []
    for _ in range(runs):
        with running_stack(postgres) as stack:
            timed = _place(stack, workload)
            wholes.append(timed.seconds)
            engines.append(stack.engine_seconds(timed))
    placed, engine = len(timed.result["placements"]), median(engines)
    rate = placed / median(wholes)
    kube = on_kube_scheduler(workload) if baseline else None
    yield Target(25 if name is Part.UNIQUE else 50, at_least=True).row(
        f"`{name}`: pods a second",
        f"{rate:,.0f} ({placed:,} placed)",
        f"{kube.pods_per_second:,.0f} ({kube.bound:,} placed)" if kube else "",
        rate / kube.pods_per_second if kube else None,
    )
    yield Target(20, at_least=True).row(
        f"`{name}`: the engine alone",
        f"{engine:.3f} s",
        f"{kube.algorithm_seconds:.1f} s" if kube else "",
        kube.algorithm_seconds / engine if kube else None,
    )


def _scale_rows(postgres: PostgresServer, few: int, runs: int, probes: int) -> Iterator[Row]:
    many = 10 * few
    whole = Workload.named(Part.BASIC, many + probes)
    small, large = (Workload(whole.pods[:count], whole.setting) for count in (few, many))
    figures = []
    for _ in range(runs):
        with running_stack(postgres) as stack:
            small_seconds = _place(stack, small).seconds
        with running_stack(postgres) as stack:
            loading = _place(stack, large)
            memory = stack.worker_memory()
            delays = _probe(stack, whole, loading, probes)
        figures.append((small_seconds, loading.seconds, *delays, memory.peak_mb, memory.total_mb))
    short, long, empty, loaded, peak, total = map(median, zip(*figures, strict=True))
    yield Target(12).row(
        f"`place-basic`: {many:,} pods", f"{long:.2f} s", f"{short:.2f} s for {few:,}", long / short
    )
    yield Target(1.5).row(
        f"One more pod on {len(whole.setting):,} nodes holding {many:,}",
        f"{loaded * 1000:.1f} ms",
        f"{empty * 1000:.1f} ms holding none",
        loaded / empty,
    )
    yield Target(500, unit=" MB").row(
        "A worker's memory with that cluster",
        f"{total:.0f} MB in all; largest process's peak {peak:.0f} MB",
        "",
        round(max(peak, total)),
    )


def _probe(stack: Stack, whole: Workload, loading: Timed, probes: int) -> tuple[float, float]:
    """The median delay of the last pods, sent one at a time, on an empty cluster and on the loaded one."""
    singles = whole.pods[-probes:]
    stack.send("empty", whole.setting)
    # By turns, so that both meet the same noise.
    pairs = [(stack.send("empty", [pod]), stack.send("loaded", [pod])) for pod in singles]
    empty, loaded = zip(*pairs, strict=True)
    for workload, answers in ((Workload(singles, whole.setting), empty), (whole, (loading, *loaded))):
        lists = ("placements", "packings", "unschedulable")
        merged = {name: [each for answer in answers for each in answer.result[name]] for name in lists}
        workload.check(loading.result | merged)
    return median(each.seconds for each in empty), median(each.seconds for each in loaded)
