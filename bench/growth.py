"""Whether the cost of a period, and each pair of filters on events, slow down as history grows."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from statistics import median
from typing import Annotated

import typer
from sqlalchemy import Connection

from bench.report import Row, Target, progress, report
from ledger.audit.cost.spend import sum_spend
from ledger.audit.events import list_events
from ledger.audit.filters import Filters
from ledger.audit.paging import Key, open_view
from ledger.db.database import Database
from ledger.db.schema import migrate
from scheduler.packing.prices import quote
from tests.ledger.growth import counting, pairs_that_never_meet, write_two_sides
from tests.ledger.helpers import START, execute
from tests.servers import PostgresServer

_GROWTH = 10
_PERIOD_BATCHES = 100
_BY = ("day", "workload", "sandbox", "submitter", "label:app")

Question = Callable[[Connection, int], object]  # it is told the length of the history


def growth(
    batches: Annotated[
        int, typer.Option(min=1000, help="In the long history. The short one has a tenth.")
    ] = 2000,
    pods: Annotated[int, typer.Option(min=1, help="Replaced in each batch.")] = 10,
    samples: Annotated[int, typer.Option(min=1, help="Times are medians of this many samples.")] = 9,
) -> None:
    """The cost of a period, and every pair of filters on events, on ten times the history."""

    def rows() -> Iterator[Row]:
        with PostgresServer() as postgres, tempfile.TemporaryDirectory() as folder, ExitStack() as exits:
            for engine in ("PostgreSQL", "SQLite"):
                ledgers = {}
                for size in (batches // _GROWTH, batches):
                    progress(f"Writing {size:,} batches to {engine}")
                    url = f"sqlite:///{folder}/{size}.db" if engine == "SQLite" else postgres.new_database()
                    ledgers[size] = database = Database(url)
                    exits.callback(database.dispose)
                    migrate(database)
                    write_two_sides(database, size, pods)
                    if not database.is_sqlite:
                        execute(database, "ANALYZE")  # as autovacuum would have
                periods = {"first": _cost(0), "middle": _cost(0.5), "last": _cost(1)}
                pairs = {name: _events(filters) for name, filters in pairs_that_never_meet().items()}
                yield from _worst(f"{engine}: cost of {_PERIOD_BATCHES} batches", ledgers, periods, samples)
                yield from _worst(f"{engine}: {len(pairs)} pairs of filters", ledgers, pairs, samples)

    report(
        rows(),
        "Work is PostgreSQL's rows read or SQLite's steps. Rows show the question whose work grew most.",
    )


def _cost(place: float) -> Question:
    def ask(connection: Connection, size: int) -> object:
        since = START + timedelta(seconds=place * (size - _PERIOD_BATCHES))
        until = since + timedelta(seconds=_PERIOD_BATCHES)
        view = open_view(connection, "c", filters=Filters(since=since, until=until))
        return sum_spend([view], _BY, until, quote)

    return ask


def _events(filters: Filters) -> Question:
    return lambda connection, _: list_events(open_view(connection, "c", filters=filters), Key(), 100)


def _worst(
    measure: str, ledgers: dict[int, Database], questions: dict[str, Question], samples: int
) -> Iterator[Row]:
    def work(name: str, size: int) -> int:
        with ledgers[size].read() as connection, counting(connection) as counted:
            questions[name](connection, size)
        return int(counted[0])

    def seconds(name: str, size: int) -> float:
        with ledgers[size].read() as connection:
            started = time.perf_counter()
            questions[name](connection, size)
            return time.perf_counter() - started

    counts = {name: [work(name, size) for size in ledgers] for name in questions}
    name = max(counts, key=lambda name: counts[name][1] / counts[name][0])
    short, long = counts[name]
    yield Target(2).row(f"{measure}, work", f"{long:,} ({name})", f"{short:,}", long / short)
    # By turns, so that both meet the same noise.
    times = [[seconds(name, size) for size in ledgers] for _ in range(samples)]
    before, after = map(median, zip(*times, strict=True))
    yield Target(2).row(
        f"{measure}, time", f"{after * 1000:.1f} ms", f"{before * 1000:.1f} ms", after / before
    )
