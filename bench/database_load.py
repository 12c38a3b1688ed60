"""What a batch costs PostgreSQL. This process plays the worker, with the worker's own code."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from bench.report import Row
from bench.workloads import Json
from ledger.commits import commit_plan
from ledger.db.database import Database
from ledger.db.schema import migrate
from ledger.store.history import read_head
from tasks.registry import work
from tasks.runtime import Runtime
from tests import builders
from tests.servers import PostgresServer, RedisServer
from tests.worker.helpers import row, send
from worker.app import connect
from worker.settings import Settings

# The rest of the database's CPU is left for reads, vacuum and bursts.
_USABLE_SHARE = 0.5
_LARGE_BATCHES = 8

Queued = tuple[int, str]  # the ids of a cluster and of its request


@contextmanager
def prepared(postgres: PostgresServer) -> Iterator[tuple[str, Runtime]]:
    """A new database, and a runtime whose messages nobody reads."""
    url = postgres.new_database()
    database = Database(url)
    migrate(database)
    database.dispose()
    with RedisServer() as redis, connect(Settings(database_url=url, redis_url=redis.url)) as runtime:
        yield url, runtime


def fleet(nodes: int) -> list[Json]:
    return [builders.node(f"node-{n}", "64", "256Gi", pods=250, zone="abc"[n % 3]) for n in range(nodes)]


def queue(runtime: Runtime, cluster: str, manifests: list[Json]) -> Queued:
    request = send(runtime, *manifests, cluster=cluster)
    with runtime.database.read_each() as connection:
        head = read_head(connection, cluster)
    assert head is not None
    return head.cluster_id, request


def decide(runtime: Runtime, queued: Queued) -> float:
    """The seconds from taking the lease to finding no more work."""
    started = time.perf_counter()
    work(runtime, "decide", queued[0])
    return time.perf_counter() - started


def database_rows(postgres: PostgresServer, nodes: int, pods: int, batches: int, cores: int) -> Iterator[Row]:
    sizes = {1: batches, 100: max(1, batches // 8)} | {pods: _LARGE_BATCHES}
    with prepared(postgres) as (_, runtime):
        for size, count in sizes.items():
            worker, commit, cpu = _per_batch(postgres, runtime, nodes, size, count)
            name = "A batch of one pod" if size == 1 else f"A batch of {size:,} pods"
            against = f"the worker's time: {worker * 1000:,.1f} ms"
            for measure, seconds in (("PostgreSQL's CPU", cpu), ("the commit, elapsed", commit)):
                ours = f"{seconds * 1000:,.1f} ms"
                yield Row(f"{name}: {measure}", ours, against, f"{seconds / worker:.2f}x", "", None)
            carried = f"{int(_USABLE_SHARE * cores * worker / cpu):,}" if cpu else "too few batches to tell"
            yield Row(f"{name}: busy workers that {cores} cores carry", carried, "", "", "", None)


def _per_batch(
    postgres: PostgresServer, runtime: Runtime, nodes: int, size: int, count: int
) -> tuple[float, float, float]:
    """Mean seconds: the worker's, its commit's, and those of PostgreSQL's CPU."""
    cluster, commits, turns = f"batches-of-{size}", [], []

    def timed_commit(*arguments: Any, **options: Any) -> None:
        started = time.perf_counter()
        commit_plan(*arguments, **options)
        commits.append(time.perf_counter() - started)

    decide(runtime, queue(runtime, cluster, fleet(nodes)))
    postgres.execute("CHECKPOINT")
    before = _cpu_seconds(postgres)
    with patch("tasks.deciding.commit_plan", timed_commit):
        for number in range(count):
            queued = queue(runtime, cluster, builders.pods(f"batch-{number}", size, "100m"))
            turns.append(decide(runtime, queued))
    cpu = _cpu_seconds(postgres) - before
    if len(commits) != count or len(row(runtime.database, queued[1]).result["placements"]) != size:
        raise RuntimeError(f"The batches of {size} pods were not all placed, one commit each")
    return fmean(turns), fmean(commits), cpu / count


def _cpu_seconds(postgres: PostgresServer) -> float:
    """User and system time of the server and all its processes, past and present."""
    assert postgres.process is not None
    server, ticks = postgres.process.pid, 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if server in (int(stat.parent.name), int(fields[1])):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
