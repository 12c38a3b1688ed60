"""A digest of each object at a cluster's oldest revision. No event is left to vouch for those rows."""

from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import Connection, delete, insert, select

from models.records import Record
from models.specs import digest
from models.tables import seals


def seal_of(records: Iterable[Record]) -> dict[str, str]:
    """The fields are sorted, so that a seal does not rest on their order in this release's classes."""
    return {
        f"{record.kind} {record.name}": digest(msgspec.to_builtins(record, order="sorted"))
        for record in records
    }


def write_seal(connection: Connection, cluster_id: int, seal: dict[str, str]) -> None:
    connection.execute(delete(seals).where(seals.c.cluster_id == cluster_id))
    connection.execute(insert(seals).values(cluster_id=cluster_id, digests=seal))


def read_seal(connection: Connection, cluster_id: int) -> dict[str, str]:
    return connection.scalar(select(seals.c.digests).where(seals.c.cluster_id == cluster_id)) or {}


def broken_seals(connection: Connection, cluster_id: int, records: Iterable[Record]) -> Iterator[str]:
    """Given the records at the oldest revision, the objects that are not as pruning left them."""
    sealed, found = read_seal(connection, cluster_id), seal_of(records)
    return (name for name in sorted(sealed.keys() | found.keys()) if sealed.get(name) != found.get(name))
