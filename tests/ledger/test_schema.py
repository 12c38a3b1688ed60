import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from ledger.db.database import Database
from ledger.db.schema import VERSION_TABLE, is_current, migrate, require_current
from models.errors import InputError
from models.records import Node
from models.tables import metadata
from tests.ledger.helpers import commit, execute, query, queue
from tests.servers import free_port
from tests.shared import ROOT

INDEXES = {
    "sqlite": "SELECT tbl_name, name, sql FROM sqlite_master WHERE type = 'index'",
    "postgresql": "SELECT tablename, indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'",
}


def shape(connection):
    inspector = inspect(connection)
    indexes = connection.exec_driver_sql(INDEXES[connection.dialect.name]).all()
    return {
        table: (
            [(each["name"], repr(each["type"]), each["nullable"]) for each in inspector.get_columns(table)],
            inspector.get_pk_constraint(table)["constrained_columns"],
            {name: definition for of, name, definition in indexes if of == table},
        )
        for table in metadata.tables
    }


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_make_the_tables_of_the_models(database):
    # Alembic does not compare primary keys, nor indexes' conditions and expressions, so `shape` does.
    options = {"version_table": VERSION_TABLE, "include_object": lambda _, __, kind, *___: kind != "index"}
    with database.write() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        migrated = shape(connection)
        for view in inspect(connection).get_view_names():
            connection.exec_driver_sql(f"DROP VIEW {view}")
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert shape(connection) == migrated


def test_processes_may_migrate_at_the_same_moment(database_url):
    script = """
import sys
from ledger.db import database, schema
print(flush=True)
sys.stdin.read()
schema.migrate(database.Database(sys.argv[1]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    processes = [subprocess.Popen([sys.executable, "-c", script, database_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert is_current(Database(database_url))


def test_an_unmigrated_database_is_refused_with_the_remedy(database_url):
    database = Database(database_url)
    assert not is_current(database)
    with pytest.raises(InputError, match=r"PODSTOW_DATABASE_URL.*podstow migrate"):
        require_current(database)


@pytest.mark.parametrize("check", [migrate, require_current])
def test_a_later_release_s_database_is_refused(database, check):
    execute(database, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(InputError, match="later release"):
        check(database)


def test_a_migration_that_fails_leaves_nothing_behind(database_url):
    database = Database(database_url)
    execute(database, "CREATE TABLE pools (mine integer)")
    with pytest.raises(InputError, match="already exists"):
        migrate(database)
    with database.read() as connection:
        assert inspect(connection).get_table_names() == ["pools"]


@pytest.mark.parametrize("url", ["postgres://u:hunter2@{}/db", "postgresql://u@{}/db?password=hunter2"])
def test_an_unreachable_database_is_named_without_its_password(url):
    with pytest.raises(InputError, match=r"PODSTOW_DATABASE_URL.*127\.0\.0\.1") as raised:
        migrate(Database(url.format(f"127.0.0.1:{free_port()}")))
    assert "hunter2" not in str(raised.value)


def test_names_sort_bytewise_in_a_database_with_another_locale(postgres_server):
    url = postgres_server.new_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
    database = Database(url)
    migrate(database)
    names = ["b", "a-b", "ab", "B", "a.c"]
    commit(database, queue(database, "r").cluster_id, 1, [(None, Node(name)) for name in names])
    assert [name for (name,) in query(database, "SELECT name FROM nodes ORDER BY name")] == sorted(names)
    postgres_server.drop_database(url)
