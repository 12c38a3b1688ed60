"""A cluster's objects as they would be once a change has rolled out, before any new pod has a node."""

from collections import defaultdict
from collections.abc import Set

from msgspec.structs import replace

from models.admission import LimitRange, RuntimeClass
from models.batches import Changes, Reference, Snapshot
from models.records import BatchSandbox, DaemonSet, Node, Pod, Pool, Record, StatefulSet, Workload
from models.specs import PodSpec, Resources, digest
from models.warnings import Warnings
from models.workloads import CustomWorkload, HorizontalPodAutoscaler, owner_key
from scheduler.controllers.nodes.revalidation import same_rules
from scheduler.controllers.owners import descendants, find, top_workload
from scheduler.controllers.pod_sets import set_of, template_of
from scheduler.packing.market import daemon_charges
from scheduler.state import ClusterState
from scheduler.state.admission import admit
from scheduler.state.load import add_pods
from scheduler.state.table import NodeTable

_Key = tuple[str, str]  # kind and name
_CONTEXT = (Workload, CustomWorkload, LimitRange, RuntimeClass)  # what tells a pod's owner and size
_AGENTS = ("DaemonSet/", "Node/")
# What a pod takes from its template. The API server adds to the rest, such as tolerations and priority.
_STATED = ("requests", "node_selector", "ports", "groups")
_STATED_UNLESS_AGENT = ("node_terms", "spreads", "affinity", "anti_affinity")


def overlay(base: Changes, change: Changes, uncounted: Set[_Key] = frozenset()) -> Changes:
    """An uncounted workload states no replicas, as under an autoscaler, and keeps the number that it runs."""
    return _Overlay(base, change).changes(uncounted)


def _runs_as(pod: PodSpec, template: PodSpec) -> bool:
    fields = _STATED if pod.controller.startswith(_AGENTS) else _STATED + _STATED_UNLESS_AGENT
    return set(template.tolerations) <= set(pod.tolerations) and all(
        getattr(pod, field) == getattr(template, field) for field in fields
    )


