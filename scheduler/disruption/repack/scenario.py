"""The request that asks for a dump's pods afresh, with what the dump leaves unsaid filled in."""

from collections.abc import Collection, Iterable, Iterator, Set

from msgspec.structs import replace

from models.batches import Changes
from models.disruption import EvictionFailure, Interruption
from models.gangs import POD_GROUPS, GangRule, PodGroup, declarer, named_gang
from models.labels import ARCH, CAPACITY_TYPE, REGION, ZONE
from models.quotas import ElasticQuota
from models.records import (
    BatchSandbox,
    BindFailure,
    Bridge,
    Cluster,
    InstanceType,
    Launch,
    LaunchFailure,
    Node,
    NodePool,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    Pool,
    Record,
)
from models.specs import Labels, PodSpec, Requirement, Selector, digest
from models.usual_labels import usual_labels
from scheduler.disruption.repack.dump import Dump

_REWRITTEN = Node | Pod | Cluster | NodePool | PersistentVolume
_IGNORED = (
    ElasticQuota
    | Pool
    | BatchSandbox
    | Launch
    | LaunchFailure
    | BindFailure
    | Bridge
    | Interruption
    | EvictionFailure
)


def _started_pod_groups(dump: Dump) -> Iterator[Record]:
    """Their pods run already, so only a domain still binds them. A dump may well leave the groups out."""
    given = {(each.kind, each.name): each for each in dump.changes.apply if isinstance(each, PodGroup)}
    for kind, name in sorted({declarer(named_gang(spec)) for spec in dump.specs.values()}):
        if kind in POD_GROUPS:
            found = given.get((kind, name))
            yield POD_GROUPS[kind](name, GangRule(1, found.gang.same if found else ""))


