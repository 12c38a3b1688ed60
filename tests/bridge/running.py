"""The real `podstow kube`, as a process."""

import os
import signal
import uuid

from tests import processes
from tests.servers import eventually
from tests.services import COMMAND, ClusterClient


class Bridge:
    """`flags`, `kubeconfig` and `environment` may be changed between one start and the next."""

    def __init__(self, service, kubeconfig, folder, flags=(), cluster=None):
        self.ledger = ClusterClient(service, cluster or f"kube-{uuid.uuid4().hex[:12]}")
        self.kubeconfig, self.flags = kubeconfig, list(flags)
        self.log_path = folder / f"bridge-{uuid.uuid4().hex[:8]}.log"
        self.log_path.touch()
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment = inherited | {"PODSTOW_URL": service.url, "HOME": str(folder)}
        self.process = None

    def start(self):
        assert not self.is_running()
        command = [
            *COMMAND,
            "kube",
            "--kubeconfig",
            self.kubeconfig,
            "--cluster",
            self.ledger.name,
            *self.flags,
        ]
        self.process = processes.start(command, self.log_path, cwd=self.log_path.parent, env=self.environment)
        return self

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def send_signal(self, number):
        self.process.send_signal(number)

    def stop(self, stop_signal=signal.SIGTERM):
        """Its exit status."""
        self.send_signal(stop_signal)
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.stop(signal.SIGKILL)

    def log(self):
        """What it has written, over all its starts."""
        return self.log_path.read_text()

    def eventually(self, check, seconds=60, pause=0.02):
        """The first true value of `check()`. Fails at once if the bridge ends."""

        def checked():
            assert self.is_running(), f"the bridge ended with status {self.process.returncode}"
            return check()

        return eventually(checked, seconds, pause)
