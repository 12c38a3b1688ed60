"""Real Redis and PostgreSQL servers for the tests, on loopback and in temporary folders."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from functools import cached_property
from pathlib import Path

import psycopg
import redis

from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.shared import missing


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=30, pause=0.02):
    """The first true value of `check()`. It asks ever less often, to leave the CPU to what it waits for."""
    started = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still false after {seconds} s: {check}"
        time.sleep(max(pause, min(waited / 8, 0.25)))
    return value


def migrated(url):
    database = Database(url)
    try:
        migrate(database)
    finally:
        database.dispose()
    return url


class Server:
    """Use it in a `with`. `stop()` and `start()` make an outage; the port stays the same."""

    stop_signal = signal.SIGKILL
    account = None
    own_session = False  # keeps a signal to our process group, such as Ctrl-C, from the server
    start_seconds = 30

    def __init__(self):
        # Not under pytest's own folder, which another account may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="podstow-test-"))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def leave_root(self):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            self.account = pwd.getpwnam("nobody")
            os.chown(self.folder, self.account.pw_uid, self.account.pw_gid)

    def run(self, *command):
        assert self.spawn(command).wait() == 0, (self.folder / "log").read_text()

    def spawn(self, command):
        account = self.account
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=self.own_session,
                **identity,
            )

    def start(self):
        self.process = self.spawn(self.command())

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self.answers()

        eventually(is_up, self.start_seconds)

    def stop(self, number=None):
        if self.process:
            self.process.send_signal(number or self.stop_signal)
            self.process.wait()
            self.process = None


class RedisServer(Server):
    def __init__(self, *options):
        self.program = shutil.which("redis-server") or missing("redis-server is not installed")
        self.options = options
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.options]

    def call(self, *command):
        with redis.Redis.from_url(self.url, decode_responses=True) as client:
            return client.execute_command(*command)

    def answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


def _postgres_programs():
    # Debian keeps the server's programs off PATH.
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else missing("PostgreSQL is not installed")


class PostgresServer(Server):
    stop_signal = signal.SIGINT  # a fast shutdown

    def __init__(self, *, durable=False):
        self.durable = durable
        self.programs = _postgres_programs()
        super().__init__()
        self.leave_root()
        self.create()

    def create(self, *more):
        options = ["--username=podstow", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run(self.programs / "initdb", *options, *more, "data")

    def url(self, name="postgres"):
        return f"postgresql://podstow@127.0.0.1:{self.port}/{name}"

    def command(self):
        # No Unix socket (-k) and, unless durable, no fsync (-F).
        return [
            self.programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            *([] if self.durable else ["-F"]),
        ]

    def answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def new_ledger(self):
        """The URL of a migrated database. It is a copy of one that this server has really migrated."""
        return self.new_database(f"TEMPLATE {self._template}")

    @cached_property
    def _template(self):
        return migrated(self.new_database()).rpartition("/")[2]

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
