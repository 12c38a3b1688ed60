"""One deployment whose processes can be killed and started again. It signals only processes of its own."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from sqlalchemy import text

from bench.faults.traps import FOLDER_VARIABLE, Trap
from ledger.db.database import DEFAULT_LEASE_SECONDS, Database
from ledger.db.schema import migrate
from tests.processes import Process, run, start
from tests.replicas import PostgresPair, RedisPair
from tests.servers import PostgresServer, RedisServer

T = TypeVar("T")
Layout = Literal["single", "replicated", "embedded"]
PATIENCE_SECONDS = 120
_CHECK_SECONDS = 3600
_ROOT = Path(__file__).parents[2]


class Stuck(Exception):
    """Something that should have happened by itself did not."""


def until(what: str, check: Callable[[], T | None], pause: float = 0.1) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := check()):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause)
    return value


def _started(server: Any, exits: ExitStack) -> Any:
    # After Ctrl-C it is still needed, to drain and verify.
    server.own_session = True
    return exits.enter_context(server)


class Rig:
    """Embedded on SQLite, or else an API and two workers with a Redis and a PostgreSQL, or a pair of each."""

    def __init__(
        self, folder: Path, layout: Layout, build: Path | None, lease_seconds: int = DEFAULT_LEASE_SECONDS
    ) -> None:
        """Packages in the folder `build` are run in place of the checkout's."""
        self.folder, self.layout, self.embedded = folder, layout, layout == "embedded"
        self.workers = () if self.embedded else ("worker-a", "worker-b")
        self.url: str | None = None  # None while the API is down, when its port may be someone else's
        self._processes: dict[str, Process] = {}
        self._log_starts: dict[str, int] = {}
        self._traps = folder / "traps"
        self._environment = os.environ | {
            FOLDER_VARIABLE: str(self._traps),
            "PODSTOW_LEASE_SECONDS": str(lease_seconds),
            "PYTHONPATH": os.pathsep.join(str(path) for path in (build, _ROOT) if path),
        }

    def open(self, exits: ExitStack) -> None:
        self._traps.mkdir(parents=True)
        database_url, redis_url = f"sqlite:///{self.folder / 'podstow.db'}", ""
        if not self.embedded:
            is_single = self.layout == "single"
            self.postgres = _started(PostgresServer() if is_single else PostgresPair(), exits)
            self.redis = _started(RedisServer() if is_single else RedisPair(), exits)
            database_url, redis_url = self.postgres.url(), self.redis.url
        self._environment |= {"PODSTOW_DATABASE_URL": database_url, "PODSTOW_REDIS_URL": redis_url}
        self._database = Database(database_url)
        exits.callback(self._database.dispose)
        if not self.embedded:
            migrate(self._database)
        names = ["api", *self.workers]
        for name in names:
            self.start(name)
            exits.callback(self.kill, name)
        for name in names:
            self.await_ready(name)

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "podstow", *arguments]
        return run(command, cwd=self.folder, env=self._environment, seconds=_CHECK_SECONDS, own_session=True)

    def start(self, name: str) -> None:
        arguments = ["serve", "--port", "0"] if name == "api" else ["worker", "--concurrency", "2"]
        command, log = [sys.executable, "-m", "bench.faults.traps", *arguments], self.folder / f"{name}.log"
        self._log_starts[name] = log.stat().st_size if log.exists() else 0
        self._processes[name] = start(command, log, cwd=self.folder, env=self._environment, own_session=True)

    def await_ready(self, name: str) -> None:
        def log() -> str:
            written = (self.folder / f"{name}.log").read_bytes()[self._log_starts[name] :].decode()
            if self._processes[name].poll() is not None:
                raise Stuck(f"{name} ended as it started: {written[-2000:]}")
            return written

        if name == "api":
            self.url = until("the API", lambda: re.search(r"serving (http://127\.0\.0\.1:\d+) ", log()))[1]
        else:
            until(name, lambda: log().count("Ready for the") >= 2)

    @property
    def redis_primary(self) -> Any:
        return self.redis.primary if self.layout == "replicated" else self.redis

    def pid(self, name: str) -> int:
        return self._processes[name].pid

    def owner(self, pid: int) -> str:
        """The name of the command that this process is part of."""
        session = os.getsid(pid)
        [name] = [name for name, process in self._processes.items() if process.pid == session]
        return name

    def signal_all(self, name: str, number: int) -> None:
        """A command and every process under it."""
        os.killpg(self.pid(name), number)

    def kill(self, name: str) -> None:
        if name == "api":
            self.url = None
        with suppress(ProcessLookupError):
            self.signal_all(name, signal.SIGKILL)
        self._processes[name].wait()
        # Its orphans are ours if the command has asked for them, to count their CPU time.
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self.pid(name), 0)

    def ended(self) -> list[str]:
        return [name for name, process in self._processes.items() if process.poll() is not None]

    def trap(self, cluster: str, name: str) -> Trap:
        [(cluster_id,)] = self.query("SELECT id FROM clusters WHERE name = :name", name=cluster)
        return Trap(self._traps, cluster_id, name)

    def query(self, sql: str, **parameters: object) -> list[Any]:
        with self._database.read_each() as connection:
            return list(connection.execute(text(sql), parameters))
