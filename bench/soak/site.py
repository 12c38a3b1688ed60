"""The processes of the soak, and the ways to break them. It signals only processes of its own."""

import json
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing, redirect_stdout, suppress
from pathlib import Path

import httpx

from bench.faults.rig import Rig, Stuck, until
from bench.soak import shop
from bench.workloads import Json
from tests import builders
from tests.bridge.admin import Admin
from tests.bridge.control_plane import ControlPlane
from tests.bridge.karpenter import Karpenter
from tests.bridge.kubelet import Kubelet
from tests.bridge.roles import Roles
from tests.bridge.running import Bridge
from tests.servers import free_port

_CLUSTER = "soak"
_BOOT_SECONDS = 5
_START_SECONDS = 2  # from a pod's bind to its being ready
_PAUSE_SECONDS = 0.5  # between the rounds of each stand-in
_KEPT_KINDS = "Pod Node NodeClaim NodePool Deployment StatefulSet PodDisruptionBudget Event"


class Site:
    def __init__(self, folder: Path, exits: ExitStack) -> None:
        self.folder = folder
        self.takeovers: list[float] = []  # seconds from the leader's end until the standby was in step
        self._bound_at: dict[str, float] = {}
        self._http = exits.enter_context(httpx.Client(trust_env=False, timeout=120))
        self._rig = Rig(folder, layout="single", build=None)
        self._rig.open(exits)
        self._plane = exits.enter_context(ControlPlane())
        self.kube = Admin(self._plane)
        exits.enter_context(closing(self.kube.http))
        exits.callback(self._keep_evidence)
        self.kube.install_crds("NodePool", "NodeClaim")
        self.kube.create(shop.passive_pool(), shop.pod_budgets())
        self._plane.start_controllers()
        self._play_the_rest(exits)
        settings = builders.settings(
            consolidation="Act", evictionCost=shop.EVICTION_COST, consolidationWindow=shop.SEARCH_WINDOW
        )
        self._submit([*shop.catalog(), shop.policy(), settings])
        kubeconfig = Roles(self.kube).electing("everything")
        self._bridges = [Bridge(self._rig, kubeconfig, folder, cluster=_CLUSTER) for _ in range(2)]
        for bridge in self._bridges:
            exits.callback(bridge.kill)
            self._start(bridge)
        self._leader_and_standby()

    def kill_leader(self, _seconds: float) -> None:
        killed = self._depose(signal.SIGKILL)
        killed.kill()
        self._start(killed)

    def freeze_leader(self, seconds: float) -> None:
        frozen = self._depose(signal.SIGSTOP)
        time.sleep(seconds)
        frozen.send_signal(signal.SIGCONT)

    def kill_bridges(self, seconds: float) -> None:
        for bridge in self._bridges:
            bridge.kill()
        time.sleep(seconds)
        for bridge in self._bridges:
            self._start(bridge)

    def kill_workers(self, seconds: float) -> None:
        for worker in self._rig.workers:
            self._rig.kill(worker)
        time.sleep(seconds)
        for worker in self._rig.workers:
            self._rig.start(worker)
        for worker in self._rig.workers:
            self._rig.await_ready(worker)

    def kill_api_server(self, seconds: float) -> None:
        self._plane.stop_api_server()
        time.sleep(seconds)
        self._plane.start_api_server()

    def await_recovery(self) -> None:
        self._leader_and_standby()

    def ended(self) -> list[str]:
        """What has ended by itself. Ask only between faults."""
        servers = [name for name, process in self._plane.processes.items() if process.poll() is not None]
        bridges = [bridge.log_path.stem for bridge in self._bridges if not bridge.is_running()]
        return [*self._rig.ended(), *servers, *bridges]

    def fresh_price(self, replicas: dict[str, int]) -> float:
        """What `podstow plan` would pay for these pods on an empty cluster."""
        path = self.folder / "fresh.json"
        items = [*shop.catalog(), shop.passive_pool(), shop.policy(), *shop.workloads(replicas)]
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        planned = self._rig.command("plan", str(path), "--strict", "--output", "json")
        if planned.returncode:
            raise RuntimeError(f"The fresh plan failed: {planned.stdout}{planned.stderr}")
        return float(json.loads(planned.stdout)["cost"]["hourly"])

    def ledger_faults(self) -> list[str]:
        verdict = self._rig.command("verify")
        return [f"podstow verify: {verdict.stdout}{verdict.stderr}"] if verdict.returncode else []

    def move_counts(self) -> dict[str, int]:
        """For the report alone."""
        counts = dict(map(tuple, self._rig.query("SELECT type, count(*) FROM events GROUP BY type")))
        return {f"moves {end}": counts.get(f"move.{end}", 0) for end in ("done", "failed")}

    def _play_the_rest(self, exits: ExitStack) -> None:
        exits.enter_context(redirect_stdout(sys.stderr))  # the stand-in prints as it ends
        karpenter = Karpenter(self.kube, shop.catalog(), boot_seconds=_BOOT_SECONDS, kubelets=False)
        karpenter.pause_seconds = _PAUSE_SECONDS
        exits.enter_context(karpenter)
        exits.enter_context(Kubelet(self._plane, _PAUSE_SECONDS)).holds = self._is_starting

    def _is_starting(self, pod: Json) -> bool:
        now = time.monotonic()
        return now < self._bound_at.setdefault(pod["metadata"]["uid"], now) + _START_SECONDS

    def _submit(self, manifests: list[Json]) -> None:
        url = f"{self._rig.url}/v1/clusters/{_CLUSTER}/requests"
        answer = self._http.post(url, json={"apply": manifests}, params={"wait": 100})
        if answer.json().get("status") != "done":
            raise RuntimeError(f"The catalog was not taken: {answer.text}")

    def _start(self, bridge: Bridge) -> None:
        bridge.flags = ["--node-claims", "--lease=kube-system/podstow", "--health-port", str(free_port())]
        bridge.start()

    def _state(self, bridge: Bridge) -> str:
        if not bridge.is_running():
            raise Stuck(f"{bridge.log_path.stem} ended by itself")
        with suppress(httpx.HTTPError):
            return self._http.get(f"http://127.0.0.1:{bridge.flags[-1]}/readyz", timeout=10).text
        return ""

    def _leader_and_standby(self) -> tuple[Bridge, Bridge]:
        def pair() -> tuple[Bridge, Bridge] | None:
            by_state = {self._state(bridge): bridge for bridge in self._bridges}
            is_settled = by_state.keys() == {"in step", "standing by"}
            return (by_state["in step"], by_state["standing by"]) if is_settled else None

        return until("one bridge to lead and one to stand by", pair, 0.5)

    def _depose(self, number: signal.Signals) -> Bridge:
        leader, standby = self._leader_and_standby()
        leader.send_signal(number)
        began = time.monotonic()
        until("the standby to take over", lambda: self._state(standby) == "in step", 0.2)
        self.takeovers.append(time.monotonic() - began)
        return leader

    def _keep_evidence(self) -> None:
        """The servers' folders go with them."""
        for log in self._plane.folder.glob("*.log"):
            shutil.copy(log, self.folder)
        with suppress(AssertionError, KeyError, httpx.HTTPError):
            objects = {kind: self.kube.list(kind) for kind in _KEPT_KINDS.split()}
            (self.folder / "cluster.json").write_text(json.dumps(objects, indent=1))
        with suppress(httpx.HTTPError), (self.folder / "events.jsonl").open("w") as events:
            url, query = f"{self._rig.url}/v1/clusters/{_CLUSTER}/events", {"limit": 1000}
            while query.get("after", 0) is not None:
                page = self._http.get(url, params=query).raise_for_status().json()
                events.writelines(f"{json.dumps(each)}\n" for each in page["items"])
                query["after"] = page["next"]
