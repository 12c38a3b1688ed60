import os
import signal
import sys
from contextlib import suppress

import pytest

from tests.ledger.helpers import execute
from tests.processes import start
from tests.servers import eventually, migrated
from tests.shared import ROOT
from worker.app import connect
from worker.settings import Settings


@pytest.fixture
def runtime(postgres_url, redis_url):
    with connect(Settings(database_url=migrated(postgres_url), redis_url=redis_url)) as runtime:
        yield runtime


class Saboteur:
    """Runs a real worker that signals itself where it is told to."""

    def __init__(self, runtime, folder, environment):
        self.runtime, self.folder, self.environment = runtime, folder, environment
        self.log = folder / "log"
        self.process = None
        self.hurried = 0

    def start(self, *options):
        command = [sys.executable, "-m", "tests.resilience.sabotaged", "worker", *options]
        self.log.write_text("")
        self.process = start(command, self.log, cwd=self.folder, env=self.environment, own_session=True)

    def order(self, point, name="SIGKILL"):
        (self.folder / f"{point}.order").write_text(name)

    def spare(self, point):
        (self.folder / f"{point}.order").unlink()

    def struck(self):
        """The id of each process that was signalled."""
        path = self.folder / "struck"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def hurry(self, struck):
        """Run out the lease of a process that was struck, to spare the wait."""
        if struck > self.hurried:
            self.hurried = struck
            execute(self.runtime.database, "UPDATE leases SET expires_at = '2020-01-01'")
            for queue in ("decide", "pack"):
                self.runtime.queues.wake(queue, 1)

    def hurry_until(self, check):
        def poll():
            struck = len(self.struck())  # before the check, which may be waiting for the next strike
            return check() or self.hurry(struck)

        return eventually(poll, 120)


@pytest.fixture
def saboteur(runtime, postgres_url, redis_url, tmp_path):
    environment = os.environ | {
        "PODSTOW_DATABASE_URL": postgres_url,
        "PODSTOW_REDIS_URL": redis_url,
        "PYTHONPATH": str(ROOT),
    }
    saboteur = Saboteur(runtime, tmp_path, environment)
    yield saboteur
    if saboteur.process:
        with suppress(ProcessLookupError):
            os.killpg(saboteur.process.pid, signal.SIGKILL)
        saboteur.process.wait()
        print(saboteur.log.read_text())
