"""From pods waiting to pods bound on a real control plane, against kube-scheduler."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from bench.kube_plane import LoadedPlane
from bench.report import Row, Target, progress, report
from bench.stack import running_stack
from bench.workloads import Workload
from tests.bridge.control_plane import API_SERVER
from tests.servers import PostgresServer
from tests.services import COMMAND
from tests.shared import program

_CONTROL_PLANE = (API_SERVER, "etcd")


class Part(StrEnum):
    BASIC = "place-basic"
    HA = "place-ha"


@dataclass(frozen=True, slots=True)
class Run:
    """Times are from the start of the scheduler's process."""

    first_bind: float
    last_bind: float
    last_event: float
    events: int
    own_cpu: dict[str, float]
    plane_cpu: dict[str, float]

    @property
    def cpu(self) -> float:
        return sum(self.own_cpu.values())

    def share(self, name: str) -> str:
        seconds = self.plane_cpu[name]
        return f"{seconds:.1f} s, {seconds / (self.cpu + sum(self.plane_cpu.values())):.0%} of all"


def kube(
    parts: Annotated[list[Part] | None, typer.Argument(help="The workloads; both by default.")] = None,
    baseline: Annotated[bool, typer.Option(help="Run kube-scheduler too, which takes minutes.")] = True,
    pods: Annotated[int | None, typer.Option(min=1, help="In place of each workload's 10,000.")] = None,
    nodes: Annotated[int | None, typer.Option(min=3, help="Only this many of its 5,000 nodes.")] = None,
) -> None:
    """Time and CPU from pods waiting to pods bound, through `podstow kube`."""
    if baseline:
        program("kube-scheduler")

    def rows() -> Iterator[Row]:
        with PostgresServer(durable=True) as postgres:
            for part in parts or Part:
                whole = Workload.named(part, pods)
                workload = Workload(whole.pods, whole.setting[:nodes])
                progress(f"Storing {part}: {len(workload.setting):,} nodes and {len(workload.pods):,} pods")
                with LoadedPlane() as plane:
                    plane.load(workload)
                    ours = _on_podstow(plane, workload, postgres)
                    theirs = _on_kube_scheduler(plane, workload) if baseline else None
                yield from _rows(f"`{part}`", len(workload.pods), ours, theirs)

    report(rows(), "One run of each. Every pod was bound, and the bound pods passed check-plan.")


def _on_podstow(plane: LoadedPlane, workload: Workload, postgres: PostgresServer) -> Run:
    progress("Measuring Podstow")
    plane.rewind()
    with running_stack(postgres) as stack:
        api, worker = stack.service.processes
        assert postgres.process is not None
        assert stack.redis.process is not None
        helpers = {"API": api.pid, "worker": worker.pid, "PostgreSQL": postgres.process.pid}
        helpers["Redis"] = stack.redis.process.pid
        command = [*COMMAND, "kube", "--kubeconfig", str(plane.kubeconfig)]
        return _measure(plane, workload, "bridge", command, {"PODSTOW_URL": stack.service.url}, helpers)


def _on_kube_scheduler(plane: LoadedPlane, workload: Workload) -> Run:
    progress("Measuring kube-scheduler")
    plane.rewind()
    return _measure(plane, workload, "kube-scheduler", plane.scheduler_command(), {}, {})


def _measure(
    plane: LoadedPlane,
    workload: Workload,
    name: str,
    command: list[str],
    environment: Mapping[str, str],
    helpers: Mapping[str, int],
) -> Run:
    """The one method, for either scheduler. `helpers` are its processes that are running already."""
    running = {**helpers, **{each: plane.processes[each].pid for each in _CONTROL_PLANE}}
    wanted, version, log = len(workload.pods), plane.version(), plane.folder / f"{name}.log"
    environment = {"PATH": os.environ["PATH"], **environment}
    before, started = cpu_seconds(running), time.monotonic()
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as scheduler,
    ):
        try:
            binds = [seen - started for seen in islice(plane.binds(version, scheduler), wanted)]
            if len(binds) < wanted:
                raise RuntimeError(f"{name} bound {len(binds)} of {wanted} pods:\n{log.read_text()[-4000:]}")
            events, last_event = plane.await_events(wanted)
            after = _when_idle({name: scheduler.pid, **helpers}) | cpu_seconds(running)
        finally:
            scheduler.kill()
    workload.check(plane.result())
    used = {each: seconds - before.get(each, 0) for each, seconds in after.items()}
    plane_cpu = {each: used.pop(each) for each in _CONTROL_PLANE}
    progress(f"The last bind came after {binds[-1]:.1f} s, and it took {sum(used.values()):.1f} s of CPU")
    return Run(binds[0], binds[-1], last_event - started, events, used, plane_cpu)


def _when_idle(leaders: Mapping[str, int]) -> dict[str, float]:
    """Their CPU once they are all but idle, so that work left for after the last bind counts too."""
    used = cpu_seconds(leaders)
    for _ in range(60):
        time.sleep(1)
        earlier, used = used, cpu_seconds(leaders)
        if sum(used.values()) - sum(earlier.values()) < 0.1:
            break
    return used


def cpu_seconds(leaders: Mapping[str, int]) -> dict[str, float]:
    """User and system time of each process and all its descendants, past and present."""
    parents, ticks = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, fields = int(stat.parent.name), stat.read_text().rpartition(")")[2].split()
            parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))

    def of_family(leader: int) -> int:
        return ticks[leader] + sum(of_family(pid) for pid, parent in parents.items() if parent == leader)

    return {name: of_family(pid) / os.sysconf("SC_CLK_TCK") for name, pid in leaders.items()}


def _rows(title: str, pods: int, ours: Run, theirs: Run | None) -> Iterator[Row]:
    def wall(run: Run) -> str:
        return f"{run.last_bind:.1f} s ({pods / run.last_bind:,.0f} a second)"

    yield Target(1).row(
        f"{title}: from the start to {pods:,} pods bound",
        wall(ours),
        wall(theirs) if theirs else "",
        ours.last_bind / theirs.last_bind if theirs else None,
    )
    each = ", ".join(f"{name} {seconds:.1f}" for name, seconds in ours.own_cpu.items())
    yield Target(1).row(
        f"{title}: the scheduler's CPU",
        f"{ours.cpu:.1f} s ({each})",
        f"{theirs.cpu:.1f} s" if theirs else "",
        ours.cpu / theirs.cpu if theirs else None,
    )
    for measure, shown in (
        ("the API server's CPU", lambda run: run.share(API_SERVER)),
        ("etcd's CPU", lambda run: run.share("etcd")),
        ("to the first bind", lambda run: f"{run.first_bind:.1f} s"),
        ("to the last event", lambda run: f"{run.last_event:.1f} s ({run.events:,} events)"),
    ):
        yield Row(f"{title}: {measure}", shown(ours), shown(theirs) if theirs else "not run", "", "", None)
