"""Who works on which cluster. A lease only saves work: the revision check is what makes a commit safe."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from weakref import WeakKeyDictionary

from ledger.db.database import UNAVAILABLE, WRITER_NAME, Database, cause_of
from ledger.db.statements import Statement
from ledger.formats import FORMAT_VERSION

Queue = Literal["decide", "pack"]
_RENEWAL_CHECK_SECONDS = 0.25

log = logging.getLogger("podstow.leases")

_HAS_PROPOSAL = "EXISTS (SELECT 1 FROM proposals p WHERE p.cluster_id = c.id)"
_HAS_QUEUED = "EXISTS (SELECT 1 FROM requests r WHERE r.cluster_id = c.id AND r.status = 'queued')"
_IS_KNOWN = f"c.format <= {FORMAT_VERSION}"
# When the cluster `c` has work that this release can do for each queue.
_DUE: dict[Queue, str] = {
    "decide": f"{_IS_KNOWN} AND ({_HAS_QUEUED} OR {_HAS_PROPOSAL} OR c.wake_at <= {{now}})",
    "pack": f"{_IS_KNOWN} AND c.pack_at <= {{now}} AND NOT {_HAS_PROPOSAL}",
}
_TAKE = {
    queue: Statement(f"""
        INSERT INTO leases (cluster_id, queue, holder, expires_at)
        SELECT c.id, '{queue}', :holder, {{lease_end}} FROM clusters c WHERE c.id = :cluster AND {due}
        ON CONFLICT (cluster_id, queue) DO UPDATE
        SET holder = excluded.holder, expires_at = excluded.expires_at,
            takeovers = CASE WHEN leases.holder IS NULL THEN 0 ELSE leases.takeovers + 1 END
        WHERE leases.holder IS NULL OR leases.expires_at <= {{now}}
        RETURNING takeovers
    """)
    for queue, due in _DUE.items()
}
_UNATTENDED = {
    queue: Statement(f"""
        SELECT c.id FROM clusters c WHERE {due} AND NOT EXISTS (
            SELECT 1 FROM leases l
            WHERE l.cluster_id = c.id AND l.queue = '{queue}' AND l.holder IS NOT NULL
              AND l.expires_at > {{now}}
        )
    """)
    for queue, due in _DUE.items()
}
_OURS = "cluster_id = :cluster AND queue = :queue AND holder = :holder"
_RENEW = Statement(f"UPDATE leases SET expires_at = {{lease_end}} WHERE {_OURS}")
_RELEASE = Statement(f"UPDATE leases SET holder = NULL WHERE {_OURS}")
_END_ATTEMPT = Statement(f"DELETE FROM trials WHERE {_OURS}")
# No timeout of PostgreSQL's ends a session whose client froze in the middle of a statement.
_EVICT = Statement(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND application_name = :writer
      AND EXISTS (SELECT 1 FROM leases WHERE {_OURS})
""")
_HELD = Statement("""
    SELECT 1 FROM leases
    WHERE cluster_id = :cluster AND queue = :queue AND holder IS NOT NULL AND expires_at > {now}
""")


_Key = dict[str, object]
# The leases that this process could not let go of, since the database was unavailable.
_unreleased: WeakKeyDictionary[Database, list[_Key]] = WeakKeyDictionary()


class Lease:
    def __init__(self, database: Database, cluster_id: int, queue: Queue) -> None:
        self._database = database
        self._queue = queue
        self.cluster_id = cluster_id
        self.key: _Key = {"cluster": cluster_id, "queue": queue}
        self.takeovers = 0  # how many holders in a row, just before this one, never let go
        self.in_attempt = False
        self.renew_at = 0.0

    def take(self) -> bool:
        """True if the cluster has work for this queue and nobody else is doing it."""
        release_overdue(self._database)
        # A new name each time, so that a late release cannot free the lease that follows it.
        self.key = self.key | {"holder": secrets.token_hex(8)}
        with self._database.write_each() as connection:
            taken = _TAKE[self._queue].run(connection, **self.key, lease_seconds=self._database.lease_seconds)
            takeovers = taken.scalar_one_or_none()
        self.takeovers, self.in_attempt = takeovers or 0, False
        return takeovers is not None

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew a taken lease while the block runs, then let it go. An exit leaves it to run out."""
        self.renew_at = time.monotonic() + self._database.renew_seconds
        _renewer.add(self)
        exiting = False
        try:
            if self.takeovers:
                self._evict_earlier_holders()
            yield
        except UNAVAILABLE:
            # The cause may be the locks of an earlier holder that woke, began its commit and froze again.
            self._evict_earlier_holders()
            raise
        except BaseException as error:
            # It counts as a death, or work that calls sys.exit() would be tried for ever.
            exiting = not isinstance(error, Exception)
            raise
        finally:
            _renewer.remove(self)
            if not exiting and not self._try(*([_END_ATTEMPT] if self.in_attempt else []), _RELEASE):
                _unreleased.setdefault(self._database, []).append(self.key)

    def renew(self) -> None:
        """Does nothing to a lease that was let go or taken over."""
        self.renew_at = time.monotonic() + self._database.renew_seconds
        self._try(_RENEW, lease_seconds=self._database.lease_seconds)

    def _evict_earlier_holders(self) -> None:
        if self._queue == "decide" and not self._database.is_sqlite:
            self._try(_EVICT, writer=f"{WRITER_NAME}{self.cluster_id}")

    def _try(self, *statements: Statement, **parameters: object) -> bool:
        try:
            with self._database.write_each() as connection:
                for statement in statements:
                    statement.run(connection, **self.key, **parameters)
        except UNAVAILABLE as error:
            log.warning("A lease may run out, since the database is unavailable: %s", cause_of(error))
            return False
        return True


def release_overdue(database: Database) -> None:
    """Let go of the leases that an outage left behind, so that it is not taken for their holder's death."""
    keys = _unreleased.pop(database, [])
    try:
        while keys:
            with database.write_each() as connection:
                _END_ATTEMPT.run(connection, **keys[-1])
                _RELEASE.run(connection, **keys[-1])
            keys.pop()
    finally:
        if keys:
            _unreleased.setdefault(database, []).extend(keys)


class _Renewer:
    """One thread for all the leases of a process: most are let go too soon to be worth their own."""

    def __init__(self) -> None:
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, lease: Lease) -> None:
        with self._lock:
            self._leases.add(lease)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._renew_while_needed, name="leases", daemon=True)
                self._thread.start()

    def remove(self, lease: Lease) -> None:
        with self._lock:
            self._leases.remove(lease)

    def _renew_while_needed(self) -> None:
        while True:
            time.sleep(_RENEWAL_CHECK_SECONDS)
            with self._lock:
                held = list(self._leases)
                if not held:
                    self._thread = None
                    return
            for lease in held:
                if time.monotonic() >= lease.renew_at:
                    lease.renew()


_renewer = _Renewer()


def is_held(database: Database, cluster_id: int, queue: Queue) -> bool:
    """If so, its holder will find whatever was committed before this call, when it looks again."""
    with database.read_each() as connection:
        return _HELD.run(connection, cluster=cluster_id, queue=queue).first() is not None


def unattended(database: Database, queue: Queue) -> list[int]:
    """The clusters that have work for this queue and no live lease."""
    with database.read_each() as connection:
        return list(_UNATTENDED[queue].run(connection).scalars())
