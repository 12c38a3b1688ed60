"""Telling the database's own faults from its refusal of what we wrote. Only the second may fail a request."""

import sqlite3

from sqlalchemy import exc
from sqlalchemy.engine import ExceptionContext

# The database is down, full or too busy: nothing is wrong with the request, so try again later.
UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)

# PostgreSQL's classes of cardinality, data and constraint errors. The same values would meet them again.
# Not class 54, of exceeded limits: a server that is close to wraparound gives 54000 for every write.
_REFUSED_VALUES = ("21", "22", "23")
# With no SQLSTATE: a damaged SQLite file, an error of libpq's own, or a COMMIT that got two answers,
# as when PgBouncer adds its error to that of a server which is stopping.
_DRIVER_FAULTS = (exc.DatabaseError, exc.InternalError)
_READ_ONLY = "25006"
# libpq's own words for a host that it passes over as it seeks the primary among several.
_NO_PRIMARY = "session is read-only"
_DISK_STATES = ("53100", "58030")
# A quota or a limit on the size of files has no code of its own.
_DISK_WORDS = ("could not extend file", "could not write")


def cause_of(error: BaseException) -> str:
    """One line for a log: the driver's own words, without the statement."""
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def as_unavailable(context: ExceptionContext) -> Exception | None:
    """The drivers file many outages under other classes, for which a request would be blamed."""
    error = context.original_exception
    state = getattr(error, "sqlstate", None)
    if state == _READ_ONLY:
        # The whole pool goes, since its connections would stay with a server that is no longer the primary.
        context.is_disconnect = True
    is_driver_fault = not state and type(context.sqlalchemy_exception) in _DRIVER_FAULTS
    if is_driver_fault or (state and not state.startswith(_REFUSED_VALUES)):
        return exc.OperationalError(None, None, error, connection_invalidated=context.is_disconnect)
    return None


def storage_fault(error: BaseException) -> str | None:
    """Why the database takes no writes, in words that name no host or file and so suit any caller."""
    error = getattr(error, "orig", None) or error
    state, code = getattr(error, "sqlstate", None), getattr(error, "sqlite_errorcode", 0) & 0xFF
    if (
        code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        or state in _DISK_STATES
        or (state and str(error).startswith(_DISK_WORDS))
    ):
        return "The database's disk is full, or cannot be written."
    if state == _READ_ONLY or code == sqlite3.SQLITE_READONLY or (not state and _NO_PRIMARY in str(error)):
        return "The database is read-only."
    return None