class _Overlay:
    def __init__(self, base: Changes, change: Changes) -> None:
        self._base, self._change = base, change
        self._before: dict[_Key, Record] = {(each.kind, each.name): each for each in base.apply}
        self._records = dict(self._before)
        self._specs = base.specs | change.specs
        self._warnings = Warnings()
        self._crowded: set[str] = set()  # the nodes that gain a DaemonSet's pod
        context = (*base.apply, *change.apply)
        self._context = ClusterState(
            Snapshot(records=tuple(each for each in context if isinstance(each, _CONTEXT)))
        )
        self._owned: dict[_Key, list[Pod]] = defaultdict(list)
        for pod in base.apply:
            if isinstance(pod, Pod) and not pod.phase and not self._specs[pod.spec].terminating:
                owner = ("Pool", pod.pool) if pod.pool else top_workload(self._specs[pod.spec], self._context)
                self._owned[owner].append(pod)

    def changes(self, uncounted: Set[_Key]) -> Changes:
        change = self._change
        for reference in change.delete:
            self._delete(reference.kind, reference.name)
        for record in change.apply:
            self._apply(record)
        autoscaled = self._hold_autoscalers()
        for record in change.apply:
            if isinstance(record, Workload):
                key = record.kind, record.name
                if key in uncounted and self._owned[key]:
                    record = self._records[key] = replace(record, replicas=len(self._owned[key]))
                self._roll_out(record, trim=key not in autoscaled or not record.replicas)
            elif isinstance(record, CustomWorkload) and record.key in uncounted:
                self._keep_count(record)
            elif isinstance(record, Pool):
                self._roll_out_pool(record)
            elif isinstance(record, DaemonSet):
                self._roll_out_daemons(record)
        self._roll_out_custom(autoscaled)
        self._make_room()
        warnings = (*self._base.warnings, *change.warnings, *self._warnings.lines())
        records = tuple(self._records.values())
        specs = {each.spec: self._specs[each.spec] for each in records if isinstance(each, Pod)}
        return Changes(records, warnings=tuple(dict.fromkeys(warnings)), specs=specs)

    def _admitted(self, template: PodSpec) -> PodSpec:
        return admit(template, self._context)

    def _drop(self, pods: list[Pod]) -> None:
        for pod in pods:
            # A pod that the change itself states is a fact.
            if self._records.get(("Pod", pod.name)) is pod:
                del self._records["Pod", pod.name]

    def _delete(self, kind: str, name: str) -> None:
        record = self._records.pop((kind, name), None)
        key = record.key if isinstance(record, CustomWorkload) else (kind, name)
        pods = self._owned.pop(key, [])
        if record is None and not pods:
            self._warnings.add("was not deleted, since the base has none", f"{kind} {name}")
        self._drop(pods)
        for child in descendants(key, self._context):
            self._records.pop((child.kind, child.name), None)

    def _hold_autoscalers(self) -> set[_Key]:
        """The load stays the same, so a target keeps its count, within the range. Gives the targets."""
        targets = set()
        for scaler in [each for each in self._records.values() if isinstance(each, HorizontalPodAutoscaler)]:
            targets.add(key := owner_key(scaler.name.partition("/")[0], scaler.target))
            target = find(key, self._context)
            sets = target.pod_sets if isinstance(target, CustomWorkload) else ()
            size = sum(each.size for each in sets if each.scales) or 1
            pods = self._owned[key]
            least = max(scaler.least, min(len(pods) // size, scaler.most))
            self._records[scaler.kind, scaler.name] = replace(scaler, least=least)
            if (before := self._before.get((scaler.kind, scaler.name))) and before != scaler:
                self._trim(pods, scaler.most * size)
        return targets

    def _trim(self, pods: list[Pod], most: int) -> None:
        """Those that wait go first, and then the last by name, with numbers in their order."""
        left = (pod for pod in pods if ("Pod", pod.name) in self._records)
        self._drop(sorted(left, key=lambda pod: (pod.node is None, len(pod.name), pod.name))[most:])

    def _apply(self, record: Record) -> None:
        before = self._records.get((record.kind, record.name))
        if (
            isinstance(record, Pod)
            and isinstance(before, Pod)
            and not (record.node or before.phase)
            and _runs_as(self._specs[before.spec], self._admitted(self._specs[record.spec]))
        ):
            return
        self._records[record.kind, record.name] = record

    def _outdated(self, owner: Workload | DaemonSet, pods: list[Pod]) -> list[Pod]:
        before = self._before.get((owner.kind, owner.name))
        former = before.template if isinstance(before, Workload | DaemonSet) else None
        return self._unlike(f"{owner.kind} {owner.name}", former, owner.template, pods)

    def _unlike(self, owner: str, former: PodSpec | None, template: PodSpec, pods: list[Pod]) -> list[Pod]:
        """A new image alone moves no pod here: its successor would need the very room that it leaves."""
        template = self._admitted(template)
        if former is None:
            outdated = [pod for pod in pods if not _runs_as(self._specs[pod.spec], template)]
            if outdated:
                what = "the old template, which the base lacks, so pods unlike the new one are replaced"
                self._warnings.leave(what, owner)
            return outdated
        if same_rules(former := self._admitted(former), template):
            return []
        if pods and all(_exceeds(self._specs[pod.spec].requests, former.requests) for pod in pods):
            self._warnings.add(
                "its running pods request more than their template, as with an injected sidecar, "
                "so the new ones may cost more than shown",
                owner,
            )
        return pods

    def _roll_out(self, workload: Workload, *, trim: bool) -> None:
        """Only takes pods away. The engine makes those that are then missing."""
        key = workload.kind, workload.name
        self._drop(self._outdated(workload, self._owned[key]))
        before = self._before.get(key)
        # More pods than replicas is normal during a rollout.
        if not trim or (
            isinstance(before, Workload) and before == replace(workload, template=before.template)
        ):
            return
        pods = self._owned[key]
        if isinstance(workload, StatefulSet):
            ordinals = range(workload.first_ordinal, workload.first_ordinal + workload.replicas)
            wanted = {f"{workload.name}-{ordinal}" for ordinal in ordinals}
            self._drop([pod for pod in pods if pod.name not in wanted])
        else:
            self._trim(pods, workload.replicas)

    def _keep_count(self, workload: CustomWorkload) -> None:
        size = sum(each.size for each in workload.pod_sets if each.scales) or 1
        if running := len(self._owned[workload.key]) // size:
            sets = (replace(each, replicas=running) if each.scales else each for each in workload.pod_sets)
            self._records[workload.kind, workload.name] = replace(workload, pod_sets=tuple(sets))

    def _roll_out_custom(self, autoscaled: Set[_Key]) -> None:
        """All of them, since one may borrow its template from an object that has changed."""
        earlier: dict[_Key, Workload | CustomWorkload] = {
            each.key if isinstance(each, CustomWorkload) else key: each
            for key, each in self._before.items()
            if isinstance(each, Workload | CustomWorkload)
        }
        for workload in [each for each in self._records.values() if isinstance(each, CustomWorkload)]:
            before = earlier.get(workload.key)
            old_sets = before.pod_sets if isinstance(before, CustomWorkload) else ()
            groups = defaultdict(list)
            for pod in self._owned[workload.key]:
                old, new = (set_of(self._specs[pod.spec], sets) for sets in (old_sets, workload.pod_sets))
                if new:
                    groups[workload.pod_sets.index(new)].append(pod)
                elif old or (before and before != workload):
                    self._drop([pod])
            for position, pods in groups.items():
                new, old = workload.pod_sets[position], set_of(self._specs[pods[0].spec], old_sets)
                former = None
                if old and isinstance(before, CustomWorkload):
                    former = template_of(before, old, self._context, earlier)
                if template := template_of(workload, new, self._context, {}):
                    self._drop(self._unlike(" ".join(workload.key), former, template, pods))
                is_scaled = new.scales and new.replicas and workload.key in autoscaled
                if not is_scaled and not (old and (old.replicas, old.size) == (new.replicas, new.size)):
                    self._trim(pods, new.replicas * new.size)

    def _roll_out_pool(self, pool: Pool) -> None:
        """A pod that a sandbox holds stays as it is."""
        before = self._before.get(key := (pool.kind, pool.name))
        if isinstance(before, Pool) and not same_rules(before.template.spec, pool.template.spec):
            claims = (each for each in self._records.values() if isinstance(each, BatchSandbox))
            held = {name for claim in claims for name in claim.inherited}
            self._drop([pod for pod in self._owned[key] if pod.name not in held])

    def _roll_out_daemons(self, daemons: DaemonSet) -> None:
        """The engine charges a DaemonSet only to the nodes that it buys."""
        key = daemons.kind, daemons.name
        before, pods = self._before.get(key), self._owned[key]
        if isinstance(before, DaemonSet) and same_rules(before.template, daemons.template):
            return
        if pods and not self._outdated(daemons, pods):
            return
        self._drop(pods)
        nodes = [each for each in self._records.values() if isinstance(each, Node)]
        spec = replace(
            self._admitted(daemons.template), controller=f"DaemonSet/{daemons.name.partition('/')[2]}"
        )
        self._specs[spec_key := digest(spec)] = spec
        alone = ClusterState(Snapshot(records=(replace(daemons, template=spec),)))
        charges = daemon_charges(alone, NodeTable(nodes, {}))
        for node, charge in zip(nodes, charges, strict=True):
            if charge.daemon_requests.get("pods"):
                pod = Pod(f"{daemons.name}-{node.name}", spec_key, node=node.name, bound=True)
                self._records["Pod", pod.name] = pod
                self._crowded.add(node.name)

    def _make_room(self) -> None:
        """Pods wait again if their node is deleted, or a DaemonSet needs their room."""
        tenants = defaultdict(list)
        for pod in self._records.values():
            if isinstance(pod, Pod) and pod.node and not pod.phase:
                tenants[pod.node].append(pod)
        for name, pods in tenants.items():
            node = self._records.get(("Node", name))
            if node is None and ("Node", name) in self._before:
                self._drop(pods)
                self._lift([pod for pod in pods if self._is_movable(pod)])
            elif isinstance(node, Node) and name in self._crowded:
                self._lift(self._surplus(node, pods))

    def _is_movable(self, pod: Pod) -> bool:
        spec = self._specs[pod.spec]
        return not (spec.terminating or spec.controller.startswith(_AGENTS))

    def _surplus(self, node: Node, pods: list[Pod]) -> list[Pod]:
        used: Resources = {}
        surplus = []
        for pod in sorted(
            pods, key=lambda pod: (self._is_movable(pod), -(self._specs[pod.spec].priority or 0))
        ):
            add_pods(used, spec := self._specs[pod.spec])
            if any(used[each] > node.allocatable.get(each, 0) for each in ("pods", *spec.requests)):
                if self._is_movable(pod):
                    add_pods(used, spec, -1)
                    surplus.append(pod)
                else:
                    self._warnings.add("its DaemonSets request more than it has", f"Node {node.name}")
        return surplus

    def _lift(self, pods: list[Pod]) -> None:
        for pod in pods:
            self._records["Pod", pod.name] = replace(pod, node=None, bound=False, ready=False)


def _exceeds(requests: Resources, other: Resources) -> bool:
    return any(amount > other.get(resource, 0) for resource, amount in requests.items())


def replacing(cluster: Changes, old: Changes, new: Changes, uncounted: Set[_Key] = frozenset()) -> Changes:
    """The cluster with the new manifests in place of the old: what only the old ones state is deleted."""
    present, gone, kept = ({(each.kind, each.name) for each in side.apply} for side in (cluster, old, new))
    pruned = (Reference(*key) for key in sorted((present & gone) - kept))
    return overlay(cluster, replace(new, delete=tuple(dict.fromkeys((*new.delete, *pruned)))), uncounted)
