"""Real primaries with real replicas, as a managed service runs them, and what it does to fail over."""

import shutil
import signal
from contextlib import ExitStack, suppress

import psycopg
import redis

from tests.servers import PostgresServer, RedisServer, Server, eventually
from tests.shared import missing

_PATIENCE_SECONDS = 120
_OTHER_SESSIONS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


class _Group:
    """Use it in a `with`."""

    own_session = False

    def __enter__(self):
        with ExitStack() as self._exits:
            self.open()
            self._exits = self._exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _started(self, server):
        server.own_session = self.own_session
        return self._exits.enter_context(server)


class _Member(PostgresServer):
    def __init__(self, primary=None):
        self._source = primary
        super().__init__()

    def create(self):
        if self._source:
            self.copy(self._source)
        else:
            super().create("--wal-segsize=1")  # each copy holds a whole segment or two

    def copy(self, primary):
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = "--pgdata=data --write-recovery-conf --checkpoint=fast --no-sync --no-manifest"
        self.run(self.programs / "pg_basebackup", "--dbname", primary.url(), *options.split())

    def command(self):
        return [*super().command(), "--wal_retrieve_retry_interval=100ms", "--wal_keep_size=64MB"]

    def configure(self, name, value):
        self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        eventually(lambda: self.execute(f"SHOW {name}") == [(value,)], _PATIENCE_SECONDS)


class PostgresPair(_Group):
    """A primary whose commits wait for its one standby."""

    def open(self):
        self.primary = self._started(_Member())
        self.standby = self._started(_Member(self.primary))
        self._hosts = ",".join(f"127.0.0.1:{each.port}" for each in (self.standby, self.primary))
        self._synchronise()

    def url(self, name="postgres"):
        return f"postgresql://podstow@{self._hosts}/{name}"

    def await_standby(self):
        [(written,)] = self.primary.execute("SELECT pg_current_wal_flush_lsn()")
        has_it = f"SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= '{written}'"
        eventually(lambda: self.primary.execute(has_it), _PATIENCE_SECONDS, 0.05)

    def fail_over(self):
        """The primary dies with no checkpoint and no word to its standby."""
        self.primary.stop(signal.SIGQUIT)
        self._promote()

    def switch_over(self):
        """The primary turns read-only and stays up, with every session that is not in a transaction."""
        self.primary.configure("default_transaction_read_only", "on")
        self.primary.execute(f"SELECT pg_terminate_backend(pid) {_OTHER_SESSIONS} AND state <> 'idle'")
        self.await_standby()
        self._promote()

    def rebuild_standby(self):
        """Until this is done, the new primary's commits wait for no one."""
        self.standby.stop(signal.SIGQUIT)
        self.standby.copy(self.primary)
        self.standby.start()
        self._synchronise()

    def _promote(self):
        assert self.standby.execute(f"SELECT pg_promote(true, {_PATIENCE_SECONDS})") == [(True,)]
        self.primary, self.standby = self.standby, self.primary

    def _synchronise(self):
        # After the copy, so that the standby does not wait for a standby of its own once it is promoted.
        self.primary.configure("synchronous_standby_names", "*")
        self.await_standby()


class SentinelServer(RedisServer):
    def __init__(self, primary, *settings):
        super().__init__()
        lines = [
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            "sentinel down-after-milliseconds main 500",
            "sentinel failover-timeout main 2000",
        ]
        (self.folder / "sentinel.conf").write_text("\n".join([*lines, *settings, ""]))

    def command(self):
        return [self.program, "sentinel.conf", "--sentinel", "--bind", "127.0.0.1", "--port", str(self.port)]


class RedisPair(_Group):
    """A primary, a replica that it does not wait for, and a Sentinel that alone decides to fail over."""

    _OPTIONS = ("--repl-diskless-sync-delay", "0")

    def open(self):
        first = self._started(RedisServer(*self._OPTIONS))
        self.servers = [first, self._started(RedisServer(*self._replica_of(first)))]
        # A Sentinel asks for new replicas only every 10 s, and so the first had best be there already.
        eventually(lambda: first.call("INFO")["connected_slaves"], _PATIENCE_SECONDS)
        self.sentinel = self._started(SentinelServer(first))
        self.url = f"sentinel://127.0.0.1:{self.sentinel.port}/0?master_name=main"

    @property
    def primary(self):
        _, port = self.sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
        return next(each for each in self.servers if each.port == int(port))

    def await_replica(self):
        """Until the Sentinel knows of a replica that it could promote."""

        def is_ready():
            with redis.Redis.from_url(self.sentinel.url) as client:
                replicas = client.sentinel_slaves("main")
            return any(each["flags"] == each["role-reported"] == "slave" for each in replicas)

        eventually(is_ready, _PATIENCE_SECONDS, 0.1)

    def await_successor(self, former):
        eventually(lambda: self.primary is not former, _PATIENCE_SECONDS, 0.1)

    def rebuild_replica(self, former):
        former.stop()
        (former.folder / "dump.rdb").unlink(missing_ok=True)
        former.options = self._replica_of(self.primary)
        former.start()

    def _replica_of(self, primary):
        return (*self._OPTIONS, "--replicaof", "127.0.0.1", str(primary.port))


class PgBouncer(Server):
    """In transaction mode. It takes its server connections in turn, so no client keeps one by luck."""

    def __init__(self, postgres):
        found = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        self.program = found or missing("pgbouncer is not installed")
        super().__init__()
        self.leave_root()
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=podstow\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )

    def url(self, name="postgres"):
        return f"postgresql://podstow@127.0.0.1:{self.port}/{name}"

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False
