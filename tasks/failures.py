"""Telling a fault in the work from one in its surroundings. Only the first may fail a request."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ledger.commits import Stale
from ledger.db.database import UNAVAILABLE
from ledger.formats import TooNew
from models.errors import printable

_MAX_CAUSE_LENGTH = 500
# One lost worker is bad luck, and its work is tried again whole. After this many it is taken apart.
DEATHS_TO_SUSPECT = 2
# Work is given up after this many more, each with nothing else in hand.
DEATHS_TO_BLAME = 4


class EngineFailed(Exception):
    """The engine raised, died or made a plan that the database refused. Trying again would do the same."""


def killed_workers(deaths: int) -> EngineFailed:
    return EngineFailed(
        f"its worker died {deaths} times in a row while working on nothing else,"
        " as from a crash or a lack of memory"
    )


@contextmanager
def blamed_on_engine() -> Iterator[None]:
    try:
        yield
    except (Stale, TooNew, *UNAVAILABLE):
        raise
    except BaseException as error:
        # On the main thread an exit may come from a signal, which is no fault of the work.
        if not isinstance(error, Exception) and threading.current_thread() is threading.main_thread():
            raise
        first_line = str(error).partition("\n")[0][:_MAX_CAUSE_LENGTH]
        raise EngineFailed(printable(f"{type(error).__name__}: {first_line}")) from error
