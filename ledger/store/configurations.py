"""The scheduler configurations that decisions were made under, each stored once under its digest."""

from sqlalchemy import Connection, Text, cast, select

from ledger.db.database import Database
from ledger.db.writes import Writes, together
from models.batches import RecordedConfig
from models.tables import configurations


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
