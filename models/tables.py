"""The SQL tables. docs/sql.md describes them for people who query them.

A state row held from `from_revision` up to, but not including, `until_revision`, which is null for the
present. Its `rest` holds those fields of the record that have no column, with defaults left out.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    TextClause,
    TypeDecorator,
    and_,
    cast,
    func,
    literal,
    literal_column,
    or_,
    text,
)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite stores no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


# Sorts bytewise, as SQLite does, whatever the locale of the PostgreSQL database.
Name = Text().with_variant(Text(collation="C"), "postgresql")
# Not jsonb, which reorders keys and respells numbers: a replay must read what the engine wrote.
Json = JSON(none_as_null=True)
# SQLite numbers only a key whose type is spelled INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()

_MOST_DIGITS = 7  # longer lifespans share one range of the index
# Added to a column, it rules out the primary key, along which a planner might read the whole history.
_NOTHING = literal_column("0", Integer)


def _partial_index(name: str, *columns: str | TextClause, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _state_table(name: str, key: tuple[str, ...], *items: Column[Any] | Index) -> Table:
    # No foreign key, here or on events: checking one for each row would slow every bulk write.
    return Table(
        name,
        metadata,
        Column("from_revision", BigInteger, nullable=False),
        Column("until_revision", BigInteger),
        Column("cluster_id", Integer, nullable=False),
        *(Column(part, Name, nullable=False) for part in key),
        *items,
        PrimaryKeyConstraint("cluster_id", *key, "from_revision"),
        _partial_index(f"{name}_present", "cluster_id", *key, where="until_revision IS NULL", unique=True),
        _partial_index(
            f"{name}_ended",
            text("(cluster_id + 0)"),
            text("length(CAST(until_revision - from_revision AS TEXT))"),
            "until_revision",
            "from_revision",
            where="until_revision IS NOT NULL",
        ),
    )


def held_at(table: Table, revision: int | None = None) -> ColumnElement[bool]:
    """Selects the rows of a state table that held at a revision, or that hold now.

    For the past, this reads all the rows that the rest of the query leaves. `held_between` does not.
    """
    present = table.c.until_revision.is_(None)
    if revision is None:
        return present
    return and_(table.c.from_revision <= revision, or_(present, table.c.until_revision > revision))


@lru_cache(maxsize=256)
def held_between(table: Table, cluster_id: int, first: int, last: int) -> ColumnElement[bool]:
    """Selects a cluster's rows that held at any of these revisions, at a cost that history does not raise.

    Add no condition on `cluster_id`: with one, a planner could go through the primary key.
    """
    return or_(still_held(table, cluster_id, last), since_ended(table, cluster_id, first, last))


def still_held(table: Table, cluster_id: int, revision: int) -> ColumnElement[bool]:
    """The part of `held_between` that holds now."""
    return and_(
        table.c.cluster_id == cluster_id,
        held_at(table),
        table.c.from_revision + _NOTHING <= literal(revision, BigInteger),
    )


@lru_cache(maxsize=256)
def since_ended(table: Table, cluster_id: int, first: int, last: int) -> ColumnElement[bool]:
    """The other part. A row that lasted under 100 revisions ends within 100 of any at which it held.

    So each order of magnitude is one range of the index, with ten times the cluster in it at worst.
    """
    begin, end = table.c.from_revision, table.c.until_revision
    digits = func.length(cast(end - begin, Text))
    spans = [
        (digits == literal_column(str(count)), end < literal(last + 10**count, BigInteger))
        for count in range(1, _MOST_DIGITS + 1)
    ]
    common = table.c.cluster_id + _NOTHING == cluster_id, end > first, begin <= last
    longest = and_(*common, digits > literal_column(str(_MOST_DIGITS)))
    return or_(*(and_(*common, *span) for span in spans), longest)


clusters = Table(
    "clusters",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Name, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False, server_default="0"),
    Column("created_at", Moment, nullable=False),
    Column("pack_at", Moment),
    Column("wake_at", Moment),
    # The earliest whose state can still be read. Pruning raises it, and keeps only the events after it.
    Column("oldest_revision", BigInteger, nullable=False, server_default="0"),
    # The highest format of any release that has written to it. See ledger/formats.py.
    Column("format", Integer, nullable=False, server_default="1"),
)

leases = Table(
    "leases",
    metadata,
    Column("cluster_id", Integer, ForeignKey("clusters.id"), primary_key=True),
    Column("queue", Name, primary_key=True),
    Column("holder", Text),  # null once let go
    Column("expires_at", Moment, nullable=False),
    Column("takeovers", Integer, nullable=False, server_default="0"),  # holders in a row that never let go
)

# A holder that works on one suspect alone. The row outlasts the lease only if the holder dies.
trials = Table(
    "trials",
    metadata,
    Column("cluster_id", Integer, ForeignKey("clusters.id"), primary_key=True),
    Column("queue", Name, primary_key=True),
    Column("holder", Name, primary_key=True),
    Column("subject", Text, nullable=False),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("worker", Name, primary_key=True),
    Column("queue", Name, primary_key=True),
    Column("expires_at", Moment, nullable=False),
    Column("format", Integer, nullable=False, server_default="1"),  # the highest that the worker reads
)

# Running totals over a cluster's batches.
tallies = Table(
    "tallies",
    metadata,
    Column("cluster_id", Integer, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("bucket", Name, primary_key=True),  # an upper bound, or an outcome
    Column("count", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("sequence", Serial, primary_key=True),  # the order of arrival
    Column("id", Name, nullable=False, unique=True),
    Column("cluster_id", Integer, ForeignKey("clusters.id"), nullable=False),
    Column("status", Text, nullable=False),  # queued, packing, done or failed
    Column("idempotency_key", Name),
    Column("body_digest", Text, nullable=False),
    Column("submitter", Name),
    Column("objects", Integer, nullable=False),  # how many it applies and deletes
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("created_at", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("revision", BigInteger),  # of the batch that took it
    Column("finished_revision", BigInteger),
    Column("changes", Json),  # Changes without their specs; null if the body was invalid
    Column("result", Json),
    Column("error", Text),
    Index("requests_by_time", "cluster_id", "created_at", "sequence"),
    _partial_index(
        "requests_by_submitter",
        "cluster_id",
        "submitter",
        "created_at",
        "sequence",
        where="submitter IS NOT NULL",
    ),
    _partial_index(
        "requests_failed_unbatched", "cluster_id", where="status = 'failed' AND finished_revision IS NULL"
    ),
    _partial_index("requests_queued", "cluster_id", "sequence", where="status = 'queued'"),
    _partial_index(
        "requests_by_key", "cluster_id", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True
    ),
)

# A row is never deleted: with none, the API serves loopback without a token.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Name, primary_key=True),
    Column("digest", Name, nullable=False, unique=True),  # SHA-256 of the secret, in hex
    Column("access", Text, nullable=False),  # read, write or claim
    Column("clusters", Json),  # their names; null for all
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
    Column("claimant", Json),  # a claim token's pools and caps
)

# The packer's answer, from when it is made until the next batch takes it.
proposals = Table(
    "proposals",
    metadata,
    Column("cluster_id", Integer, ForeignKey("clusters.id"), primary_key=True, autoincrement=False),
    Column("created_at", Moment, nullable=False),
    Column("pack_seconds", Double, nullable=False),
    Column("proposal", Json, nullable=False),
)

# For a pruned cluster, a digest of each object at its oldest revision.
seals = Table(
    "seals",
    metadata,
    Column("cluster_id", Integer, ForeignKey("clusters.id"), primary_key=True, autoincrement=False),
    Column("digests", Json, nullable=False),
)

# Each scheduler configuration that a batch or a proposal was made under, without its secrets.
configurations = Table(
    "configurations",
    metadata,
    Column("digest", Name, primary_key=True),
    Column("document", Json, nullable=False),
)

# Each list of resolved profiles that decided a batch.
profiles = Table(
    "profiles",
    metadata,
    Column("digest", Name, primary_key=True),
    Column("document", Json, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("cluster_id", Integer, ForeignKey("clusters.id"), primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("time", Moment, nullable=False),  # as handed to the engine
    Column("engine_version", Text, nullable=False),
    Column("configuration", Name),  # its digest; null if the operator had none
    Column("counters", Json, nullable=False),
    Column("requests", Json, nullable=False),  # their ids, in order
    Column("proposal", Json),
    Column("faults", Json),
    Column("extender_replies", Json),
    Column("load_seconds", Double, nullable=False),
    Column("decide_seconds", Double, nullable=False),
    Column("pack_seconds", Double),
    Column("profiles", Name),  # their digest; null if version 1 decided it
    Index("batches_by_time", "cluster_id", "time"),
)

# The view `events` has a row for each event.
event_chunks = Table(
    "event_chunks",
    metadata,
    Column("revision", BigInteger, nullable=False),
    Column("cluster_id", Integer, nullable=False),
    Column("position", Integer, nullable=False),  # of its first event within the batch, from 0
    Column("count", Integer, nullable=False),
    Column("events", Json, nullable=False),
    PrimaryKeyConstraint("cluster_id", "revision", "position"),
)

# The index of events. See ledger/event_index/tags.py.
event_tags = Table(
    "event_tags",
    metadata,
    Column("tag", BigInteger, nullable=False),  # a hash that takes in the cluster
    Column("revision", BigInteger, nullable=False),
    Column("cluster_id", Integer, nullable=False),
    Column("positions", Text, nullable=False),
    # Not unique: two clusters' hashes could meet, and that must not stop a commit.
    Index("event_tags_by_tag", "tag", "revision"),
)

# Where two tags first met in each run of batches. See ledger/event_index/pairs.py.
event_pairs = Table(
    "event_pairs",
    metadata,
    Column("pair", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("cluster_id", Integer, nullable=False),
    PrimaryKeyConstraint("pair", "epoch"),
    sqlite_with_rowid=False,
)

specs = Table(
    "specs",
    metadata,
    Column("digest", Name, primary_key=True),
    Column("namespace", Name, nullable=False),
    Column("cpu", BigInteger, nullable=False),  # millicores
    Column("memory", BigInteger, nullable=False),  # bytes
    Column("requests", Json, nullable=False),
    Column("labels", Json, nullable=False),
    Column("spec", Json, nullable=False),
)

nodes = _state_table(
    "nodes",
    ("name",),
    Column("cpu", BigInteger, nullable=False),  # allocatable millicores
    Column("memory", BigInteger, nullable=False),  # allocatable bytes
    Column("planned", Boolean, nullable=False),
    Column("unschedulable", Boolean, nullable=False),
    # Null unless we bought it.
    Column("packing", Name),
    Column("node_pool", Name),
    Column("instance_type", Name),
    Column("price", Double),
    Column("allocatable", Json, nullable=False),
    Column("labels", Json, nullable=False),
    Column("rest", Json, nullable=False),
    _partial_index("nodes_by_packing", "cluster_id", "packing", where="packing IS NOT NULL"),
)

# pods_present is what allows one node for each pod.
pods = _state_table(
    "pods",
    ("name",),
    Column("event_position", Integer),  # of the event in `from_revision` that left the pod so
    Column("bound", Boolean, nullable=False),  # it came with its nodeName
    Column("spec", Name, nullable=False),
    Column("node", Name),
    Column("phase", Text),  # Succeeded or Failed, once it counts for nothing
    Column("pool", Name),
    Column("request", Name),
    Column("message", Text),  # why it waits
    Column("rest", Json, nullable=False),
    _partial_index("pods_by_node", "cluster_id", "node", "until_revision", where="node IS NOT NULL"),
    _partial_index("pods_pending", "cluster_id", "name", where="node IS NULL AND until_revision IS NULL"),
)

packings = _state_table(
    "packings",
    ("name",),
    Column("node_pool", Name, nullable=False),
    Column("instance_type", Name, nullable=False),
    Column("price", Double, nullable=False),
    Column("packer", Text, nullable=False),
    Column("plan_cost", Double, nullable=False),
    Column("lower_bound", Double),
    Column("options", Json, nullable=False),
    Column("rest", Json, nullable=False),
)

sandboxes = _state_table(
    "sandboxes",
    ("name",),
    Column("pool", Name),
    Column("replicas", BigInteger, nullable=False),
    Column("missing", BigInteger, nullable=False),
    Column("request", Name),
    Column("message", Text),  # why it waits
    Column("rest", Json, nullable=False),  # its "pods" are in order of receipt
)

allocations = _state_table(
    "allocations",
    ("sandbox", "pod"),
    Column("pool", Name),
    Column("request", Name),
    _partial_index(
        "allocations_one_holder", "cluster_id", "pod", where="until_revision IS NULL", unique=True
    ),
)

# PoolStatus records. The Pool itself is in `objects`.
pools = _state_table(
    "pools",
    ("name",),
    Column("total", BigInteger, nullable=False),
    Column("allocated", BigInteger, nullable=False),
    Column("available", BigInteger, nullable=False),
    Column("updated", BigInteger, nullable=False),
    Column("rest", Json, nullable=False),
)

moves = _state_table(
    "moves",
    ("name",),
    Column("reason", Text, nullable=False),
    Column("phase", Text, nullable=False),
    Column("pods", Integer, nullable=False),  # how many it sets out to evict
    Column("saving", Double, nullable=False),  # per hour
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("cause", Text),  # why it failed
    Column("old", Json, nullable=False),
    Column("new", Json, nullable=False),
    Column("rest", Json, nullable=False),
    Index("moves_by_time", "cluster_id", "started_at", "name"),
)

# Named after its pod, so it takes `move` too to tell one eviction from the next.
evictions = _state_table(
    "evictions",
    ("name",),
    Column("reason", Text, nullable=False),
    Column("phase", Text, nullable=False),
    Column("move", Name, nullable=False),
    Column("node", Name, nullable=False),
    Column("target", Name, nullable=False),
    Column("controller", Name),
    Column("successor", Name),
    Column("asked_at", Moment),
    Column("ended_at", Moment),
    Column("rest", Json, nullable=False),
    _partial_index("evictions_by_time", "cluster_id", "asked_at", "name", where="asked_at IS NOT NULL"),
    _partial_index(
        "evictions_by_successor", "cluster_id", "successor", "from_revision", where="successor IS NOT NULL"
    ),
    Index("evictions_by_move", "cluster_id", "move"),
)

# Every kind that has no table of its own.
objects = _state_table("objects", ("kind", "name"), Column("rest", Json, nullable=False))
