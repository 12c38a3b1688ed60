"""Connections and transactions that behave alike on PostgreSQL and SQLite."""

import select
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.engine import ExceptionContext

# The database is down, full or too busy: nothing is wrong with the request, so try again later.
UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)

_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "postgresql+psycopg2": "postgresql+psycopg",
}
DEFAULT_LEASE_SECONDS = 8
_BUSY_SECONDS = 60
# With a cluster's id, the application_name of a PostgreSQL session while it writes to that cluster.
WRITER_NAME = "podstow writes cluster "
_WRITER_LOCK_SECONDS = 3
# PostgreSQL's codes for a transaction that idled too long, a write to a standby, and a missing grant.
_UNAVAILABLE_STATES = ("25P03", "25006", "42501")


def parse_url(text: str) -> URL:
    """Raises ValueError, whose message never repeats the URL, since that may hold a password."""
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise ValueError("expected a URL such as postgresql://user@host/name or sqlite:///file.db") from None
    driver = _DRIVERS.get(url.drivername.lower())
    if driver is None:
        raise ValueError("must begin with postgresql:// or sqlite://")
    if driver == "sqlite" and (url.database in (None, "", ":memory:") or url.host or url.username):
        raise ValueError("must name a file, as in sqlite:///podstow.db")
    if "@" in (url.host or ""):
        raise ValueError('an "@" in the password must be written as %40')
    return url.set(drivername=driver)


def cause_of(error: Exception) -> str:
    """One line for a log: the driver's own words, without the statement."""
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def each_to_json(values: Sequence[object]) -> list[str]:
    # Encoded JSON holds no line break, so one call does for all.
    return msgspec.json.Encoder().encode_lines(values).decode().split("\n")[:-1]


class Database:
    """The drivers run in autocommit and we say BEGIN ourselves, so a lone statement is one round trip."""

    def __init__(self, url: str, lease_seconds: int = DEFAULT_LEASE_SECONDS) -> None:
        self.url = parse_url(url)
        # For the leases and heartbeats of this process.
        self.lease_seconds, self.renew_seconds = lease_seconds, lease_seconds / 4
        self.is_sqlite = self.url.drivername == "sqlite"
        self.engine = _engine(self.url)
        self._begin_read = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        self._begin_write = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"
        # SQLite's writers would wait for each other by sleeping; a lock hands over at once.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self.is_sqlite else nullcontext()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction in which every statement sees the same moment."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql(self._begin_read)
            yield connection

    @contextmanager
    def write(self, cluster_id: int | None = None) -> Iterator[Connection]:
        """A transaction that commits unless the block raises. Keep it short: SQLite has one writer.

        A worker names its cluster. It then waits only briefly for a lock, and a successor can end it.
        """
        begin = self._begin_write
        if cluster_id is not None and not self.is_sqlite:
            begin += f"; SET LOCAL application_name = '{WRITER_NAME}{cluster_id:d}'"
            begin += f"; SET LOCAL lock_timeout = '{_WRITER_LOCK_SECONDS}s'"
        with self._writer, self.engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    def read_each(self) -> AbstractContextManager[Connection]:
        """No transaction: each statement sees its own moment."""
        return self.engine.begin()

    @contextmanager
    def write_each(self) -> Iterator[Connection]:
        """No transaction: each statement commits by itself."""
        with self._writer, self.engine.begin() as connection:
            yield connection

    def dispose(self) -> None:
        self.engine.dispose()


def _engine(url: URL) -> Engine:
    is_sqlite = url.drivername == "sqlite"
    defaults = {"timeout": _BUSY_SECONDS} if is_sqlite else {"connect_timeout": 5}
    engine = create_engine(
        url,
        connect_args={key: value for key, value in defaults.items() if key not in url.query},
        isolation_level="AUTOCOMMIT",
        pool_size=8,
        max_overflow=8,
        pool_use_lifo=True,
        hide_parameters=True,  # users' data stays out of errors and logs
        json_serializer=to_json,
        json_deserializer=msgspec.json.decode,
    )
    event.listen(engine, "connect", _prepare_sqlite if is_sqlite else _prepare_postgresql)
    if not is_sqlite:
        event.listen(engine, "checkout", _refuse_if_closed)
        event.listen(engine, "handle_error", _as_unavailable)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Switching a new file to WAL fails at once, whatever the timeout, while another process does the same.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    connection.execute("SET TIME ZONE 'UTC'")
    # Compiling a plan costs more than any of our statements takes to run.
    connection.execute("SET jit = off")
    # A frozen process that has no successor to end its transaction would hold its locks for ever.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()


def _as_unavailable(context: ExceptionContext) -> Exception | None:
    """psycopg files some outages under other classes, for which a request would be blamed."""
    error = context.original_exception
    if isinstance(error, Exception) and getattr(error, "sqlstate", None) in _UNAVAILABLE_STATES:
        return exc.OperationalError(None, None, error, connection_invalidated=context.is_disconnect)
    return None


def _refuse_if_closed(connection: Any, _record: object, _proxy: object) -> None:
    """An idle connection has something to read only if the server has closed it. This spares a ping."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise exc.DisconnectionError
