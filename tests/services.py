"""The real `podstow serve` and `podstow worker`, as processes on loopback."""

import os
import re
import signal
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

from tests.processes import run, start
from tests.servers import RedisServer, eventually

MODES = ["embedded", "redis"]
STATE_LISTS = ["placements", "packings", "allocations", "pending", "nodes"]
LISTS = [*STATE_LISTS, "events", "requests"]
COMMAND = [sys.executable, "-m", "podstow"]


class Service:
    """Use it in a `with`. Without URLs it is the embedded service, on SQLite in its folder."""

    command = tuple(COMMAND)

    def __init__(self, folder, database_url=None, redis_url=None, workers=1):
        self.folder = folder
        self.database_url = database_url or f"sqlite:///{folder / 'podstow.db'}"
        self.environment = os.environ | {
            "PODSTOW_DATABASE_URL": self.database_url,
            "PODSTOW_REDIS_URL": redis_url or "",
        }
        self.redis_url = redis_url
        self.workers = workers if redis_url else 0
        self.processes = []  # the API, then the workers
        self.port = 0
        self.http = httpx.Client(timeout=300, trust_env=False)

    def __enter__(self):
        try:
            if self.redis_url:
                migration = run([*COMMAND, "migrate"], cwd=self.folder, env=self.environment)
                assert migration.returncode == 0, migration.stderr
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        """What the processes have written since they last started."""
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def start(self):
        self._spawn("api", "serve", "--port", str(self.port))
        for number in range(self.workers):
            self._spawn(f"worker-{number}", "worker", "--concurrency", "1")

        def greeting():
            assert all(process.poll() is None for process in self.processes), self.log()
            return re.search(r"serving http://127\.0\.0\.1:(\d+) ", self.log())

        self.port = int(eventually(greeting, 60)[1])
        self.http.base_url = self.url

    def _spawn(self, name, *arguments):
        log, command = self.folder / f"{name}.log", [*self.command, *arguments]
        log.write_text("")
        self.processes.append(start(command, log, cwd=self.folder, env=self.environment, own_session=True))

    def stop(self, stop_signal=signal.SIGTERM):
        """The exit status of each process."""
        processes, self.processes = self.processes, []
        try:
            for process in processes:
                process.send_signal(stop_signal)
            return [process.wait(30) for process in processes]
        finally:
            for process in processes:  # each leads a group, which holds any child that it left behind
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def restart(self):
        """Stop every process, and start them again on the same database and port."""
        self.stop()
        self.start()

    def items(self, path, **query):
        """A whole list, read page by page."""
        query, found = {"limit": 1000} | query, []
        while True:
            page = self.http.get(path, params=query)
            assert page.status_code == 200, page.text + self.log()
            page = page.json()
            found += page["items"]
            if page["next"] is None:
                return found
            query["after"] = page["next"]


class ClusterClient:
    """The routes of one cluster."""

    def __init__(self, service, name):
        self.service, self.name = service, name
        self.path = f"/v1/clusters/{name}"

    def post_body(self, body, content_type=None, **query):
        headers = {"Content-Type": content_type} if content_type else {}
        return self.service.http.post(f"{self.path}/requests", content=body, headers=headers, params=query)

    def post(self, apply, delete=(), key=None, **query):
        headers = {"Idempotency-Key": key.encode()} if key else {}
        body = {"apply": apply, "delete": delete}
        return self.service.http.post(f"{self.path}/requests", json=body, headers=headers, params=query)

    def send(self, *apply, delete=()):
        """The result of a request that must succeed."""
        answer = self.post(apply, delete, wait=60)
        assert answer.status_code == 200, answer.text + self.service.log()
        assert answer.json()["status"] == "done", answer.text + self.service.log()
        return answer.json()["result"]

    def get(self, name, /, **query):
        return self.service.http.get(f"{self.path}/{name}", params=query)

    def items(self, name, **query):
        return self.service.items(f"{self.path}/{name}", **query)

    def column(self, name, field, **query):
        return [item[field] for item in self.items(name, **query)]

    def state(self, **query):
        return {name: self.items(name, **query) for name in STATE_LISTS}

    def everything(self):
        return {name: self.items(name) for name in LISTS}


@contextmanager
def running_service(mode, request, workers=1):
    """A service with an empty database, in one of the MODES. `request` is pytest's fixture."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp(mode)
    with ExitStack() as stack:
        database_url = redis_url = None
        if mode == "redis":
            postgres = request.getfixturevalue("postgres_server")
            database_url = postgres.new_ledger()
            stack.callback(postgres.drop_database, database_url)
            redis_url = stack.enter_context(RedisServer()).url
        yield stack.enter_context(Service(folder, database_url, redis_url, workers))


@pytest.fixture(scope="session", params=MODES)
def service(request):
    """One service of each mode, shared by all tests: use a cluster name of your own, and do not stop it."""
    with running_service(request.param, request, workers=2) as running:
        yield running
