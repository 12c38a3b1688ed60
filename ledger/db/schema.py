"""Bringing a database to the shape that this release needs, and checking that it has it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, func, select

from ledger.db.database import Database, cause_of
from models.errors import InputError, Problem

VERSION_TABLE = "podstow_version"
_MIGRATION_LOCK = int.from_bytes(b"podstow")
# Alembic keeps the running migration in module globals.
_migrating = threading.Lock()


def migrate(database: Database) -> None:
    """All or nothing, and safe to run from many processes at once. Raises InputError."""
    config = _alembic_config()
    with _migrating, _explained(database), database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if not _is_at_head(connection):
            config.attributes.update(connection=connection, version_table=VERSION_TABLE)
            command.upgrade(config, "head")


def is_current(database: Database) -> bool:
    with database.read() as connection:
        return _version(connection) == _scripts().get_current_head()


def require_current(database: Database) -> None:
    """Raises InputError unless the database can be reached and is migrated."""
    with _explained(database), database.read() as connection:
        if not _is_at_head(connection):
            raise _refusal("the database is not migrated: run `podstow migrate`")


def _is_at_head(connection: Connection) -> bool:
    version, scripts = _version(connection), _scripts()
    if version and version not in {script.revision for script in scripts.walk_revisions()}:
        raise _refusal(f"the database has schema {version}, from a later release: upgrade Podstow")
    return version == scripts.get_current_head()


def _version(connection: Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def _scripts() -> ScriptDirectory:
    return ScriptDirectory(str(files("migrations")))


def _alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config


def _refusal(message: str) -> InputError:
    return InputError([Problem(field="PODSTOW_DATABASE_URL", message=message)])


@contextmanager
def _explained(database: Database) -> Iterator[None]:
    try:
        yield
    except exc.DBAPIError as error:
        # The query string may hold a password too.
        shown = database.url.set(drivername=database.url.get_backend_name(), query={})
        raise _refusal(
            f"cannot use {shown.render_as_string(hide_password=True)}: {cause_of(error)}"
        ) from None
