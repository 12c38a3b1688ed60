"""Clusters kept in memory between batches."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

import msgspec

from ledger.db.database import Database
from ledger.event_index.pairs import Paired
from ledger.store.history import Head, Version, load_snapshot, read_advance, read_head
from models.records import InstanceType, Node, Pod, Record
from scheduler.state import ClusterState

DEFAULT_CACHE_MIB = 512
# Up to this many events, or as many as the state has records, catching up beats loading afresh.
_CATCH_UP_EVENTS = 20_000
_EMPTY_STATE_BYTES = 12_000
# An object takes a fixed part, with its index entries, and a multiple of its size as MessagePack.
_WEIGHTS = dict.fromkeys(get_args(Record), (600, 8)) | {
    Pod: (550, 2),
    Node: (1_000, 2),
    InstanceType: (12_000, 8),  # with its offers, in a few zones and NodePools
}
_SPEC_WEIGHT = 1_600, 5
_SAMPLE_SIZE = 8


def estimated_bytes(state: ClusterState) -> int:
    """From the count and a sample of each kind, so it takes the same time whatever the cluster's size."""
    records = sum(_weigh(state.all(kind), *weight) for kind, weight in _WEIGHTS.items())
    return _EMPTY_STATE_BYTES + records + _weigh(state.specs, *_SPEC_WEIGHT)


def _weigh(objects: Mapping[str, object], fixed: int, factor: int) -> int:
    sample = list(islice(objects.values(), _SAMPLE_SIZE))
    encoded = len(msgspec.msgpack.encode(sample)) // len(sample) if sample else 0
    return len(objects) * (fixed + factor * encoded)


@dataclass(slots=True)
class Held:
    state: ClusterState
    version: Version
    paired: Paired = field(default_factory=Paired)

    @property
    def size(self) -> int:
        return len(self.state.all(Pod)) + len(self.state.all(Node)) + len(self.state.all(InstanceType))


class StateCache:
    """A state leaves the cache while it is in use, so no two threads ever share one."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._idle_bytes = 0
        self._idle: dict[int, tuple[Held, int]] = {}  # with its bytes; least recently used first
        self._lock = threading.Lock()

    @contextmanager
    def checkout(self, head: Head) -> Iterator[Held]:
        """The cluster as of this head or later. If the block raises, the state is thrown away."""
        with self._lock:
            held = self._take(head.cluster_id)
        if held is None or held.version != head.version:
            held = self._refreshed(head.cluster_id, held)
        yield held
        self._keep(head.cluster_id, held)

    def _refreshed(self, cluster_id: int, held: Held | None) -> Held:
        advance = None
        with self._database.read() as connection:
            head = read_head(connection, cluster_id)
            if head is None:
                raise LookupError(f"cluster {cluster_id} is not in the database")
            if held is not None:
                limit = max(_CATCH_UP_EVENTS, held.size)
                advance = read_advance(
                    connection, head, held.version, known_specs=held.state.specs, max_events=limit
                )
            snapshot = load_snapshot(connection, head) if advance is None else None
        if held is None or advance is None:
            return Held(ClusterState(snapshot), head.version)
        held.state.catch_up(advance)
        return Held(held.state, head.version)

    def _take(self, cluster_id: int) -> Held | None:
        held, size = self._idle.pop(cluster_id, (None, 0))
        self._idle_bytes -= size
        return held

    def _keep(self, cluster_id: int, held: Held) -> None:
        size = estimated_bytes(held.state)
        with self._lock:
            self._take(cluster_id)
            self._idle[cluster_id] = held, size
            self._idle_bytes += size
            # The newest stays whatever its size: it has just been in memory anyway.
            while len(self._idle) > 1 and self._idle_bytes > self._max_bytes:
                self._take(next(iter(self._idle)))
