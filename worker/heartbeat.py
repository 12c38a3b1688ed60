"""Tells the database, for as long as it is true, that this worker is alive."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ledger.db.database import UNAVAILABLE, Database, cause_of
from ledger.queue.heartbeats import beat, forget_dead, leave
from ledger.queue.leases import Queue

# A database that hangs must not keep a worker from exiting: its heartbeat then just goes stale.
_FAREWELL_SECONDS = 3

log = logging.getLogger("podstow.heartbeat")


@contextmanager
def heartbeat(database: Database, queues: Sequence[Queue]) -> Iterator[None]:
    """Only for a process that forks no more: a child would inherit the connection, perhaps in mid-query."""
    worker = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
    stopping = threading.Event()

    def beat_until_stopped() -> None:
        with suppress(*UNAVAILABLE):
            forget_dead(database)
        failing = False
        while not stopping.is_set():
            try:
                beat(database, worker, queues)
                failing = False
            except UNAVAILABLE as error:
                if not failing:
                    log.warning("The heartbeat waits for the database: %s", cause_of(error))
                failing = True
            stopping.wait(database.renew_seconds)
        with suppress(*UNAVAILABLE):
            leave(database, worker)

    thread = threading.Thread(target=beat_until_stopped, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_FAREWELL_SECONDS)
