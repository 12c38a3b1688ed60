"""Turns a cluster's recorded events into a timeline of its demand, and adds up what its nodes really cost."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from models.batches import Changes, Event, Reference
from models.overlays import NodeOverlay, by_precedence
from models.records import (
    SETTINGS_NAME,
    Bridge,
    Cluster,
    InstanceType,
    Node,
    NodePool,
    PersistentVolume,
    Pod,
    Record,
)
from models.simulations import Simulation
from models.specs import PodSpec, digest
from models.usual_labels import usual_labels
from models.warnings import Warnings
from scheduler.disruption.repack.dump import is_worker
from scheduler.disruption.repack.scenario import Whereabouts
from scheduler.packing.prices import quote
from scheduler.simulation.lives import LOOKAHEAD_SECONDS, Life, Lives
from scheduler.simulation.running import SAMPLE_SECONDS, Step

Value = TypeVar("Value")

# Pools and sandboxes are left out, and workloads make no pods, since the record has their pods.
_SETTING = {
    *("NodeOverlay", "CapacityBuffer", "PodTemplate"),
    "EC2NodeClass",
    *("PodGroup", "VolcanoPodGroup", "KubernetesPodGroup", "KubernetesWorkload", "Job"),
    *("LimitRange", "RuntimeClass", "ResourceQuota", "ElasticQuota"),
    *("Cluster", "InstanceType", "NodePool", "NodePoolPolicy", "DaemonSet", "PodDisruptionBudget"),
    *("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Service", "Namespace"),
    *("PriorityClass", "PersistentVolume", "PersistentVolumeClaim", "StorageClass", "CSINode"),
}


class RecordedBatch(NamedTuple):
    at: float  # seconds from the start
    events: Sequence[Event]
    specs: Mapping[str, PodSpec]  # of the events' pods


@dataclass(slots=True)
class _Draft:
    """A step that later batches may still change."""

    at: float
    objects: dict[Reference, Record | None] = field(default_factory=dict)
    lives: dict[Life, None] = field(default_factory=dict)


class Recorded:
    """It holds the cluster as it stands and the last few minutes, however long the record is."""

    def __init__(self, overrides: Changes) -> None:
        self._overrides = overrides
        self._overridden = {Reference(each.kind, each.name) for each in overrides.apply} | {*overrides.delete}
        self._catalog = {each.name: each for each in overrides.apply if isinstance(each, InstanceType)}
        self._fee = next((each.node_fee for each in overrides.apply if isinstance(each, Cluster)), 0.0)
        self._overlays = {each.name: each for each in overrides.apply if isinstance(each, NodeOverlay)}
        self._observes = False
        self._nodes: dict[str, Node] = {}
        self._prices: dict[str, float] = {}  # of the nodes that the simulation must find a stand-in for
        self._fixed: dict[str, Node] = {}  # those that stay in it, and count in neither bill
        self._lives = Lives()
        self._drafts: deque[_Draft] = deque()
        self._sent: set[Reference] = set()
        self._now = self._hourly = self._bill = 0.0
        self._samples: list[float] = []
        self._unpriced: dict[str, str] = {}
        self._has_pool = False
        self._where: Whereabouts | None = None

    def steps(self, batches: Iterable[RecordedBatch]) -> Iterator[Step]:
        """The first batch is the cluster at the start, and the last marks the end."""
        given = self._overrides
        own = {Reference(each.kind, each.name): each for each in given.apply if not isinstance(each, Pod)}
        self._drafts.append(_Draft(0, {Reference("Cluster", SETTINGS_NAME): Cluster(SETTINGS_NAME), **own}))
        pods = tuple(each for each in given.apply if isinstance(each, Pod))
        yield Step(0, Changes(pods, warnings=given.warnings, specs=given.specs))
        for batch in batches:
            while self._drafts and self._drafts[0].at < batch.at - LOOKAHEAD_SECONDS:
                yield from self._final(self._drafts.popleft())
            self._charge(batch.at)
            self._see(batch)
        while self._drafts:
            yield from self._final(self._drafts.popleft())
        yield Step(self._now, Changes())

    def beside(self, result: Simulation) -> Simulation:
        """The simulation of these steps, with what the same time really cost."""
        for sample, hourly in zip(result["samples"], self._samples, strict=False):
            sample["actual"] = round(hourly, 6)
        warnings = Warnings()
        for name, lack in self._unpriced.items():
            warnings.add(f"{lack}, so it and its pods count in neither bill", f"Node {name}")
        if not self._catalog:
            warnings.add("has no prices; add --catalog", "The cluster")
        elif not self._has_pool:
            warnings.add("has no NodePool, so the simulation may buy any type in the catalog", "The cluster")
        return {
            **result,
            "actual_bill": round(self._bill, 6),
            "warnings": [*warnings.lines(), *result["warnings"]],
        }

    def _charge(self, until: float) -> None:
        while len(self._samples) * SAMPLE_SECONDS < until:
            self._samples.append(self._hourly)
        self._bill += self._hourly * (until - self._now) / 3600
        self._now = until

    def _see(self, batch: RecordedBatch) -> None:
        draft, nodes, pods = _Draft(batch.at), set[str](), dict[str, Pod | None]()
        for event in batch.events:
            record, reference = event.record, Reference(event.kind, event.name)
            if reference in self._overridden:
                continue
            if event.kind == "Pod":
                pods[event.name] = record if isinstance(record, Pod) else None
            elif event.kind == "Node":
                nodes.add(event.name)
                _keep(self._nodes, event.name, record if isinstance(record, Node) else None)
            elif event.kind == "Bridge":
                self._observes = isinstance(record, Bridge) and record.observe
            elif event.kind == "InstanceType":
                _keep(self._catalog, event.name, record if isinstance(record, InstanceType) else None)
            elif event.kind == "NodeOverlay":
                _keep(self._overlays, event.name, record if isinstance(record, NodeOverlay) else None)
            elif event.kind == "Cluster":
                record = record if isinstance(record, Cluster) else Cluster(SETTINGS_NAME)
                self._fee = record.node_fee
            if event.kind in _SETTING:
                draft.objects[reference] = record
        if any(event.kind in ("Bridge", "InstanceType", "NodeOverlay", "Cluster") for event in batch.events):
            nodes.update(self._nodes)
        if nodes:
            self._see_nodes(sorted(nodes), draft)
        self._see_pods(pods, batch.specs, draft)
        self._drafts.append(draft)

    def _see_nodes(self, names: list[str], draft: _Draft) -> None:
        changed, self._where = set(), None
        for name in names:
            price, fixed = self._appraise(self._nodes[name]) if name in self._nodes else (None, None)
            _keep(self._prices, name, price)
            if fixed != self._fixed.get(name):
                if fixed is None or name not in self._fixed:
                    changed.add(name)
                _keep(self._fixed, name, fixed)
                draft.objects[Reference("Node", name)] = fixed
        self._hourly = math.fsum(self._prices.values())
        for life in self._lives.of_pod.values() if changed else ():
            if life.pod.node in changed:
                self._locate(life, draft)

    def _appraise(self, node: Node) -> tuple[float | None, Node | None]:
        """Its price, or else the node as it stays in the simulation. One that never ran has neither."""
        if purchase := node.purchase:
            never_ran = not purchase.arrived and (purchase.deadline is not None or self._observes)
            return None if never_ran else purchase.price, None
        if is_worker(node):
            found = quote(node, self._catalog, self._fee, by_precedence(self._overlays.values()))
            if found.price is not None:
                self._unpriced.pop(node.name, None)
                return found.price, None
            self._unpriced[node.name] = found.lack
        # Room that is in neither bill takes no other pod.
        return None, replace(node, labels=usual_labels(node), allocatable=node.allocatable | {"pods": 0})

    def _see_pods(self, pods: dict[str, Pod | None], specs: Mapping[str, PodSpec], draft: _Draft) -> None:
        lives = self._lives
        living = {
            name: pod
            for name, pod in pods.items()
            if pod and not (pod.phase or pod.is_refused_by_quota or specs[pod.spec].terminating)
        }
        for name, pod in pods.items():
            if name in lives.of_pod and name not in living:
                has_finished = bool(pod and pod.phase == "Succeeded" and not specs[pod.spec].terminating)
                draft.lives[lives.go(name, draft.at, has_finished=has_finished)] = None
        for name, pod in living.items():
            life = lives.of_pod.get(name) or lives.come(pod, specs[pod.spec], draft.at, is_new=draft.at > 0)
            life.pod, life.spec = pod, specs[pod.spec]
            self._locate(life, draft)

    def _locate(self, life: Life, draft: _Draft) -> None:
        """What Podstow chose for a cluster that it only observes did not happen."""
        is_there = life.pod.node in self._fixed and (life.pod.bound or not self._observes)
        life.fixed_to = life.pod.node if is_there else None
        draft.lives[life] = None

    def _final(self, draft: _Draft) -> Iterator[Step]:
        applied: list[Record] = []
        deleted: list[Reference] = []
        specs = {}
        for life in draft.lives:
            pod = None
            is_agent = life.spec.controller.startswith(("DaemonSet/", "Node/"))
            if not self._lives.settle(life, draft.at) and (life.fixed_to or not is_agent):
                # A sandbox may claim a pool's pod at any time, and then it may not move.
                spec = replace(life.spec, do_not_disrupt=True) if life.pod.pool else life.spec
                key = digest(spec) if life.pod.pool else life.pod.spec
                pod = Pod(life.name, key, node=life.fixed_to, bound=bool(life.fixed_to), admitted=True)
                specs[key] = spec
            if pod != life.sent:
                if life.sent and (pod is None or life.sent.node != pod.node):
                    deleted.append(Reference("Pod", life.name))
                applied += filter(None, [pod])
                life.sent = pod
        for reference, record in draft.objects.items():
            if record:
                self._sent.add(reference)
                applied.append(self._as_setting(record))
            elif reference in self._sent:
                self._sent.remove(reference)
                deleted.append(reference)
        if applied or deleted:
            yield Step(draft.at, Changes(tuple(applied), tuple(deleted), specs=specs))

    def _as_setting(self, record: Record) -> Record:
        if isinstance(record, Cluster):
            # Every pod needs room on the simulated nodes, whoever placed it.
            return replace(record, expand_workloads=False, scheduler_names=())
        if not isinstance(record, NodePool | PersistentVolume):
            return record
        if self._where is None:
            self._where = Whereabouts(
                [usual_labels(node) for node in self._nodes.values() if not node.purchase]
            )
        where = self._where
        if isinstance(record, PersistentVolume):
            return where.volume(record)
        self._has_pool = True
        return where.pool(record, self._catalog.values())


def _keep(values: dict[str, Value], name: str, value: Value | None) -> None:
    if value is None:
        values.pop(name, None)
    else:
        values[name] = value
