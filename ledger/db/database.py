"""Connections and transactions that behave alike on PostgreSQL and SQLite."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc
from sqlalchemy.engine import ExceptionContext

from ledger.db import sessions
from ledger.db.outages import UNAVAILABLE as UNAVAILABLE
from ledger.db.outages import as_unavailable, storage_fault
from ledger.db.outages import cause_of as cause_of
from ledger.db.urls import parse_url as parse_url

DEFAULT_LEASE_SECONDS = 8
_BUSY_SECONDS = 60
# With a cluster's id, the application_name of a PostgreSQL session while it writes to that cluster.
WRITER_NAME = "podstow writes cluster "
_WRITER_LOCK_SECONDS = 3
# Longer than the pause between two tries at a heartbeat or a batch.
_FAULT_REMEMBERED_SECONDS = 5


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
        self.connections_lost = 0  # after each, we may be talking to another server
        event.listen(self.engine, "invalidate", self._on_connection_lost)
        self._fault: tuple[str | None, float] = None, 0.0
        event.listen(self.engine, "handle_error", self._on_error)
        self._begin_read = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        self._begin_write = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"
        # SQLite's writers would wait for each other by sleeping; a lock hands over at once.
        self._lock = threading.Lock()
        self._writer: AbstractContextManager[Any] = self._lock if self.is_sqlite else nullcontext()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction in which every statement sees the same moment."""
        with self._connected() as connection:
            connection.exec_driver_sql(self._begin_read + sessions.transaction_settings(connection))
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
        with self._writer, self._connected() as connection:
            connection.exec_driver_sql(begin + sessions.transaction_settings(connection))
            yield connection

    def read_each(self) -> AbstractContextManager[Connection]:
        """No transaction: each statement sees its own moment."""
        return self._connected()

    @contextmanager
    def write_each(self) -> Iterator[Connection]:
        """No transaction: each statement commits by itself."""
        with self._writer, self._connected() as connection:
            yield connection

    def dispose(self) -> None:
        self.engine.dispose()

    @property
    def recent_fault(self) -> str | None:
        """Why a write of this process has just failed, if the disk or a read-only server was the cause."""
        fault, until = self._fault
        return fault if time.monotonic() < until else None

    @property
    def is_writing(self) -> bool:
        """Whether another write of this process to SQLite would have to wait."""
        return self._lock.locked()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            connection = self.engine.connect()
        except exc.InvalidRequestError as error:
            # The pool gives up in this way, unseen by `handle_error`, on two stale connections in a row.
            raise exc.OperationalError(None, None, error) from error
        with connection, connection.begin():
            yield connection

    def _on_connection_lost(self, *_: object) -> None:
        self.connections_lost += 1

    def _on_error(self, context: ExceptionContext) -> Exception | None:
        if fault := storage_fault(context.original_exception):
            self._fault = fault, time.monotonic() + _FAULT_REMEMBERED_SECONDS
        return as_unavailable(context)


def _engine(url: URL) -> Engine:
    is_sqlite = url.drivername == "sqlite"
    defaults = {"timeout": _BUSY_SECONDS} if is_sqlite else sessions.CONNECTION_DEFAULTS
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
    event.listen(engine, "connect", _prepare_sqlite if is_sqlite else sessions.prepare)
    if not is_sqlite:
        event.listen(engine, "checkout", sessions.refuse_if_stale)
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
