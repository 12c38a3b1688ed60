"""Clusters kept in memory between batches."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ledger.db.database import Database
from ledger.store.history import Head, Version, load_snapshot, read_advance, read_head
from models.records import InstanceType, Node, Pod
from tasks.footprint import WeighedState

DEFAULT_CACHE_MIB = 512
# Up to this many events, or as many as the state has records, catching up beats loading afresh.
_CATCH_UP_EVENTS = 20_000


@dataclass(slots=True)
class Held:
    state: WeighedState
    version: Version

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
            return Held(WeighedState(snapshot), head.version)
        held.state.catch_up(advance)
        return Held(held.state, head.version)

    def _take(self, cluster_id: int) -> Held | None:
        held, size = self._idle.pop(cluster_id, (None, 0))
        self._idle_bytes -= size
        return held

    def _keep(self, cluster_id: int, held: Held) -> None:
        size = held.state.estimated_bytes
        with self._lock:
            self._take(cluster_id)
            self._idle[cluster_id] = held, size
            self._idle_bytes += size
            # The newest stays whatever its size: it has just been in memory anyway.
            while len(self._idle) > 1 and self._idle_bytes > self._max_bytes:
                self._take(next(iter(self._idle)))
