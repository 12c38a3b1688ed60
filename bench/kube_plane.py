"""A control plane that holds a workload, and can go back to the moment when all its pods were waiting."""

import asyncio
import json
import shutil
import subprocess
import time
from collections.abc import Iterator

from bench.workloads import Json, Workload
from bridge.kube.client import connect
from bridge.kube.kinds import RESOURCES, name_of
from tests.bridge.control_plane import API_SERVER, ControlPlane

SCHEDULER_NAME = "podstow"
_LOADERS = 16
_STALL_SECONDS = 180
_QUIET_SECONDS = 3
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class LoadedPlane(ControlPlane):
    def load(self, workload: Workload) -> None:
        pods = [pod | {"spec": pod["spec"] | {"schedulerName": SCHEDULER_NAME}} for pod in workload.pods]
        asyncio.run(self._create(iter(workload.setting + pods)))
        self._down()
        shutil.copytree(self.folder / "etcd", self.folder / "loaded")

    async def _create(self, manifests: Iterator[Json]) -> None:
        async def drain() -> None:
            for manifest in manifests:
                namespace = manifest["metadata"].get("namespace", "")
                await kube.request("POST", RESOURCES[manifest["kind"]].path(namespace=namespace), manifest)

        async with connect(self.kubeconfig) as kube:
            await asyncio.gather(*(drain() for _ in range(_LOADERS)))

    def rewind(self) -> None:
        """So that neither scheduler meets what the other left in etcd or in the API server's heap."""
        self._down()
        shutil.rmtree(self.folder / "etcd")
        shutil.copytree(self.folder / "loaded", self.folder / "etcd")
        self._up()

    def _down(self) -> None:
        if self._state():
            self._kill(API_SERVER)
            subprocess.run([*self.tool, "down", self.folder], check=True)

    def pid(self, program: str) -> int:
        return int(self._state()[program]["pid"])

    def scheduler_command(self) -> list[str]:
        """kube-scheduler with its default plugins and no client rate limit, for the same pods as ours."""
        path = self.folder / "scheduler.json"
        config = json.loads(path.read_text()) | {"profiles": [{"schedulerName": SCHEDULER_NAME}]}
        path.write_text(json.dumps(config))
        return ["kube-scheduler", f"--config={path}", "--secure-port=0"]

    def version(self) -> str:
        with self.http() as http:
            page = http.get("/api/v1/pods", params={"limit": 1}).raise_for_status().json()
        return str(page["metadata"]["resourceVersion"])

    def binds(self, version: str, scheduler: subprocess.Popen[bytes]) -> Iterator[float]:
        """When each bind after that version is seen. It ends if the scheduler dies or stalls."""
        last = time.monotonic()
        # Metadata alone, an encoding that the API server shares with neither scheduler's own watch.
        query = {"watch": "1", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "10"}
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
