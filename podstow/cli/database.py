"""What the commands that use the database directly share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from podstow.cli.exits import BAD_INPUT, Failure

if TYPE_CHECKING:
    from ledger.db.database import Database

NO_CLUSTER = "The database holds no cluster.\n"


@contextmanager
def opened(url: str, cluster: str | None) -> Iterator[tuple["Database", list[str]]]:
    """The database, and the names of all its clusters or of the one that was asked for."""
    from ledger.db.database import UNAVAILABLE, Database, cause_of
    from ledger.db.schema import require_current
    from ledger.formats import TooNew
    from ledger.integrity.checks import cluster_names

    database = Database(url)
    try:
        require_current(database)
        with database.read() as connection:
            names = cluster_names(connection)
        if cluster is not None and cluster not in names:
            raise Failure(f"--cluster: there is no cluster named {cluster}", BAD_INPUT)
        yield database, names if cluster is None else [cluster]
    except TooNew as error:
        raise Failure(f"{error} Upgrade Podstow.", BAD_INPUT) from None
    except UNAVAILABLE as error:
        raise Failure(f"The database failed: {cause_of(error)}. It is safe to run this again.") from None
    finally:
        database.dispose()


def only_cluster(names: list[str], why: str) -> str:
    if len(names) != 1:
        raise Failure(
            f"--cluster: is required {why}, since the database holds {len(names)} clusters", BAD_INPUT
        )
    return names[0]
