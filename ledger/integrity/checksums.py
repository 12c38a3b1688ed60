"""A digest of each object at a cluster's oldest revision. No event is left to vouch for those rows."""

from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import Connection, delete, insert, select

from models.records import Record
from models.specs import digest
from models.tables import seals


def checksums_of(records: Iterable[Record]) -> dict[str, str]:
    """The fields are sorted, so that a checksum does not rest on their order in this release's classes."""
    return {
        f"{record.kind} {record.name}": digest(msgspec.to_builtins(record, order="sorted"))
        for record in records
    }


def write_checksums(connection: Connection, cluster_id: int, checksums: dict[str, str]) -> None:
    connection.execute(delete(seals).where(seals.c.cluster_id == cluster_id))
    connection.execute(insert(seals).values(cluster_id=cluster_id, digests=checksums))


def read_checksums(connection: Connection, cluster_id: int) -> dict[str, str]:
    return connection.scalar(select(seals.c.digests).where(seals.c.cluster_id == cluster_id)) or {}


def failed_checksums(connection: Connection, cluster_id: int, records: Iterable[Record]) -> Iterator[str]:
    """Given the records at the oldest revision, the objects that are not as pruning left them."""
    recorded, found = read_checksums(connection, cluster_id), checksums_of(records)
    return (name for name in sorted(recorded.keys() | found.keys()) if recorded.get(name) != found.get(name))
