"""Preemptors a second against kube-scheduler, on the shape of its own PreemptionBasic."""

import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import Annotated

import typer

from bench.kube_plane import LoadedPlane
from bench.report import Row, Target, progress, report
from bench.stack import running_stack
from bench.workloads import Json, Workload
from tests.builders import manifest, node, pod, settings
from tests.servers import PostgresServer
from tests.shared import program

_TENANTS, _VICTIMS = 4, 3  # of each node


def preemption(
    baseline: Annotated[bool, typer.Option(help="Run kube-scheduler too, which takes minutes.")] = True,
    nodes: Annotated[int, typer.Option(min=2, help="There are as many preemptors.")] = 1000,
    runs: Annotated[int, typer.Option(min=1, help="Podstow's figures are medians of this many runs.")] = 3,
) -> None:
    """Preemptors a second, each of which evicts three of a full node's four pods."""
    if baseline:
        program("kube-scheduler")
    report(
        _rows(_workload(nodes), runs, baseline), f"Podstow's runs: {runs}. kube-scheduler's: {int(baseline)}."
    )


def _workload(nodes: int) -> Workload:
    names = [f"node-{number:05}" for number in range(nodes)]
    low = [
        pod(f"low-{name}-{number}", "900m", "500Mi", on=name, terminationGracePeriodSeconds=0)
        for name in names
        for number in range(_TENANTS)
    ]
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    preemptors = [pod(f"high-{number:05}", "3", "500Mi", priorityClassName="high") for number in range(nodes)]
    for each in (*low, *preemptors):
        each["metadata"]["namespace"] = "default"
    return Workload(preemptors, [high, *(node(name, "4", "32Gi") for name in names), *low])


def _check(placements: list[Json], count: int) -> None:
    """Each node ends with one preemptor, and with one of its first tenants."""
    kinds = Counter((each["node"], each["pod"].partition("-")[0]) for each in placements)
    if len(kinds) != 2 * count or set(kinds.values()) != {1}:
        raise RuntimeError("Some node does not hold exactly one preemptor and one other pod")


def _on_podstow(workload: Workload, postgres: PostgresServer) -> tuple[float, float]:
    """The seconds of the whole request, and of the engine."""
    with running_stack(postgres) as stack:
        before = stack.send("full", [settings(preemption="First"), *workload.setting]).result
        timed = stack.send("full", workload.pods)
        evicted = {each["pod"] for each in timed.result["evictions"]}
        if before["evictions"] or len(evicted) != _VICTIMS * len(workload.pods):
            raise RuntimeError(f"Podstow evicted {len(evicted)} pods")
        tenants = [
            {"pod": f"default/{each['metadata']['name']}", "node": each["spec"]["nodeName"]}
            for each in workload.setting
            if each["kind"] == "Pod"
        ]
        left = [each for each in tenants if each["pod"] not in evicted]
        _check(left + timed.result["placements"], len(workload.pods))
        return timed.seconds, stack.engine_seconds(timed)


def _on_kube_scheduler(workload: Workload) -> tuple[float, float, int]:
    """The seconds until its last bind, from its first deletion and from its first bind, and its victims."""
    wanted, deletions = len(workload.pods), list[float]()
    with LoadedPlane() as plane:
        plane.load(workload)
        version = plane.version()
        with (
            (plane.folder / "kube-scheduler.log").open("w") as log,
            subprocess.Popen(plane.scheduler_command(), env={}, stdout=log, stderr=log) as scheduler,
        ):
            try:
                seen = plane.binds(version, scheduler, on_deletion=lambda: deletions.append(time.monotonic()))
                binds = list(islice(seen, wanted))
            finally:
                scheduler.kill()
        if len(binds) < wanted:
            raise RuntimeError(f"kube-scheduler bound {len(binds)} of {wanted} pods:\n{plane.log()}")
    return binds[-1] - deletions[0], binds[-1] - binds[0], len(deletions)


def _rows(workload: Workload, runs: int, baseline: bool) -> Iterator[Row]:
    count = len(workload.pods)
    progress("Measuring Podstow")
    with PostgresServer(durable=True) as postgres:
        whole, engine = map(median, zip(*(_on_podstow(workload, postgres) for _ in range(runs)), strict=True))
    progress(f"It took {whole:.2f} s" + (". Measuring kube-scheduler" if baseline else ""))
    kube, binding, victims = _on_kube_scheduler(workload) if baseline else (0.0, 0.0, 0)
    yield Target(20, at_least=True).row(
        f"{count:,} preemptors on as many nodes: preemptors a second",
        f"{count / whole:,.0f} ({whole:.2f} s)",
        f"{count / kube:,.1f} ({kube:.1f} s)" if kube else "",
        kube / whole if kube else None,
    )
    yield Row(
        "Of those times",
        f"{engine:.2f} s in the engine",
        f"{binding:.1f} s from the first bind" if kube else "not run",
        "",
        "",
        None,
    )
    yield Row("Pods evicted", f"{_VICTIMS * count:,}", f"{victims:,}" if kube else "not run", "", "", None)
