"""The state rows that each batch began and ended: as they are stored, and as a plan would write them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, Row, Table, select

from ledger.db.statements import slices
from ledger.db.writes import Writes
from ledger.event_index.tagging import Known, tag_events
from ledger.event_index.tags import write_tags
from ledger.integrity.recorded import ROWS_AT_ONCE, decoded, from_json, raw_columns
from ledger.store.events import CHUNK_EVENTS
from ledger.store.rows import Change, begin_rows, end_rows, last_pod_events
from models import tables
from models.batches import Plan

STATE_TABLES = (
    tables.objects,
    tables.nodes,
    tables.pods,
    tables.packings,
    tables.sandboxes,
    tables.pools,
    tables.allocations,
    tables.moves,
    tables.evictions,
)
RowKey = tuple[str, str]  # a table's name, and the object as people name it
_KINDS = {
    "nodes": "Node",
    "pods": "Pod",
    "packings": "Packing",
    "sandboxes": "BatchSandbox",
    "pools": "PoolStatus",
    "allocations": "Pod",
    "moves": "Move",
    "evictions": "Eviction",
}
_BOOKKEEPING = ("cluster_id", "from_revision", "until_revision", "event_position")


@dataclass(slots=True)
class RowChanges:
    begun: dict[RowKey, dict[str, Any]] = field(default_factory=dict)
    ended: set[RowKey] = field(default_factory=set)
    doubled: set[RowKey] = field(default_factory=set)  # begun twice
    chunks: dict[int, int] = field(default_factory=dict)  # how many events are stored at each position
    tags: dict[int, str] = field(default_factory=dict)  # the events' index
    pod_events: dict[str, int | None] = field(default_factory=dict)  # its part that is in `pods`

    def begin(self, table: Table, row: Mapping[str, Any]) -> RowKey:
        if (key := _key(table, row)) in self.begun:
            self.doubled.add(key)
        if table is tables.pods:
            self.pod_events[row["name"]] = row.get("event_position")
        self.begun[key] = {name: value for name, value in row.items() if name not in _BOOKKEEPING}
        return key


def _key(table: Table, row: Mapping[str, Any]) -> RowKey:
    name = row["pod" if table is tables.allocations else "name"]
    return table.name, f"{_KINDS.get(table.name) or row['kind']} {name}"


class _Noted(Writes):
    """Stands in for the database, so that the commit's own code says what it would write."""

    def __init__(self) -> None:
        self.changes = RowChanges()

    def insert(
        self,
        table: Table,
        shared: Mapping[str, object],
        columns: Mapping[str, Sequence[Any]],
        suffix: str = "",
    ) -> None:
        if table is tables.event_tags:
            self.changes.tags.update(zip(columns["tag"], columns["positions"], strict=True))
            return
        plain = [
            map(from_json, values) if isinstance(table.c[name].type, JSON) else values
            for name, values in columns.items()
        ]
        for values in zip(*plain, strict=True):
            self.changes.begin(table, {**shared, **dict(zip(columns, values, strict=True))})

    def close(
        self, table: Table, revision: int, shared: Mapping[str, object], key: str, values: list[str]
    ) -> None:
        self.changes.ended.update(_key(table, {**shared, key: value}) for value in values)


def planned_rows(revision: int, changes: Sequence[Change]) -> RowChanges:
    noted = _Noted()
    end_rows(noted, 0, revision, changes)
    begin_rows(noted, 0, revision, changes)
    return noted.changes


def planned_index(connection: Connection, cluster_id: int, plan: Plan, after: Known) -> RowChanges:
    noted, count = _Noted(), len(plan.events)
    # A sandbox's tag rests on who held a pod then, which the commit reads from the present.
    tagged = {
        tag: at for tag, at in tag_events(connection, cluster_id, plan, after).items() if tag[0] != "sandbox"
    }
    write_tags(noted, cluster_id, plan.revision, tagged)
    noted.changes.chunks = {
        start: min(CHUNK_EVENTS, count - start) for start in range(0, count, CHUNK_EVENTS)
    }
    noted.changes.pod_events.update(last_pod_events(plan.events))
    return noted.changes


def stored_tags(connection: Connection, revision: int, tags: Iterable[int]) -> dict[int, str]:
    """These of a batch's tags. The index leads from a tag to its batches, and not the other way."""
    table = tables.event_tags
    query = select(table.c.tag, table.c.positions).where(table.c.revision == revision)
    return {
        tag: positions
        for some in slices(sorted(tags), ROWS_AT_ONCE)
        for tag, positions in connection.execute(query.where(table.c.tag.in_(some)))
    }


class _Stream:
    """Rows in the order of their revision, which is their first column."""

    def __init__(self, rows: Iterable[Row[*tuple[Any, ...]]]) -> None:
        self._rows = iter(rows)
        self._next = next(self._rows, None)

    def up_to(self, revision: float) -> Iterator[Row[*tuple[Any, ...]]]:
        while (row := self._next) is not None and row[0] <= revision:
            yield row
            self._next = next(self._rows, None)


class StoredRows(ExitStack):
    """Reads each table once, in the order in which its rows began. Ask for each revision in turn."""

    def __init__(self, connection: Connection, cluster_id: int, start: int, last: int | None) -> None:
        """From the rows that held at `start` to those that began at `last`, or at any later revision."""
        super().__init__()

        def stream(columns: Sequence[Any], wanted: ColumnElement[bool]) -> _Stream:
            query = select(*columns).where(wanted).order_by(columns[0])
            return _Stream(
                self.enter_context(connection.execute(query.execution_options(yield_per=ROWS_AT_ONCE)))
            )

        self._ending: defaultdict[int, set[RowKey]] = defaultdict(set)
        self._states = {}
        for table in STATE_TABLES:
            begin, end = table.c.from_revision, table.c.until_revision
            columns = [begin, *(each for each in raw_columns(table) if each is not begin)]
            held: ColumnElement[bool]
            if last is None:
                held = (table.c.cluster_id == cluster_id) & (end.is_(None) | (end > start) | (begin > start))
            else:
                held = tables.held_between(table, cluster_id, start, last)
            self._states[table] = stream(columns, held)
        chunks = tables.event_chunks
        wanted = (chunks.c.cluster_id == cluster_id) & (chunks.c.revision > start)
        wanted = wanted if last is None else wanted & (chunks.c.revision <= last)
        self._chunks = stream(list(chunks.c["revision", "position", "count"]), wanted)

    def up_to(self, revision: float) -> RowChanges:
        """What began and ended since the last call. Infinity gives all that is left."""
        changes = RowChanges(chunks={position: count for _, position, count in self._chunks.up_to(revision)})
        for table, stream in self._states.items():
            for row in stream.up_to(revision):
                key = changes.begin(table, decoded(table, row))
                if row.until_revision is not None:
                    self._ending[max(row.until_revision, row.from_revision)].add(key)
        if isinstance(revision, int):
            changes.ended = self._ending.pop(revision, set())
        else:
            changes.ended = set().union(*self._ending.values())
        return changes
