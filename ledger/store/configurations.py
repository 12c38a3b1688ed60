"""The scheduler configurations and profiles that decisions were made under, each once under its digest."""

from collections.abc import Sequence

from sqlalchemy import Connection, Text, cast, select

from ledger.db.database import Database, to_json
from ledger.db.writes import Writes, together
from models.batches import RecordedConfig
from models.explanations import ResolvedProfile
from models.specs import digest as digest_of
from models.tables import batches, configurations, profiles


def write_configuration(writes: Writes, recorded: RecordedConfig | None) -> None:
    if recorded:
        columns = {"digest": [recorded.digest], "document": [recorded.document]}
        writes.insert(configurations, {}, columns, "ON CONFLICT DO NOTHING")


def store_configuration(database: Database, recorded: RecordedConfig) -> None:
    with database.write_each() as connection, together(connection) as writes:
        write_configuration(writes, recorded)


def read_configuration(connection: Connection, digest: str) -> str | None:
    query = select(cast(configurations.c.document, Text)).where(configurations.c.digest == digest)
    return connection.scalar(query)


def write_profiles(writes: Writes, resolved: Sequence[ResolvedProfile]) -> str | None:
    """Gives the digest for the batch's row."""
    if not resolved:
        return None
    key = digest_of(resolved)
    writes.insert(profiles, {}, {"digest": [key], "document": [to_json(resolved)]}, "ON CONFLICT DO NOTHING")
    return key


def read_profiles(connection: Connection, cluster_id: int, revision: int) -> list[ResolvedProfile]:
    """Those of a batch. Version 1 recorded none."""
    key = select(batches.c.profiles).where(batches.c.cluster_id == cluster_id, batches.c.revision == revision)
    return (
        connection.scalar(select(profiles.c.document).where(profiles.c.digest == key.scalar_subquery())) or []
    )
