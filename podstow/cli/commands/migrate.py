from podstow.cli.output.streams import write


def migrate() -> None:
    """Create or update the tables in PODSTOW_DATABASE_URL."""
    from ledger.db import schema
    from ledger.db.database import Database
    from worker.settings import load_settings

    database = Database(load_settings().database_url)
    try:
        schema.migrate(database)
    finally:
        database.dispose()
    write("The database is up to date.\n")
