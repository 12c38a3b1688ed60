"""An estimate of the memory that a cluster's state takes, kept current at the cost of what changes.

tests/worker/test_footprint.py holds the factors here against measured memory.
"""

import sys
from collections.abc import Iterable

import msgspec

from models.batches import Advance, Snapshot
from models.records import Node, Pod, Record
from scheduler.state import ClusterState
from scheduler.state.table import NodeTable

_EMPTY_STATE_BYTES = 12_000
# An object takes a fixed part, with its index entries, and a multiple of its size as MessagePack.
_POD_BYTES, _POD_FACTOR = 550, 2
_NODE_BYTES, _NODE_FACTOR = 750, 2
_RECORD_BYTES, _RECORD_FACTOR = 600, 8  # a template is many small dicts
_SPEC_BYTES, _SPEC_FACTOR = 1_600, 5
_LOADED_NODE_BYTES = 700
_OFFER_BYTES = 600
_ROW_BYTES = 80
_COLUMN_CELL_BYTES = 41
_CACHED_CELL_BYTES = 4  # a mask takes one, a score eight

_encode = msgspec.msgpack.Encoder().encode

Change = tuple[Record | None, Record | None]  # before and after


def _record_bytes(record: Record | None) -> int:
    if record is None:
        return 0
    if type(record) is Pod:
        return _POD_BYTES + _POD_FACTOR * len(_encode(record))
    if type(record) is Node:
        return _NODE_BYTES + _NODE_FACTOR * len(_encode(record))
    return _RECORD_BYTES + _RECORD_FACTOR * len(_encode(record))


def _table_bytes(table: NodeTable | None) -> int:
    if table is None:
        return 0
    columns, cached = table.built
    return table.size * (_ROW_BYTES + columns * _COLUMN_CELL_BYTES + cached * _CACHED_CELL_BYTES)


class WeighedState(ClusterState):
    """It weighs what a commit or a catch-up changes, so the engine's own steps pay nothing."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        super().__init__(snapshot)
        self._bytes = _EMPTY_STATE_BYTES
        self._spec_bytes: dict[str, int] = {}
        self._weigh((None, record) for record in (snapshot.records if snapshot else ()))

    @property
    def estimated_bytes(self) -> int:
        """As of the last commit. It takes the same time whatever the cluster's size."""
        total = self._bytes + len(self.index.loads) * _LOADED_NODE_BYTES
        total += _table_bytes(self.index.built_table)
        market = self.index.market_cache.get("market")
        if market and market.offers:
            # An offer and the empty node that stands for it each have a copy of the labels.
            each = _OFFER_BYTES + 2 * sys.getsizeof(market.offers[0].labels)
            total += len(market.offers) * each + _table_bytes(market.table)
        return total

    def commit(self) -> None:
        journal = self.journal
        super().commit()
        self._weigh((before, event.record) for event, before in journal)

    def catch_up(self, advance: Advance) -> None:
        before = {(event.kind, event.name): self.get(event.kind, event.name) for event in advance.events}
        super().catch_up(advance)
        self._weigh((record, self.get(*key)) for key, record in before.items())

    def _weigh(self, changes: Iterable[Change]) -> None:
        digests = set()
        for before, after in changes:
            self._bytes += _record_bytes(after) - _record_bytes(before)
            if type(before) is Pod:
                digests.add(before.spec)
            if type(after) is Pod:
                digests.add(after.spec)
        # A spec comes with its first pod and goes with its last.
        for digest in digests:
            if digest not in self.specs:
                self._bytes -= self._spec_bytes.pop(digest, 0)
            elif digest not in self._spec_bytes:
                self._spec_bytes[digest] = _SPEC_BYTES + _SPEC_FACTOR * len(_encode(self.specs[digest]))
                self._bytes += self._spec_bytes[digest]
