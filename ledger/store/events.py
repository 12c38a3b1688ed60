"""A cluster's events. They are stored many to a row, since like events then compress to very little."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec
from sqlalchemy import Connection

from ledger.db.database import to_json
from ledger.db.statements import FIRST_ROWS, Statement, slices
from ledger.db.writes import Writes
from ledger.event_index.tags import Scope, read_positions
from models.batches import Event
from models.specs import MAX_AMOUNT
from models.tables import event_chunks

Place = tuple[int, int]  # a revision, and a position within its batch

# Part of the stored format: it tells which row holds a position.
CHUNK_EVENTS = 64
_MOST_CHUNKS_PER_READ = 64

_CHUNKS = "SELECT revision, position, CAST(events AS text) FROM event_chunks WHERE cluster_id = :cluster"
_FOLLOWING = Statement(f"""
    {_CHUNKS} AND (revision, position) >= (:revision, :position) AND revision <= :last
    ORDER BY revision, position {FIRST_ROWS}
""")
# One probe of the primary key for each place, whatever the planner believes about the table.
_PROBES = """
    SELECT r, p, (
        SELECT CAST(events AS text) FROM event_chunks WHERE cluster_id = {} AND revision = r AND position = p
    ) FROM {}
"""
_AT_PLACES = {
    "postgresql": _PROBES.format("%s", "unnest(%b::int8[], %b::int4[]) AS places (r, p)"),
    "sqlite": _PROBES.format(
        "?", "(SELECT json_extract(value, '$[0]') AS r, json_extract(value, '$[1]') AS p FROM json_each(?))"
    ),
}

decode_event = msgspec.json.Decoder(Event).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def write_events(writes: Writes, cluster_id: int, revision: int, events: Sequence[Event]) -> None:
    for starts in slices(range(0, len(events), CHUNK_EVENTS), _MOST_CHUNKS_PER_READ):
        chunks = [events[start : start + CHUNK_EVENTS] for start in starts]
        columns: dict[str, Sequence[object]] = {
            "position": starts,
            "count": list(map(len, chunks)),
            "events": list(map(to_json, chunks)),
        }
        writes.insert(event_chunks, {"cluster_id": cluster_id, "revision": revision}, columns)


def read_chunks(
    scope: Scope, first: Place, expected: int = _MOST_CHUNKS_PER_READ
) -> Iterator[tuple[Place, str]]:
    """The rows from the one that holds a place on: where each begins, and its JSON."""
    revision, position = first[0], first[1] - first[1] % CHUNK_EVENTS
    limit = min(expected, _MOST_CHUNKS_PER_READ)
    while True:
        bounds = {"revision": revision, "position": position, "last": scope.last, "limit": limit}
        rows = _FOLLOWING.run(scope.connection, cluster=scope.cluster_id, **bounds).all()
        for revision, position, text in rows:
            yield (revision, position), text
        if len(rows) < limit:
            return
        position, limit = position + 1, min(4 * limit, _MOST_CHUNKS_PER_READ)


def read_texts(scope: Scope, first: Place, expected: int) -> Iterator[tuple[Place, msgspec.Raw]]:
    """Each event's JSON from a place on, for a reader that expects to take so many."""
    for (revision, start), text in read_chunks(scope, first, expected // CHUNK_EVENTS + 2):
        for position, raw in enumerate(_split(text), start):
            if (revision, position) >= first:
                yield (revision, position), raw


def texts_at(scope: Scope, places: Sequence[Place]) -> Iterator[tuple[Place, msgspec.Raw]]:
    """The JSON of some events, in the order given. Those that have been dropped are left out."""
    connection, dialect = scope.connection, scope.connection.dialect.name
    by_chunk = [
        (start, list(within))
        for start, within in groupby(places, lambda place: (place[0], place[1] - place[1] % CHUNK_EVENTS))
    ]
    for some in slices(by_chunk, _MOST_CHUNKS_PER_READ):
        starts = [start for start, _ in some]
        arguments = [to_json(starts)] if dialect == "sqlite" else map(list, zip(*starts, strict=True))
        rows = connection.exec_driver_sql(_AT_PLACES[dialect], (scope.cluster_id, *arguments))
        chunks = {(revision, position): text for revision, position, text in rows}
        for start, within in some:
            if chunks[start] is not None:
                raws = _split(chunks[start])
                yield from ((place, raws[place[1] - start[1]]) for place in within)


def placed_events(scope: Scope, after_revision: int) -> Iterator[tuple[int, int, Event]]:
    """Each event after a revision, with its revision and position, in order."""
    for (revision, start), text in read_chunks(scope, (after_revision + 1, 0)):
        for position, event in enumerate(_decode_events(text), start):
            yield revision, position, event


def read_events(
    connection: Connection, cluster_id: int, after_revision: int, until_revision: int
) -> Iterator[tuple[int, Event]]:
    """Each event after one revision and up to another, with its revision, in order."""
    scope = Scope(connection, cluster_id, until_revision)
    return ((revision, event) for revision, _, event in placed_events(scope, after_revision))


def object_events(
    connection: Connection,
    cluster_id: int,
    kind: str,
    name: str,
    until_revision: int | None = None,
    limit: int = 1000,
) -> list[tuple[int, Event]]:
    """One object's events up to a revision, each with its revision, newest first."""
    scope = Scope(connection, cluster_id, MAX_AMOUNT if until_revision is None else until_revision)
    places = [
        (revision, position)
        for revision, text in scope.rows((kind, name), 0, limit, newest=True)
        for position in sorted(read_positions(text), reverse=True)
    ]
    return [(revision, decode_event(raw)) for (revision, _), raw in texts_at(scope, places[:limit])]
