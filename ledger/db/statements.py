"""The few places where the SQL of the two databases differs: the clock, and many keys at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, CursorResult, text
from sqlalchemy.types import TypeEngine

from ledger.db.database import to_json

T = TypeVar("T")

_ROWS_PER_STATEMENT = 4000
# A limit that the planner cannot see. Without statistics it expects few rows, and would sort them all.
FIRST_ROWS = "LIMIT (SELECT CAST(:limit AS integer))"

# SQLite compares times as text, so they are padded to the six places that SQLAlchemy writes.
_PHRASES = {
    "postgresql": {
        "now": "statement_timestamp()",
        "lease_end": "statement_timestamp() + make_interval(secs => :lease_seconds)",
        "entries": "json_each_text(CAST(:entries AS json))",
    },
    "sqlite": {
        "now": r"strftime('%Y-%m-%d %H\:%M\:%f000', 'now')",
        "lease_end": r"strftime('%Y-%m-%d %H\:%M\:%f000', 'now', :lease_seconds || ' seconds')",
        "entries": "json_each(:entries)",
    },
}


class Statement:
    """SQL in which {now} and {lease_end} read the database's clock, the one clock that all workers share.

    {lease_end} takes the parameter `lease_seconds`. {entries} is a table of each `key` and `value` in the
    parameter `entries`, a JSON object of strings.
    """

    def __init__(self, sql: str, **column_types: TypeEngine[Any]) -> None:
        clauses = {dialect: text(sql.format(**phrases)) for dialect, phrases in _PHRASES.items()}
        self._clauses = {
            dialect: clause.columns(**column_types) if column_types else clause
            for dialect, clause in clauses.items()
        }

    def run(self, connection: Connection, **parameters: object) -> CursorResult[*tuple[Any, ...]]:
        return connection.execute(self._clauses[connection.dialect.name], parameters)

    def run_many(self, connection: Connection, rows: Sequence[Mapping[str, object]]) -> int:
        """Gives the number of rows changed."""
        return connection.execute(self._clauses[connection.dialect.name], rows).rowcount if rows else 0


def slices(rows: Sequence[T], size: int = _ROWS_PER_STATEMENT) -> Iterator[Sequence[T]]:
    """A statement's worth at a time, since a row on its way is in memory several times over."""
    return (rows[start : start + size] for start in range(0, len(rows), size))


def select_keys(connection: Connection, query: str, key: str, values: list[str]) -> Sequence[Any]:
    """The rows of a query that have one of these keys. The keys are one parameter, however many."""
    if not values:
        return []
    if connection.dialect.name == "sqlite":
        sql = f"{query} WHERE {key} IN (SELECT value FROM json_each(?))"
        return connection.exec_driver_sql(sql, (to_json(values),)).all()
    if len(values) == 1:
        # Given an array, PostgreSQL would plan the statement anew each time.
        return connection.exec_driver_sql(f"{query} WHERE {key} = %s", (values[0],)).all()
    return connection.exec_driver_sql(f"{query} WHERE {key} = ANY(%b)", (values,)).all()
