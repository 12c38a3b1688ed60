"""Writing many rows. On PostgreSQL, small writes to different tables share one round trip."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC
from functools import cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table

from ledger.db.database import to_json
from models.tables import Moment

# Up to this many rows travel as one JSON value, which spares the driver's work on an array for each column.
_FEW_ROWS = 500
# Past this, that saves less than it costs the server to parse the value.
_FEW_CHARACTERS = 100_000


class Writes:
    """The writes of one `together` block. They run in no set order, so none may depend on another."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_sqlite = connection.dialect.name == "sqlite"
        self._held: list[str] = []
        self._parameters: list[object] = []

    def insert(
        self,
        table: Table,
        shared: Mapping[str, object],
        columns: Mapping[str, Sequence[object]],
        suffix: str = "",
    ) -> None:
        """Insert rows that are given column by column, JSON as text. `shared` is the same in all of them."""
        count = len(next(iter(columns.values())))
        if not count:
            return
        columns = {
            name: list(map(_spell, each)) if isinstance(table.c[name].type, Moment) else each
            for name, each in columns.items()
        }
        connection, constants = self._connection, tuple(shared.values())
        if not self._is_sqlite and count <= _FEW_ROWS:
            document = to_json(list(zip(*columns.values(), strict=True)))
            if len(document) <= _FEW_CHARACTERS:
                sql = _insert_from_json(connection.dialect, table, tuple(shared), tuple(columns))
                self._hold(f"{sql} {suffix}", *constants, document)
                return
        filled = {name: each for name, each in columns.items() if any(value is not None for value in each)}
        head = f"INSERT INTO {table.name} ({', '.join([*shared, *filled])})"
        if self._is_sqlite:
            marks = ", ".join("?" * (len(shared) + len(filled)))
            rows = [constants + row for row in zip(*filled.values(), strict=True)]
            connection.exec_driver_sql(f"{head} VALUES ({marks}) {suffix}", rows)
        else:
            arrays = ", ".join(f"%b::{_type(connection.dialect, table, name)}[]" for name in filled)
            sql = f"{head} SELECT {'%s, ' * len(shared)}* FROM unnest({arrays}) {suffix}"
            connection.exec_driver_sql(sql, (*constants, *map(list, filled.values())))

    def close(
        self, table: Table, revision: int, shared: Mapping[str, object], key: str, values: list[str]
    ) -> None:
        """End, at this revision, the present state rows that match `shared` and have one of these keys."""
        if not values:
            return
        mark = "?" if self._is_sqlite else "%s"
        conditions = "".join(f" AND {name} = {mark}" for name in shared)
        sql = f"UPDATE {table.name} SET until_revision = {mark} WHERE until_revision IS NULL{conditions}"
        constants = (revision, *shared.values())
        if self._is_sqlite:
            self._connection.exec_driver_sql(f"{sql} AND {key} = ?", [(*constants, each) for each in values])
        elif len(values) == 1:
            # Given an array, PostgreSQL would plan the statement anew each time.
            self._hold(f"{sql} AND {key} = %s", *constants, values[0])
        else:
            self._hold(f"{sql} AND {key} = ANY(%b)", *constants, values)

    def send(self) -> None:
        if self._held:
            *others, last = self._held
            parts = ", ".join(f"write_{number} AS ({sql})" for number, sql in enumerate(others))
            sql = f"WITH {parts} {last}" if others else last
            self._connection.exec_driver_sql(sql, tuple(self._parameters))

    def _hold(self, sql: str, *parameters: object) -> None:
        self._held.append(sql)
        self._parameters += parameters


@contextmanager
def together(connection: Connection) -> Iterator[Writes]:
    """All of the block's writes have run when it ends."""
    writes = Writes(connection)
    yield writes
    writes.send()


def _spell(time: Any) -> str | None:
    """As SQLAlchemy spells a time for SQLite. PostgreSQL's sessions are in UTC."""
    return None if time is None else f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"


@cache
def _insert_from_json(dialect: Dialect, table: Table, shared: tuple[str, ...], names: tuple[str, ...]) -> str:
    cells = ", ".join(f"(r->>{index})::{_type(dialect, table, name)}" for index, name in enumerate(names))
    return (
        f"INSERT INTO {table.name} ({', '.join(shared + names)}) "
        f"SELECT {'%s, ' * len(shared)}{cells} FROM jsonb_array_elements(%s::jsonb) r"
    )


def _type(dialect: Dialect, table: Table, column: str) -> str:
    return table.c[column].type.compile(dialect).partition(" COLLATE")[0]
