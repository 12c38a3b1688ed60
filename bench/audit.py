"""Whether looking things up slows down as history grows, and how much room a placement takes."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Annotated

import psycopg
import typer

from bench.report import Row, Target, progress, report, unless_lacking
from bench.stack import running_stack
from bench.workloads import Json, Workload
from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.api.churn import ALL_LISTS, Churn
from tests.servers import PostgresServer, RedisServer
from tests.services import ClusterClient, Service

_CLUSTER = "busy"
_GROWTH = 10
_SUSPECTS = 4  # of a row's questions, those that are timed with care
_WORKLOADS = ("place-basic", "place-unique", "place-spread", "place-anti", "place-ha", "place-openb")
_STORED_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"

Question = tuple[str, Json]  # a path under the cluster's, and a query


class Part(StrEnum):
    LOOKUPS = "lookups"
    STORAGE = "storage"


@dataclass(frozen=True, slots=True)
class Ledger:
    history: Churn
    client: ClusterClient

    def seconds(self, question: Question) -> float:
        path, query = question
        started = time.perf_counter()
        response = self.client.service.http.get(f"{self.client.path}/{path}", params=query)
        seconds = time.perf_counter() - started
        if response.status_code != 200:
            raise RuntimeError(f"{response.url} answered {response.text}\n{self.client.service.log()}")
        return seconds


def audit(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure; both by default.")] = None,
    events: Annotated[
        int, typer.Option(min=1, help="In the long history. The short one has a tenth.")
    ] = 2_000_000,
    job_pods: Annotated[
        int, typer.Option(min=1, help="Pods in each job, which sets the cluster's size.")
    ] = 250,
    samples: Annotated[int, typer.Option(min=1, help="Times are medians of this many samples.")] = 9,
    only: Annotated[str, typer.Option(help="Time only the lookups whose row has this text.")] = "",
    pods: Annotated[int | None, typer.Option(min=2, help="In place of each workload's own count.")] = None,
) -> None:
    """Filtered pages, a pod's history, `at` and `explain` on ten times the history, and bytes a placement."""

    def rows() -> Iterator[Row]:
        with PostgresServer() as postgres, ExitStack() as exits:
            background = ThreadPoolExecutor(1)
            exits.callback(background.shutdown, cancel_futures=True)
            # Bytes do not depend on load, so they are measured while the histories are written.
            names = _WORKLOADS if Part.STORAGE in (parts or Part) else ()
            each = (unless_lacking(f"`{name}`", _storage_rows(postgres, name, pods)) for name in names)
            measuring = chain.from_iterable(background.map(list[Row], each))
            if Part.LOOKUPS not in (parts or Part):
                yield from measuring
                return
            with (
                RedisServer() as redis,
                _ledger(postgres, redis, events // _GROWTH, job_pods) as short,
                _ledger(postgres, redis, events, job_pods) as long,
            ):
                stored = list(measuring)
                yield from _lookup_rows(short, long, samples, only)
            yield from stored

    report(rows(), f"Medians of {samples} samples. A row shows the question whose time grew most.")


@contextmanager
def _ledger(postgres: PostgresServer, redis: RedisServer, events: int, job_pods: int) -> Iterator[Ledger]:
    progress(f"Writing {events:,} events")
    with ExitStack() as exits:
        url = postgres.new_database()
        exits.callback(postgres.drop_database, url)
        database = Database(url)
        exits.callback(database.dispose)
        migrate(database)
        history = Churn(database, _CLUSTER, job_pods)
        # The first period only fills the cluster.
        while history.events < events or len(history.marks) < 2:
            history.run_period()
        history.finish()
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")  # as autovacuum would have, had the history taken days
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        service = exits.enter_context(Service(folder, url, redis.url, workers=0))
        yield Ledger(history, ClusterClient(service, _CLUSTER))


def _lookup_rows(short: Ledger, long: Ledger, samples: int, only: str) -> Iterator[Row]:
    long_size, short_size = (
        f"{each.history.events:,} events, {each.history.revision:,} batches; "
        f"{len(each.client.items('placements')):,} pods on {len(each.client.items('nodes')):,} nodes now"
        for each in (long, short)
    )
    yield Row("The two histories", long_size, short_size, "", "", None)
    of_short, of_long = _questions(short), _questions(long)
    for measure in of_short:
        if only in measure:
            pairs = {name: (question, of_long[measure][name]) for name, question in of_short[measure].items()}
            yield _worst_row(measure, short, long, pairs, samples)


def _worst_row(
    measure: str, short: Ledger, long: Ledger, pairs: dict[str, tuple[Question, Question]], samples: int
) -> Row:
    def sample(name: str, count: int) -> list[tuple[float, ...]]:
        # By turns, so that both meet the same noise.
        times = [(short.seconds(pairs[name][0]), long.seconds(pairs[name][1])) for _ in range(count)]
        return list(zip(*times, strict=True))

    def rough_ratio(name: str) -> float:
        before, after = map(min, sample(name, 2))
        return after / before

    timed = []
    for name in sorted(pairs, key=rough_ratio)[-_SUSPECTS:]:
        before, after = map(median, sample(name, samples))
        timed.append((after / before, name, before, after))
    ratio, name, before, after = max(timed)
    return Target(2).row(measure, f"{after * 1000:.1f} ms ({name})", f"{before * 1000:.1f} ms", ratio)


def _questions(ledger: Ledger) -> dict[str, dict[str, Question]]:
    """By measure, then by name."""
    history = ledger.history
    found: defaultdict[str, dict[str, Question]] = defaultdict(dict)
    for listing in ALL_LISTS:
        for (group, name), query in history.questions(listing).items():
            if group == "the past":
                found[f"`/{listing}` with `at`"][name] = listing, query
            else:
                found[f"`/{listing}`, filtered"][f"{name}; {group}"] = listing, query
    last, middle = history.marks[-1], history.marks[len(history.marks) // 2 - 1]
    pods = {"the oldest": "team-0/web-0", "long deleted": f"{middle.job}-0", "recent": f"{last.job}-0"}
    found["One pod's history"] = {name: ("events", {"pod": pod}) for name, pod in pods.items()}
    bought = {
        name: ledger.client.column("packings", "nodes", at=mark.revision)[0][0]["name"]
        for name, mark in (("long released", middle), ("recent", last))
    }
    claims = {
        name: f"team-0/{mark.job.partition('/')[2]}-0"
        for name, mark in (("long deleted", middle), ("recent", last))
    }
    subjects = {"pod": pods | {"waiting": f"{last.job}-huge"}, "node": bought, "sandbox": claims}
    for kind, names in subjects.items():
        found[f"`explain {kind}`"] = {
            which: (f"explain/{kind}", {"name": name}) for which, name in names.items()
        }
    return found


def _storage_rows(postgres: PostgresServer, name: str, pods: int | None) -> Iterator[Row]:
    workload = Workload.named(name, pods)
    with running_stack(postgres) as stack:
        stack.send(_CLUSTER, workload.setting)
        before = _stored_bytes(stack.service.database_url)
        placed = len(stack.send(_CLUSTER, workload.pods).result["placements"])
        grown = _stored_bytes(stack.service.database_url) - before
    yield Target(600, unit=" bytes").row(
        f"`{name}`: stored for each placement", f"{grown / 1e6:.2f} MB for {placed:,}", "", grown // placed
    )


def _stored_bytes(url: str) -> int:
    with psycopg.connect(url) as connection:
        [(size,)] = connection.execute(_STORED_BYTES)
    return int(size)
