"""The real kube-scheduler's speed on a workload, with every pod waiting when it starts."""

import re
import ssl
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import httpx

from bench.kube_plane import LoadedPlane
from bench.workloads import Workload
from tests.servers import free_port
from tests.shared import program


@dataclass(frozen=True, slots=True)
class KubeRun:
    bound: int
    wall_seconds: float  # from the first bind to the last
    algorithm_seconds: float  # the time that it reports for choosing nodes, failed attempts included

    @property
    def pods_per_second(self) -> float:
        return self.bound / self.wall_seconds


def on_kube_scheduler(workload: Workload) -> KubeRun:
    """It takes the pods in the order of their names. The run ends when each is bound or unschedulable."""
    program("kube-scheduler")
    wanted, binds = len(workload.pods), list[float]()
    with LoadedPlane() as plane:
        plane.load(workload)
        version, port, certs = plane.version(), free_port(), plane.folder / "certs"
        flags = ["--bind-address=127.0.0.1", f"--cert-dir={certs}"]
        command = [*plane.scheduler_command(port), *flags, "--authorization-always-allow-paths=/metrics"]

        def metric(name: str) -> float:
            tls = ssl.create_default_context(cafile=certs / "kube-scheduler.crt")
            page = httpx.get(f"https://127.0.0.1:{port}/metrics", verify=tls, timeout=60, trust_env=False)
            lines = re.findall(rf"^scheduler_{name} (\S+)$", page.raise_for_status().text, re.MULTILINE)
            return sum(map(float, lines))

        def is_settled() -> bool:
            with suppress(OSError, httpx.TransportError):  # it may not be serving yet
                return len(binds) + metric('pending_pods{queue="unschedulable"}') >= wanted
            return False

        with (
            (plane.folder / "kube-scheduler.log").open("w") as log,
            subprocess.Popen(command, env={}, stdout=log, stderr=log) as scheduler,
        ):
            try:
                for seen in islice(plane.binds(version, scheduler, is_settled), wanted):
                    binds.append(seen)
                if len(binds) < 2 or not is_settled():
                    raise RuntimeError(f"kube-scheduler bound {len(binds)} of {wanted} pods:\n{plane.log()}")
                algorithm_seconds = metric("scheduling_algorithm_duration_seconds_sum")
            finally:
                scheduler.kill()
    return KubeRun(len(binds), binds[-1] - binds[0], algorithm_seconds)
