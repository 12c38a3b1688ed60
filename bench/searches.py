"""One search for moves in a large, wasteful cluster: its time, and a claim's delay meanwhile."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from statistics import median

import psycopg

from bench.claims import Claimant, warm_nodes, warm_pool
from bench.generators import pod_of, pod_spec
from bench.report import Row, Target, progress, unless_lacking
from bench.solves import in_new_process, solve
from bench.stack import running_stack
from bench.timeline import owned
from bench.workloads import Json, Workload, as_list
from models.batches import Request
from models.collector import settle_collector
from models.manifests import Source, read_changes
from models.records import Node, Pod
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tests.servers import PostgresServer, eventually

_PODS_PER_NODE = 20  # which fill about half of it
_TYPE = "m6a.8xlarge"
_PODS_PER_REQUEST = 10_000
_CLUSTER = "searched"
_ACT = {
    "apiVersion": "podstow.io/v1",
    "kind": "Cluster",
    "metadata": {"name": "default"},
    "spec": {"consolidation": "Act", "consolidationWindow": {"idle": "1s"}},
}


def search_rows(nodes: int, seed: int, *, claims: bool) -> Iterator[Row]:
    pods = nodes * _PODS_PER_NODE
    progress(f"Searching {nodes:,} nodes")
    seconds, moves = in_new_process(_search, nodes, seed)
    packing = solve(as_list(Workload.named("pack-web", pods // 2, seed).items)).seconds
    yield Target(1).row(
        f"One search on {nodes:,} nodes and {pods:,} pods",
        f"{seconds:.2f} s (moves found: {moves})",
        f"{packing:.2f} s to pack {pods // 2:,} pods",
        seconds / packing,
    )
    if claims:
        progress("Measuring claims during a search")
        yield from unless_lacking("A claim during that search", _claim_rows(nodes, seed))


def _requests(nodes: int, seed: int) -> Iterator[list[Json]]:
    """Pods that clash over a port have one node bought each, and finish once the others have come."""
    web = Workload.named("pack-web", nodes * _PODS_PER_NODE, seed)
    spec: Json = pod_spec(1, 1) | {"nodeSelector": {"node.kubernetes.io/instance-type": _TYPE}}
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    openers = [pod_of(f"opener-{number}", "opener", spec) for number in range(nodes)]
    yield web.setting + openers
    for first in range(0, len(web.pods), _PODS_PER_REQUEST):
        yield list(map(owned, web.pods[first : first + _PODS_PER_REQUEST]))
    yield [each | {"status": {"phase": "Succeeded"}} for each in openers]


def _search(nodes: int, seed: int) -> tuple[float, int]:
    """The seconds in engine.propose, and how many moves it found."""
    import scheduler.disruption.consolidation.search  # noqa: F401 (or it is imported while the clock runs)

    settle_collector()
    config, state, now = Config(), ClusterState(), datetime.now(UTC)
    loop = engine.Loop(state, config)
    for number, items in enumerate([*_requests(nodes, seed), [_ACT]]):
        changes = read_changes([Source("request.json", as_list(items))], profiles=config.profiles)
        loop.step(now, (Request(str(number), changes),))
        while state.index.awaiting_packer:
            loop.step(now := now + timedelta(seconds=10))
    placed = sum(bool(pod.node and not pod.phase) for pod in state.all(Pod).values())
    if len(state.all(Node)) < nodes or placed != nodes * _PODS_PER_NODE:
        raise RuntimeError(f"The cluster has {len(state.all(Node))} nodes, which hold {placed} pods.")
    started = time.perf_counter()
    search = engine.propose(state, now + timedelta(hours=1), config).search
    seconds = time.perf_counter() - started
    if not (search and search.moves):
        raise RuntimeError("The search found no move in a half-empty cluster.")
    return seconds, len(search.moves)


def _claim_rows(nodes: int, seed: int) -> Iterator[Row]:
    with (
        PostgresServer(durable=True) as postgres,
        running_stack(postgres) as stack,
        psycopg.connect(stack.service.database_url, autocommit=True) as connection,
    ):
        for items in _requests(nodes, seed):
            stack.send(_CLUSTER, items)
        stack.send(_CLUSTER, [*warm_nodes(3), warm_pool(100)])
        names = (f"claim-{number}" for number in count())

        def searching() -> bool:
            held = "SELECT 1 FROM leases WHERE queue = 'pack' AND holder IS NOT NULL"
            return connection.execute(held).fetchone() is not None

        def claim(client: Claimant) -> float:
            seconds = client.claim(_CLUSTER, name := next(names)).seconds
            client.release(_CLUSTER, name)
            return seconds

        with closing(Claimant(stack.service.port)) as client:
            quiet = median(claim(client) for _ in range(100))
        stack.send(_CLUSTER, [_ACT])
        eventually(searching, 240)
        # A new connection, since the server closes an idle one.
        with closing(Claimant(stack.service.port)) as client:
            during = [claim(client)]
            while searching():
                during.append(claim(client))
        eventually(lambda: connection.execute("SELECT 1 FROM moves").fetchone(), 240)
    yield Target(1.5).row(
        "One warm claim during that search",
        f"{median(during) * 1000:.1f} ms ({len(during)} samples, the longest {max(during) * 1000:.0f} ms)",
        f"{quiet * 1000:.1f} ms before it",
        median(during) / quiet,
    )
