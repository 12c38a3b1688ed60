"""What a small request costs beside pods that fit nowhere and cannot be bought for, and without them."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Annotated, Any, NamedTuple

import typer

from bench.report import Row, Target, progress, report
from ledger.db.database import Database
from ledger.db.schema import migrate
from tests import builders as make
from tests.replay.histories import History
from tests.sandboxes.harness import pool, sandbox
from tests.servers import PostgresServer

Manifests = list[Any]
_NODES = 50
_GROUP = {"group": "solo", "max-per-node": 1}


class Case(NamedTuple):
    residents: Manifests  # what runs beside it
    backlog: Callable[[int], Manifests]  # of so many


class Probe(NamedTuple):
    """A request. It has a number, so that it can be sent many times."""

    before: Callable[[int], Manifests] = lambda _: []
    apply: Callable[[int], Manifests] = lambda _: []
    delete: str = ""

    def deletions(self, number: int) -> list[str]:
        return [self.delete.format(number)] if self.delete else []


def setting() -> Manifests:
    """The NodePool is at its limit. One node is full, so most backlogs wait for more than one reason."""
    nodes = [make.node(f"n{number}", 16, "64Gi") for number in range(_NODES)]
    market = [make.instance_type("large", 8, "32Gi", 1), make.node_pool(limits={"cpu": 1})]
    return [*nodes, *market, make.node("full", 1), make.pod("filler", 1, on="full"), pool(buffer=(2, 4))]


def _on_every_node(**options: object) -> Manifests:
    return [make.pod(f"resident-{number}", on=f"n{number}", **options) for number in range(_NODES)]


def _distinct(count: int, millicores: int = 100, **options: object) -> Manifests:
    return [make.pod(f"waiting-{n}", f"{millicores + n}m", **options) for n in range(count)]


_WEB = {"labels": {"app": "web"}, **make.spread(make.HOST, 100, app="web")}
BACKLOGS = {
    "StatefulSet pods with host anti-affinity": Case(
        _on_every_node(labels={"app": "waiting"}),
        lambda count: [
            make.workload("StatefulSet", "waiting", replicas=count, **make.apart(make.HOST, app="waiting"))
        ],
    ),
    "Distinct pods of one `max-per-node` group": Case(
        _on_every_node(groups=_GROUP), lambda count: _distinct(count, groups=_GROUP)
    ),
    "Distinct pods whose selector matches nothing": Case(
        [], lambda count: [make.pod(f"waiting-{n}", nodeSelector={"rack": f"r{n}"}) for n in range(count)]
    ),
    "Oversized `app=web` pods with a host spread": Case([], lambda count: _distinct(count, 64_000, **_WEB)),
    'Sandboxes with `poolRef: "*"`': Case(
        [pool("closed", size=(0, 0), image="other:1")],
        lambda count: [
            sandbox(f"waiting-{n}", ref="*", template={"spec": make.pod_spec(image="other:1")})
            for n in range(count)
        ],
    ),
}
PROBES = {
    "a Namespace": Probe(apply=lambda n: [make.manifest("v1", "Namespace", f"team-{n}")]),
    "a volume claim": Probe(apply=lambda n: [make.manifest("v1", "PersistentVolumeClaim", f"data-{n}")]),
    "a small `app=web` pod": Probe(apply=lambda n: [make.pod(f"web-{n}", "10m", **_WEB)]),
    "a pod's deletion": Probe(before=lambda n: [make.pod(f"brief-{n}", "10m")], delete="Pod/brief-{}"),
    "a node too small for them": Probe(apply=lambda n: [make.node(f"tiny-{n}", "50m")]),
    "a node's deletion": Probe(before=lambda n: [make.node(f"old-{n}", "50m")], delete="Node/old-{}"),
    "a sandbox claim": Probe(apply=lambda n: [sandbox(f"claim-{n}")]),
    "a sandbox's release": Probe(delete="BatchSandbox/claim-{}"),
}


def backlog(
    pods: Annotated[int, typer.Option(min=1, help="The size of each backlog.")] = 5000,
    runs: Annotated[int, typer.Option(min=1, max=15, help="Figures are medians of so many requests.")] = 15,
) -> None:
    """A worker's CPU time for a small request, with and without a hopeless backlog."""

    def rows() -> Iterator[Row]:
        with PostgresServer() as postgres:
            for name, case in BACKLOGS.items():
                progress(f"Measuring {name}")
                database = Database(postgres.new_database())
                migrate(database)
                yield from _rows(database, name, case, pods, runs)

    report(rows(), f"The dearest of {len(PROBES)} kinds of request beside each backlog of {pods:,}.")


def _rows(database: Database, name: str, case: Case, count: int, runs: int) -> Iterator[Row]:
    quiet, loaded = History(database, "quiet"), History(database, "loaded")
    for history in (quiet, loaded):
        history.send(setting(), case.residents)
    loaded.send(case.backlog(count))
    figures = []
    for what, probe in PROBES.items():
        # By turns, so that both meet the same noise.
        pairs = [(_seconds(quiet, probe, number), _seconds(loaded, probe, number)) for number in range(runs)]
        without, beside = map(median, zip(*pairs, strict=True))
        progress(f"  {what}: {beside * 1000:.1f} ms against {without * 1000:.1f} ms")
        figures.append((beside / without, what, beside, without))
    ratio, what, beside, without = max(figures)
    yield Target(2).row(f"{name}: {what}", f"{beside * 1000:.1f} ms", f"{without * 1000:.1f} ms", ratio)


def _seconds(history: Any, probe: Probe, number: int) -> float:
    if before := probe.before(number):
        history.send(before)
    started = time.process_time()
    history.send(probe.apply(number), delete=probe.deletions(number))
    return time.process_time() - started