class Scenario:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._labels = {name: usual_labels(node) for name, node in dump.nodes.items()}
        self._specs = dict(dump.specs)
        types = dump.all(InstanceType).values()
        offerings = [offering for each in types for offering in each.offerings]
        # With no NodePool to allow it, a saving may not come from a change of processor or a move to spot.
        poolless = not dump.all(NodePool)
        machines = [*(each.labels for each in types), *self._labels.values()]
        self._arches = {labels[ARCH] for labels in machines if poolless and ARCH in labels}
        self._bars_spot = poolless and any(each.capacity_type == "spot" for each in offerings)
        volumes = dump.all(PersistentVolume)
        self._known_claims = {
            name for name, claim in dump.all(PersistentVolumeClaim).items() if claim.volume in volumes
        }
        self._lifted_specs: dict[tuple[str, Selector], str] = {}
        where = Whereabouts(self._labels.values())
        self._filled_in: list[Record] = [
            *dump.implied_daemons,
            *(where.pool(pool, types) for pool in dump.all(NodePool).values() or [NodePool("default")]),
            *map(where.volume, volumes.values()),
        ]
        self._setting: list[Record] = [
            replace(dump.settings, readiness="Assumed", expand_workloads=False, consolidation="Never"),
            *(each for each in dump.changes.apply if not isinstance(each, _REWRITTEN | _IGNORED | PodGroup)),
            *_started_pod_groups(dump),
            *self._filled_in,
        ]

    def changes(self, kept: Set[str], closed: Set[str]) -> Changes:
        """Kept nodes hold their pods, and take more unless they are closed. All other pods are pending."""
        dump = self._dump
        nodes = [
            replace(
                node,
                labels=self._labels[name],
                allocatable=node.allocatable | {"pods": 0} if name in closed else node.allocatable,
            )
            for name, node in dump.nodes.items()
            if name in kept
        ]
        pods = [
            pod if node in kept else self._lifted(pod, node)
            for pod, node in dump.running
            if node in kept or pod.name not in dump.agent_pods
        ]
        if kept:
            # Pods are placed in this order, and a small one would take the room that spares a large node.
            pods.sort(key=self._size, reverse=True)
        return Changes((*self._setting, *nodes, *pods), warnings=dump.changes.warnings, specs=self._specs)

    def as_it_runs(self, *, with_new_pods: bool) -> Changes:
        """Every node with its pods, under settings that move none of them yet."""
        dump, others = self._dump, self._dump.changes.apply
        settings = replace(dump.settings, readiness="Assumed", consolidation="Never")
        settings = replace(settings, expand_workloads=settings.expand_workloads and with_new_pods)
        nodes = [replace(node, labels=self._labels[name]) for name, node in dump.nodes.items()]
        pods = [
            replace(pod, spec=self._lifted(pod, pod.node).spec)
            if pod.node in dump.nodes and not dump.specs[pod.spec].terminating
            else pod
            for pod in dump.all(Pod).values()
            if pod.node or with_new_pods
        ]
        rest = (each for each in others if not isinstance(each, _REWRITTEN | Bridge | Interruption))
        return replace(
            dump.changes, apply=(settings, *rest, *self._filled_in, *nodes, *pods), specs=self._specs
        )

    def _size(self, pod: Pod) -> tuple[int, int]:
        requests = self._specs[pod.spec].requests
        return requests.get("cpu", 0), requests.get("memory", 0)

    def _lifted(self, pod: Pod, node: str) -> Pod:
        spec = self._specs[pod.spec]
        key = pod.spec, tuple(self._unstated_rules(spec, node))
        if key not in self._lifted_specs:
            spec = replace(spec, node_selector=spec.node_selector + key[1], terminating=False)
            self._lifted_specs[key] = digest(spec)
            self._specs[self._lifted_specs[key]] = spec
        return Pod(pod.name, self._lifted_specs[key], admitted=True)

    def _unstated_rules(self, spec: PodSpec, node: str) -> Iterator[Requirement]:
        labels = self._labels[node]
        if ARCH in labels and (others := self._arches - {labels[ARCH]}):
            yield Requirement(ARCH, "NotIn", tuple(sorted(others)))
        if self._bars_spot and labels[CAPACITY_TYPE] != "spot":
            yield Requirement(CAPACITY_TYPE, "NotIn", ("spot",))
        # Most disks cannot leave their zone.
        if ZONE in labels and any(
            f"{spec.namespace}/{each}" not in self._known_claims for each in spec.claims
        ):
            yield Requirement(ZONE, "In", (labels[ZONE],))


class Whereabouts:
    """Where a cluster is, as the labels of its running nodes tell."""

    def __init__(self, nodes: Collection[Labels]) -> None:
        self._zones, self._regions = (
            tuple(sorted({labels[key] for labels in nodes if key in labels})) for key in (ZONE, REGION)
        )
        found = {
            (key, value == labels.get(ZONE))
            for labels in nodes
            for key, value in labels.items()
            if key.endswith("/zone")
        }
        self._aliases = {key for key, _ in found} - {key for key, agrees in found if not agrees}

    def pool(self, pool: NodePool, catalog: Iterable[InstanceType]) -> NodePool:
        """A pool that names no zone or region buys where the cluster is."""
        zones, regions = self._zones, self._regions
        offered = any(each.zone in (None, *zones) for listed in catalog for each in listed.offerings)
        named = {*pool.labels, *(each.key for each in pool.requirements if each.operator == "In")}
        if zones and offered and ZONE not in named:
            pool = replace(pool, requirements=(*pool.requirements, Requirement(ZONE, "In", zones)))
        if len(regions) == 1 and REGION not in named:
            pool = replace(pool, labels=pool.labels | {REGION: regions[0]})
        return pool

    def volume(self, volume: PersistentVolume) -> PersistentVolume:
        """A storage driver has its own label for the zone, which a node gets only once it runs."""

        def renamed(rules: Selector) -> Selector:
            return tuple(replace(each, key=ZONE) if each.key in self._aliases else each for each in rules)

        terms = volume.node_terms and tuple(replace(t, labels=renamed(t.labels)) for t in volume.node_terms)
        return replace(volume, node_terms=terms)
