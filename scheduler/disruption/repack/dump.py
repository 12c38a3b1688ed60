"""Sorts the objects of a dump into what moves, what stays and what is left out."""

from collections import defaultdict
from typing import TypeVar

from msgspec.structs import replace

from models.batches import Changes, Snapshot
from models.records import (
    SETTINGS_NAME,
    Cluster,
    DaemonSet,
    Deployment,
    Named,
    Node,
    Pod,
    StatefulSet,
    Workload,
)
from models.specs import PodSpec
from models.warnings import Warnings
from models.workloads import CustomWorkload
from scheduler.controllers.owners import custom_above, top_workload
from scheduler.controllers.replicas import stated_pods
from scheduler.state import ClusterState
from scheduler.state.admission import ALREADY_ADMITTED

R = TypeVar("R", bound=Named)

_NO_PODS = "none of its pods is in the input, so the cost afresh leaves them out"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


def is_worker(node: Node) -> bool:
    return node.labels.keys().isdisjoint(_CONTROL_PLANE)


class Dump:
    def __init__(self, changes: Changes, warnings: Warnings) -> None:
        self.changes = changes
        self.specs = changes.specs
        self.settings = self.all(Cluster).get(SETTINGS_NAME, Cluster(SETTINGS_NAME))
        self.nodes = self.all(Node)
        self.workers = {name for name, node in self.nodes.items() if is_worker(node)}
        self.running: list[tuple[Pod, str]] = []  # each with its node
        self.pending: list[str] = []
        for pod in self.all(Pod).values():
            self._sort(pod, warnings)
        # Agents run on every node: they end with an old one, and are charged to each new one.
        agents = self._agents()
        self.agent_pods = {pod.name for pods in agents.values() for pod in pods}
        stated = self.all(DaemonSet)
        self.implied_daemons = [
            DaemonSet(name, self._template(pods))
            for name, pods in agents.items()
            if name not in stated and any(pod.node in self.workers for pod in pods)
        ]
        self._check_workloads(warnings)

    def all(self, kind: type[R]) -> dict[str, R]:
        return {record.name: record for record in self.changes.apply if isinstance(record, kind)}

    def anchors(self) -> dict[str, str]:
        """The nodes that stay whatever could be bought, and why."""
        reasons = {name: "it is part of the control plane" for name in self.nodes if name not in self.workers}
        for name, node in self.nodes.items():
            if node.keep:
                reasons.setdefault(name, "it is marked do-not-disrupt")
        ours = self.settings.scheduler_names
        for pod, at in self.running:
            spec = self.specs[pod.spec]
            if pod.name in self.agent_pods:
                continue
            if spec.controller.startswith("Node/"):
                reasons.setdefault(at, f"{pod.name} is a static pod")
            elif ours and spec.scheduler_name not in ours:
                reasons.setdefault(at, f"{pod.name} is for the scheduler {spec.scheduler_name}")
        return reasons

    def _sort(self, pod: Pod, warnings: Warnings) -> None:
        spec = self.specs[pod.spec]
        # Only a StatefulSet waits for a pod to be gone before it makes the next.
        if pod.phase or (spec.terminating and not spec.controller.startswith("StatefulSet/")):
            return
        if pod.node is None:
            self.pending.append(pod.name)
            warnings.leave("pods that have no node now, which count in neither cost", pod.name)
        elif pod.node in self.nodes:
            # As a plain pod, so that no pool replaces or deletes it.
            self.running.append((Pod(pod.name, pod.spec, node=pod.node, bound=True), pod.node))
        else:
            warnings.add("its node is not in the input, so it counts in neither cost", f"Pod {pod.name}")

    def _agents(self) -> dict[str, list[Pod]]:
        """The pods of each DaemonSet, and of each static pod that most workers have, such as kube-proxy."""
        agents, statics = defaultdict(list), defaultdict(list)
        for pod, node in self.running:
            spec = self.specs[pod.spec]
            kind, _, owner = spec.controller.partition("/")
            if kind == "DaemonSet":
                agents[f"{spec.namespace}/{owner}"].append(pod)
            elif kind == "Node" and node in self.workers:
                # The kubelet adds the node's name to that of the manifest.
                statics[pod.name.removesuffix(f"-{node}")].append(pod)
        most = max(1, len(self.workers) / 2)
        return agents | {f"{name} (static)": pods for name, pods in statics.items() if len(pods) > most}

    def _template(self, pods: list[Pod]) -> PodSpec:
        """The controller overwrites each pod's node affinity with its node's name, so that rule is lost."""
        specs = [self.specs[key] for key in dict.fromkeys(pod.spec for pod in pods)]
        resources = sorted({resource for spec in specs for resource in spec.requests})
        requests = {resource: max(spec.requests.get(resource, 0) for spec in specs) for resource in resources}
        return replace(specs[0], requests=requests, node_terms=None, controller="", written=ALREADY_ADMITTED)

    def _check_workloads(self, warnings: Warnings) -> None:
        """A dump that lacks a workload's pods would make their nodes look idle."""
        owners = set()
        for spec in self.specs.values():
            kind, _, name = spec.controller.partition("/")
            if kind == "ReplicaSet":
                kind, name = "Deployment", name.rpartition("-")[0]
            owners.add((kind, f"{spec.namespace}/{name}"))
        for record in self.changes.apply:
            wants_pods = isinstance(record, Deployment | StatefulSet) and record.replicas
            if wants_pods and (record.kind, record.name) not in owners:
                warnings.add(_NO_PODS, f"{record.kind} {record.name}")
        if customs := self.all(CustomWorkload):
            workloads = (each for each in self.changes.apply if isinstance(each, Workload | CustomWorkload))
            state = ClusterState(Snapshot(records=tuple(workloads)))
            owners = {top_workload(spec, state) for spec in self.specs.values()}
            for each in customs.values():
                is_idle = each.key[0] == "CronJob" or not stated_pods(each) or custom_above(each, state)
                if not is_idle and each.key not in owners:
                    warnings.add(_NO_PODS, " ".join(each.key))
