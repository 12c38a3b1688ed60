"""PostgreSQL's sessions: their settings, also behind a pooler, and when one is no longer worth keeping."""

import select
import time
from typing import Any

from sqlalchemy import Connection, exc

# Without the keepalives, a primary that vanishes in silence would hold its callers for many minutes.
CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_SETTINGS = (
    # Compiling a plan costs more than any of our statements takes to run.
    "jit = off",
    # A frozen process that has no successor to end its transaction would hold its locks for ever.
    "idle_in_transaction_session_timeout = '30s'",
)
_LOCAL_SETTINGS = "".join(f"; SET LOCAL {each}" for each in _SETTINGS)
_READ_ONLY_KEPT_SECONDS = 1


def prepare(connection: Any, record: Any) -> None:
    # A pooler makes up the process id that it greets us with, since it has no one process to give.
    [(process,)] = connection.execute("SELECT pg_backend_pid()")
    record.info.update(pooled=process != connection.info.backend_pid, opened=time.monotonic())
    # PgBouncer carries the time zone from one server to the next, but no other setting of ours.
    statements = ["SET TIME ZONE 'UTC'"]
    if record.info["pooled"]:
        connection.prepare_threshold = None
    else:
        statements += (f"SET {each}" for each in _SETTINGS)
    connection.execute("; ".join(statements))
    connection.commit()


def transaction_settings(connection: Connection) -> str:
    """What must follow BEGIN."""
    return _LOCAL_SETTINGS if connection.info.get("pooled") else ""


def refuse_if_stale(connection: Any, record: Any, _proxy: object) -> None:
    """An idle connection has something to read only if the server has closed it. This spares a ping."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise exc.DisconnectionError
    # A process that only reads meets no error on a former primary, and would read its old data for ever.
    status = connection.pgconn.parameter_status
    is_read_only = b"on" in (status(b"in_hot_standby"), status(b"default_transaction_read_only"))
    if is_read_only and time.monotonic() > record.info["opened"] + _READ_ONLY_KEPT_SECONDS:
        raise exc.InvalidatePoolError
