"""How records become state rows, and rows records again."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import msgspec
from sqlalchemy import JSON, Connection, Double, Select, Table, and_, select

from ledger.db.database import each_to_json
from ledger.db.statements import slices
from ledger.db.writes import Writes
from models import tables
from models.batches import Event
from models.errors import printable
from models.records import BatchSandbox, Record

Change = tuple[Record | None, Record | None]
KINDS: dict[str, type[Record]] = {kind.__name__: kind for kind in get_args(Record)}


class Version(NamedTuple):
    from_revision: int
    until_revision: int | None
    record: Record


@dataclass(frozen=True)
class Layout:
    table: Table
    # Fields of the record that live in the column of the same name, and so not in `rest`.
    fields: tuple[str, ...]
    # Columns for people who query. They repeat what the record holds, and are never read back.
    copies: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)


def _message(record: Any) -> object:
    return record.waiting and record.waiting.message


LAYOUTS = {
    "Node": Layout(
        tables.nodes,
        ("name", "planned", "unschedulable", "allocatable", "labels"),
        {
            "cpu": lambda node: node.allocatable.get("cpu", 0),
            "memory": lambda node: node.allocatable.get("memory", 0),
            "packing": lambda node: node.purchase and node.purchase.packing,
            "node_pool": lambda node: node.purchase and node.purchase.node_pool,
            "instance_type": lambda node: node.purchase and node.purchase.instance_type,
            "price": lambda node: node.purchase and node.purchase.price,
        },
    ),
    "Pod": Layout(
        tables.pods, ("name", "bound", "spec", "node", "phase", "pool", "request"), {"message": _message}
    ),
    "Packing": Layout(
        tables.packings,
        ("name", "node_pool", "instance_type", "price", "packer", "plan_cost", "lower_bound", "options"),
    ),
    "BatchSandbox": Layout(
        tables.sandboxes,
        ("name", "pool", "replicas", "request"),
        {"missing": attrgetter("missing"), "message": _message},
    ),
    "PoolStatus": Layout(tables.pools, ("name", "total", "allocated", "available", "updated")),
    "Move": Layout(
        tables.moves,
        ("name", "reason", "phase", "pods", "old", "new"),
        {
            "saving": attrgetter("saving"),
            "started_at": attrgetter("started"),
            "ended_at": attrgetter("ended"),
            "cause": lambda move: printable(move.cause) or None,
        },
    ),
    "Eviction": Layout(
        tables.evictions,
        ("name", "reason", "phase", "move", "node", "target"),
        {
            "controller": lambda eviction: eviction.spec.controller or None,
            "successor": lambda eviction: eviction.successor or None,
            "asked_at": attrgetter("time"),
            "ended_at": attrgetter("ended"),
        },
    ),
}
_OTHER_KINDS = Layout(tables.objects, ("kind", "name"))


def end_rows(writes: Writes, cluster_id: int, revision: int, changes: Sequence[Change]) -> None:
    """This must have run before `begin_rows`, since a key has one present row and a pod one holder."""
    ended: defaultdict[str, list[str]] = defaultdict(list)
    returned: list[str] = []
    for before, after in changes:
        if before is not None:
            ended[before.kind].append(before.name)
        if isinstance(before, BatchSandbox):
            returned += (pod for pod, _ in _holdings(before) - _holdings(after))
    for kind, names in ended.items():
        layout = LAYOUTS.get(kind, _OTHER_KINDS)
        shared = {"cluster_id": cluster_id} | ({} if kind in LAYOUTS else {"kind": kind})
        writes.close(layout.table, revision, shared, "name", names)
    writes.close(tables.allocations, revision, {"cluster_id": cluster_id}, "pod", returned)


def last_pod_events(events: Sequence[Event]) -> dict[str, int]:
    """The position of each pod's last event. The pod's new row keeps it, which spares that event a tag."""
    return {event.name: position for position, event in enumerate(events) if event.kind == "Pod"}


def begin_rows(
    writes: Writes, cluster_id: int, revision: int, changes: Sequence[Change], events: Sequence[Event] = ()
) -> None:
    positions = last_pod_events(events)
    begun: defaultdict[str, list[Record]] = defaultdict(list)
    for _, after in changes:
        if after is not None:
            begun[after.kind].append(after)
    shared = {"cluster_id": cluster_id, "from_revision": revision}
    for kind, records in begun.items():
        layout = LAYOUTS.get(kind, _OTHER_KINDS)
        # In key order, rows go to the end of an index page that is already at hand.
        for some in slices(sorted(records, key=attrgetter("name"))):
            columns = _columns(layout, some)
            if kind == "Pod":
                columns["event_position"] = list(map(positions.get, columns["name"]))
            writes.insert(layout.table, shared, columns)
    if "BatchSandbox" in begun:
        writes.insert(tables.allocations, shared, _allocation_columns(changes))


def _columns(layout: Layout, records: Sequence[Record]) -> dict[str, list[Any]]:
    getters = {name: attrgetter(name) for name in layout.fields} | dict(layout.copies)
    columns: dict[str, list[Any]] = {name: list(map(getter, records)) for name, getter in getters.items()}
    for name, values in columns.items():
        column_type = layout.table.c[name].type
        if isinstance(column_type, JSON):
            columns[name] = each_to_json(values)
        elif isinstance(column_type, Double):
            # An array for PostgreSQL may not mix whole numbers with floats.
            columns[name] = [value if value is None else float(value) for value in values]
    rests = msgspec.to_builtins(records)
    for rest in rests:
        del rest["kind"]
        for name in layout.fields:
            if name in rest:
                del rest[name]
    return columns | {"rest": each_to_json(rests)}


def _holdings(record: Record | None) -> set[tuple[str, str | None]]:
    return {(pod, record.pool) for pod in record.pods} if isinstance(record, BatchSandbox) else set()


def _allocation_columns(changes: Sequence[Change]) -> dict[str, list[object]]:
    given: list[tuple[str, BatchSandbox]] = []
    for before, after in changes:
        if isinstance(after, BatchSandbox):
            held = _holdings(before)
            given += ((pod, after) for pod in after.pods if (pod, after.pool) not in held)
    return {
        "sandbox": [sandbox.name for _, sandbox in given],
        "pod": [pod for pod, _ in given],
        "pool": [sandbox.pool for _, sandbox in given],
        "request": [sandbox.request for _, sandbox in given],
    }


def read_records(connection: Connection, cluster_id: int, revision: int | None = None) -> Iterator[Record]:
    """Every record of a cluster, at a revision or now."""
    # Kinds that others refer to come first: a pod follows its node, a sandbox its pods.
    for kind, layout in [(None, _OTHER_KINDS), *LAYOUTS.items()]:
        table = layout.table
        if revision is None:
            parts = [and_(table.c.cluster_id == cluster_id, tables.held_at(table))]
        else:
            parts = [
                tables.still_held(table, cluster_id, revision),
                tables.since_ended(table, cluster_id, revision, revision),
            ]
        for part in parts:
            for row in connection.execute(_select(layout).where(part)):
                yield _record(kind, layout, row)


def read_versions(
    connection: Connection,
    cluster_id: int,
    kind: str,
    name: str,
    limit: int = 1000,
    until_revision: int | None = None,
) -> list[Version]:
    """What an object has been, newest first, leaving out what it became after `until_revision`."""
    layout = LAYOUTS.get(kind, _OTHER_KINDS)
    table = layout.table
    query = _select(layout).add_columns(table.c.from_revision, table.c.until_revision)
    query = query.where(table.c.cluster_id == cluster_id, table.c.name == name)
    if kind not in LAYOUTS:
        query = query.where(table.c.kind == kind)
    if until_revision is not None:
        query = query.where(table.c.from_revision <= until_revision)
    rows = connection.execute(query.order_by(table.c.from_revision.desc()).limit(limit))
    return [Version(row[-2], row[-1], _record(kind, layout, row[:-2])) for row in rows]


def select_kind(kind: str) -> tuple[Table, Select[*tuple[Any, ...]]]:
    """Where a kind's rows are, and a query for what `record_from` reads of them."""
    layout = LAYOUTS.get(kind, _OTHER_KINDS)
    query = _select(layout)
    return layout.table, query if kind in LAYOUTS else query.where(layout.table.c.kind == kind)


def record_from(kind: str, row: Sequence[Any]) -> Record:
    return _record(kind, LAYOUTS.get(kind, _OTHER_KINDS), row)


def _select(layout: Layout) -> Select[*tuple[Any, ...]]:
    return select(layout.table.c.rest, *(layout.table.c[name] for name in layout.fields))


def _record(kind: str | None, layout: Layout, row: Sequence[Any]) -> Record:
    rest, *values = row
    rest["kind"] = kind
    rest.update(zip(layout.fields, values, strict=True))
    return msgspec.convert(rest, KINDS[rest["kind"]])
