"""A control plane that holds a workload, and can go back to the moment when all its pods were waiting."""

import asyncio
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator

from bench.workloads import Json, Workload
from bridge.kube.client import connect
from bridge.kube.kinds import RESOURCES, name_of
from tests.bridge.control_plane import ETCD, ControlPlane
from tests.shared import program

SCHEDULER_NAME = "podstow"
_LOADERS = 16
_STALL_SECONDS = 180
_QUIET_SECONDS = 3
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class LoadedPlane(ControlPlane):
    def load(self, workload: Workload) -> None:
        pods = [pod | {"spec": pod["spec"] | {"schedulerName": SCHEDULER_NAME}} for pod in workload.pods]
        asyncio.run(self._create(iter(workload.setting + pods)))

    async def _create(self, manifests: Iterator[Json]) -> None:
        async def drain() -> None:
            for manifest in manifests:
                namespace = manifest["metadata"].get("namespace", "")
                await kube.request("POST", RESOURCES[manifest["kind"]].path(namespace=namespace), manifest)

        async with connect(self.kubeconfig) as kube:
            await asyncio.gather(*(drain() for _ in range(_LOADERS)))

    def rewind(self) -> None:
        """Restart with the objects that were stored at the first call.

        Thus neither scheduler meets what the other left in etcd or in the API server's heap.
        """
        live, loaded = self.folder / ETCD, self.folder / "loaded"
        self.stop()
        if loaded.exists():
            shutil.rmtree(live)
        else:
            live.rename(loaded)
        shutil.copytree(loaded, live)
        self.start()

    def scheduler_command(self, port: int = 0) -> list[str]:
        """kube-scheduler with its default plugins, for the same pods as ours. Port 0 serves no metrics."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            # The defaults, 50 and 100, hold it to about 50 bindings a second.
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 10_000, "burst": 10_000},
            "profiles": [{"schedulerName": SCHEDULER_NAME}],
        }
        path = self.folder / "scheduler.json"
        path.write_text(json.dumps(config))
        return [program("kube-scheduler"), f"--config={path}", f"--secure-port={port}"]

    def version(self) -> str:
        with self.http() as http:
            page = http.get("/api/v1/pods", params={"limit": 1}).raise_for_status().json()
        return str(page["metadata"]["resourceVersion"])

    def binds(
        self,
        version: str,
        scheduler: subprocess.Popen[bytes],
        is_done: Callable[[], bool] = lambda: False,
        on_deletion: Callable[[], None] = lambda: None,
    ) -> Iterator[float]:
        """When each bind after that version is seen. It ends if the scheduler dies or stalls, or is done."""
        last = time.monotonic()
        # Metadata alone, an encoding that the API server shares with neither scheduler's own watch.
        query = {"watch": "1", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": str(_QUIET_SECONDS)}
        with self.http() as http:
            http.headers["Accept"] = _METADATA_ONLY
            while scheduler.poll() is None and time.monotonic() < last + _STALL_SECONDS:
                with http.stream("GET", "/api/v1/pods", params=query | {"resourceVersion": version}) as reply:
                    for change in map(json.loads, reply.raise_for_status().iter_lines()):
                        if change["type"] == "ERROR":
                            raise RuntimeError(f"The watch of pods failed: {change['object']}")
                        version = change["object"]["metadata"]["resourceVersion"]
                        if change["type"] == "ADDED":
                            yield (last := time.monotonic())
                        elif change["type"] == "DELETED":
                            on_deletion()
                if time.monotonic() > last + 1 and is_done():
                    return

    def await_events(self, wanted: int) -> tuple[int, float]:
        """How many events there are once that many have come, or no more come, and when the last came."""
        count, last = 0, time.monotonic()
        with self.http() as http:
            while count < wanted and time.monotonic() < last + _QUIET_SECONDS:
                page = http.get("/api/v1/namespaces/default/events", params={"limit": 1}).json()
                if (now := len(page["items"]) + page["metadata"].get("remainingItemCount", 0)) > count:
                    count, last = now, time.monotonic()
                if count < wanted:
                    time.sleep(0.5)
        return count, last

    def result(self) -> Json:
        """Where the API server has the pods, in the shape that check-plan reads."""
        with self.http() as http:
            pods = http.get("/api/v1/pods").raise_for_status().json()["items"]
        nodes = {name_of(pod): pod["spec"].get("nodeName") for pod in pods}
        return {
            "placements": [{"pod": pod, "node": node} for pod, node in nodes.items() if node],
            "unschedulable": [{"name": pod} for pod, node in nodes.items() if not node],
            "packings": [],
            "cost": {"hourly": 0, "lower_bound": None},
        }
