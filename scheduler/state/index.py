"""Look-ups over a cluster's pods and nodes, kept in step with every record that changes."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace
from sortedcontainers import SortedList

from models.admission import LimitRange, RuntimeClass
from models.disruption import Eviction, Move, NodePoolPolicy, Nomination, PodDisruptionBudget
from models.gangs import Gang, GangReservation, gang_name, named_gang
from models.labels import NODE_POOL
from models.machines import EC2NodeClass, MeasuredSize
from models.overlays import NodeOverlay
from models.records import (
    BatchSandbox,
    Cluster,
    DaemonSet,
    IdleNode,
    InstanceType,
    Node,
    NodePool,
    PersistentVolumeClaim,
    Pod,
    Record,
    Service,
    SetAside,
    Waiting,
    Workload,
)
from models.specs import PodSpec, digest
from models.storage import CSIStorageCapacity, PersistentVolume, VolumeAttachment
from models.workloads import CustomWorkload, HorizontalPodAutoscaler
from scheduler.state.classes import PodClass, Term, awaited_spec, held_spec
from scheduler.state.gang_index import GangIndex
from scheduler.state.load import Load
from scheduler.state.move_index import MoveIndex, file_timer
from scheduler.state.move_index import Timers as Timers
from scheduler.state.multimap import MultiMap, SelectorIndex
from scheduler.state.table import Landing, NodeTable
from scheduler.state.workload_index import WorkloadIndex

MARKET_KINDS = (
    LimitRange,  # these two size a DaemonSet's pods
    RuntimeClass,
    InstanceType,
    NodePool,
    NodePoolPolicy,
    NodeOverlay,
    EC2NodeClass,
    DaemonSet,
    Cluster,
    SetAside,
    MeasuredSize,
)
# Past this many changed nodes, building the table again is quicker than patching it.
_MOST_PATCHED_NODES = 32


def earliest(*timers: Timers) -> datetime | None:
    return min((each[0][0] for each in timers if each), default=None)


def _file(members: set[Any], member: object, present: bool) -> None:
    (members.add if present else members.discard)(member)


def _same_filing(one: Pod, other: Pod) -> bool:
    return (
        one.spec == other.spec
        and one.maker == other.maker
        and one.phase == other.phase
        and one.backoff == other.backoff
    )


def pool_name(node: Node) -> str | None:
    """A node that we bought stays its pool's, even if it is reported without the label."""
    return node.purchase.node_pool if node.purchase else node.labels.get(NODE_POOL)


def declared_name(record: Workload | CustomWorkload | BatchSandbox) -> str:
    """Of the gang that it declares, or would."""
    return record.name if isinstance(record, CustomWorkload) else gang_name(record.kind, record.name)


class Wait(NamedTuple):
    """Pods of one class that were told the same, apart from the numbers of nodes."""

    pod: PodClass
    reasons: frozenset[str]
    obstacle: str | None  # what stands in the way of a purchase; None if the packer was not asked
    packing: bool

    @staticmethod
    def of(pod: PodClass, told: Waiting) -> "Wait":
        asked = told.packing or told.refusal
        return Wait(pod, frozenset(told.reasons), told.obstacle if asked else None, told.packing)


class TermIndex:
    """Inter-pod terms, each with the classes that state it."""

    def __init__(self) -> None:
        self.owners: MultiMap[tuple[Term, int], PodClass] = MultiMap()  # by term and weight
        self.selectors: SelectorIndex[tuple[Term, int]] = SelectorIndex()

    def file(self, term: Term, weight: int, owner: PodClass, present: bool) -> None:
        self.owners.file((term, weight), owner, present)
        self.selectors.file(term.selector, (term, weight), (term, weight) in self.owners)


class ClusterIndex:
    def __init__(self, specs: dict[str, PodSpec]) -> None:
        self._specs = specs
        self.hollow: set[PodClass] = set()  # classes whose last pod has gone since the last commit
        self.placed: set[PodClass] = set()  # classes with an unfinished pod on a node
        self.terminating: set[PodClass] = set()
        self.classes: dict[str, PodClass] = {}
        self.by_label: MultiMap[tuple[str, str], PodClass] = MultiMap()
        self.by_namespace: MultiMap[str, PodClass] = MultiMap()
        self.by_controller: MultiMap[tuple[str, str], PodClass] = MultiMap()  # by namespace and controller
        # Classes of a ReplicaSet or Job, by its "namespace/name" without the last part: its owner's.
        self.by_stem: MultiMap[str, PodClass] = MultiMap()
        self.limit_ranges: MultiMap[str, str] = MultiMap()  # by namespace
        self.workloads = WorkloadIndex()
        self.gangs = GangIndex()
        self.by_group: MultiMap[str, PodClass] = MultiMap()
        self.by_port: MultiMap[int, PodClass] = MultiMap()
        self.by_claim: MultiMap[tuple[str, str], PodClass] = MultiMap()  # by namespace and claim
        self.anti_affinities = TermIndex()
        self.affinities = TermIndex()
        self.preferences = TermIndex()
        self.services: SelectorIndex[str] = SelectorIndex()
        self.loads: dict[str, Load] = {}  # by node name; a pod may name a node that we have not been sent
        self.pending: MultiMap[PodClass, str] = MultiMap()  # unfinished, with no node, not parked
        self.waits: MultiMap[Wait, str] = MultiMap()  # those among them that have been judged
        self.changed_waits: set[Wait] = set()  # those that came or went since the backlog last looked
        self.backlog: Any = None  # the requeue logic's own index of the waits
        self.awaiting_packer: set[str] = set()
        self.made: MultiMap[str, str] = MultiMap()  # pods by maker
        self.packed: MultiMap[str, str] = MultiMap()  # nodes by packing
        self.volume_claims: MultiMap[str, str] = MultiMap()  # by volume
        self.unbound_claims: MultiMap[str, str] = MultiMap()  # by StorageClass
        self.free_volumes: MultiMap[str, str] = MultiMap()  # by StorageClass
        self.kept_volumes: MultiMap[str, str] = MultiMap()  # by the claim that they name
        self.capacities: MultiMap[str, str] = MultiMap()  # by StorageClass
        self.attachments: MultiMap[str, str] = MultiMap()  # by node
        self.launches: Timers = SortedList()  # planned nodes, by when they must be ready
        self.starting_with_no_deadline: set[str] = set()
        self.releases: Timers = SortedList()
        self.set_asides: Timers = SortedList()
        self.measured_sizes: Timers = SortedList()
        self.backoffs: Timers = SortedList()
        self.backed_off: MultiMap[str, str] = MultiMap()  # those pods, by the node that they failed on
        self.in_pool: MultiMap[str, str] = MultiMap()  # nodes by NodePool
        self.planned: set[str] = set()
        self.pod_budgets: SelectorIndex[str] = SelectorIndex()
        self.moves = MoveIndex()
        self.nominated: MultiMap[str, str] = MultiMap()  # the nominations that hold room, by node
        self.nominated_together: MultiMap[str, str] = MultiMap()  # by group
        self.awaiting_victim: MultiMap[str, str] = MultiMap()  # by victim
        self.holds: set[PodClass] = set()  # the classes that stand for held room, and have no pods
        # By DaemonSet, a class with no pods that stands for those which bought nodes are yet to get.
        self.daemons: dict[str, PodClass] = {}
        self.market_cache: dict[str, Any] = {}  # emptied when what can be bought changes
        self._table: NodeTable | None = None
        self._changed_nodes: set[str] = set()  # since the table was last asked for

    @property
    def has_gang_with_the_packer(self) -> bool:
        return any(not self.awaiting_packer.isdisjoint(each) for each in self.gangs.waiting.values())

    def table(self, nodes: Mapping[str, Node]) -> NodeTable:
        """The nodes in name order, so that the first of several tied rows is the smallest name."""
        if self._table is None:
            self._table = NodeTable([nodes[name] for name in sorted(nodes)], self.loads)
        else:
            for name in self._changed_nodes:
                self._table.set(name, nodes.get(name))
        self._changed_nodes.clear()
        return self._table

    def update(self, before: Record | None, after: Record | None) -> None:
        if type(after) is Pod:
            if before is None:
                self._file_pod(after, True)
                return
            if type(before) is Pod and _same_filing(before, after):
                self.update_places(((before, after),))
                return
        for record, present in ((before, False), (after, True)):
            if record is None:
                continue
            if type(record) is Pod:
                self._file_pod(record, present)
            elif type(record) is Node:
                self._file_node(record, present)
            elif type(record) is IdleNode:
                file_timer(self.releases, record.until, record.name, present)
            elif isinstance(record, Workload | CustomWorkload | HorizontalPodAutoscaler):
                self.workloads.file(record, present)
                if not isinstance(record, HorizontalPodAutoscaler) and record.gang:
                    self.gangs.declare(declared_name(record), present)
            elif type(record) is BatchSandbox:
                if record.gang:
                    self.gangs.declare(declared_name(record), present)
            elif type(record) is Gang or type(record) is GangReservation:
                self.gangs.file(record, present)
            elif type(record) is Move:
                self.moves.file_move(record, present)
            elif type(record) is Eviction:
                self.moves.file_eviction(record, present)
                self._file_hold(record, present)
            elif type(record) is Nomination:
                self._file_nomination(record, present)
            elif type(record) is PodDisruptionBudget:
                self.pod_budgets.file(record.selector, record.name, present)
            elif type(record) is Service:
                self.services.file(record.selector, record.name, present)
            elif type(record) is PersistentVolumeClaim:
                self.volume_claims.file(record.volume, record.name, present)
                if not record.volume:
                    self.unbound_claims.file(record.storage_class, record.name, present)
            elif type(record) is PersistentVolume:
                if record.claim:
                    self.kept_volumes.file(record.claim, record.name, present)
                else:
                    self.free_volumes.file(record.storage_class, record.name, present)
            elif type(record) is CSIStorageCapacity:
                self.capacities.file(record.storage_class, record.name, present)
            elif type(record) is VolumeAttachment:
                self.attachments.file(record.node, record.name, present)
            elif isinstance(record, MARKET_KINDS):
                self.market_cache.clear()
                if type(record) is LimitRange:
                    self.limit_ranges.file(record.name.partition("/")[0], record.name, present)
                elif type(record) is DaemonSet:
                    self._file_daemon(record, present)
                elif type(record) is SetAside:
                    file_timer(self.set_asides, record.until, record.name, present)
                elif type(record) is MeasuredSize:
                    file_timer(self.measured_sizes, record.until, record.name, present)

    def update_places(self, changes: Iterable[tuple[Pod, Pod]]) -> None:
        """For pods, each before and after, of which only the node or the reason to wait has changed."""
        moves: list[Landing] = []
        for before, after in changes:
            if before.node is None and after.node is not None and not (before.waiting or before.phase):
                # The common case, with no call that it does not need.
                pod_class = self.classes[before.spec]
                self.pending.file(pod_class, before.name, False)
                self._move(after.name, pod_class, after.node, 1)
                moves.append((after.node, pod_class, 1))
            elif before.node is None or before.node != after.node:
                pod_class = self.classes[before.spec]
                self._file_place(before, pod_class, False, moves)
                self._file_place(after, pod_class, True, moves)
        if moves and self._table:
            self._table.moved(moves)

    def forget_unused_specs(self) -> None:
        """Called between batches only: until then an undo may bring a class's pods back."""
        for pod_class in self.hollow:
            self._file_class(pod_class, False)
            del self.classes[pod_class.digest]
            self._specs.pop(pod_class.digest, None)
            self.holds.discard(pod_class)
        self.hollow.clear()
        if len(self._specs) > len(self.classes) - len(self.holds):
            for key in self._specs.keys() - self.classes.keys():
                del self._specs[key]
        if self._table:
            self._table.moves.clear()
        if not self.waits or len(self.changed_waits) > 2 * len(self.waits):
            self.backlog, self.changed_waits = None, set()

    def _file_node(self, node: Node, present: bool) -> None:
        if self._table:
            self._changed_nodes.add(node.name)
            if len(self._changed_nodes) > _MOST_PATCHED_NODES:
                self._table = None
        if pool := pool_name(node):
            self.in_pool.file(pool, node.name, present)
        if node.planned:
            _file(self.planned, node.name, present)
        if node.purchase:
            self.packed.file(node.purchase.packing, node.name, present)
            file_timer(self.launches, node.purchase.deadline, node.name, present)
            if node.planned and node.purchase.arrived and not node.purchase.deadline:
                _file(self.starting_with_no_deadline, node.name, present)

    def _file_daemon(self, daemon: DaemonSet, present: bool) -> None:
        if present:
            self.daemons[daemon.name] = PodClass(f"daemon {daemon.name}", awaited_spec(daemon.template))
        self._file_class(self.daemons[daemon.name] if present else self.daemons.pop(daemon.name), present)

    def daemons_on(self, node: Node | None) -> set[PodClass]:
        names = node.purchase.daemons if node and node.purchase else ()
        return {self.daemons[name] for name in names if name in self.daemons}

    def _file_nomination(self, nomination: Nomination, present: bool) -> None:
        if nomination.node:
            self.nominated.file(nomination.node, nomination.name, present)
            self._file_hold(nomination, present)
            if nomination.group:
                self.nominated_together.file(nomination.group, nomination.name, present)
            for victim in nomination.victims:
                self.awaiting_victim.file(victim, nomination.name, present)

    def hold_class(self, hold: Eviction | Nomination) -> PodClass:
        spec = held_spec(hold.spec)
        if type(hold) is Nomination:  # its pod is on no other node, so a spread must count it here
            spec = replace(spec, terminating=False)
        if (pod_class := self.classes.get(key := f"held {digest(spec)}")) is None:
            pod_class = self.classes[key] = PodClass(key, spec)
            self._file_class(pod_class, True)
            self.holds.add(pod_class)
            self.hollow.add(pod_class)
        return pod_class

    def _file_hold(self, hold: Eviction | Nomination, present: bool) -> None:
        if (node := hold.held_node) is not None:
            pod_class, count = self.hold_class(hold), 1 if present else -1
            self._move(hold.name, pod_class, node, count)
            _file(self.hollow, pod_class, not pod_class.nodes)
            if self._table:
                self._table.moved([(node, pod_class, count)])

    def _file_pod(self, pod: Pod, present: bool) -> None:
        pod_class = self.classes.get(pod.spec)
        if pod_class is None:
            pod_class = self.classes[pod.spec] = PodClass(pod.spec, self._specs[pod.spec])
            self._file_class(pod_class, True)
        if present:
            pod_class.pods.add(pod.name)
            self.hollow.discard(pod_class)
        else:
            pod_class.pods.discard(pod.name)
            if not pod_class.pods:
                self.hollow.add(pod_class)
        if pod.maker:
            self.made.file(pod.maker, pod.name, present)
        if pod.backoff and pod.backoff.until:
            file_timer(self.backoffs, pod.backoff.until, pod.name, present)
            self.backed_off.file(pod.backoff.node, pod.name, present)
        moves: list[Landing] = []
        self._file_place(pod, pod_class, present, moves)
        if moves and self._table:
            self._table.moved(moves)

    def _file_place(self, pod: Pod, pod_class: PodClass, present: bool, moves: list[Landing]) -> None:
        if pod.phase:
            return
        if pod.node is not None:
            self._move(pod.name, pod_class, pod.node, count := 1 if present else -1)
            moves.append((pod.node, pod_class, count))
        elif not (pod.stray or pod.backoff or (pod.waiting and pod.waiting.quota)) or not pod.is_parked:
            self.pending.file(pod_class, pod.name, present)
            if pod.waiting and pod.waiting.gang:
                # A node may well take the pod alone, so the requeue logic could make nothing of its wait.
                self.gangs.waiting.file(pod.waiting.gang, pod.name, present)
                if pod.waiting.packing:
                    _file(self.awaiting_packer, pod.name, present)
            elif pod.waiting:
                self._file_wait(pod.name, Wait.of(pod_class, pod.waiting), present)

    def _file_wait(self, name: str, wait: Wait, present: bool) -> None:
        self.waits.file(wait, name, present)
        if self.backlog is not None:
            self.changed_waits.add(wait)
        if wait.packing:
            _file(self.awaiting_packer, name, present)

    def _move(self, name: str, pod_class: PodClass, node: str, count: int) -> None:
        load = self.loads.get(node)
        if load is None:
            load = self.loads[node] = Load()
        load.add(pod_class.spec, count)
        if self.holds and pod_class in self.holds:
            load.holds += count
        else:
            (load.pods.add if count > 0 else load.pods.discard)(name)
        if not load.pods and not load.holds:
            del self.loads[node]
        if here := pod_class.nodes.get(node, 0) + count:
            pod_class.nodes[node] = here
            self.placed.add(pod_class)
        else:
            del pod_class.nodes[node]
            if not pod_class.nodes:
                self.placed.discard(pod_class)

    def _file_class(self, pod_class: PodClass, present: bool) -> None:
        spec = pod_class.spec
        self.by_namespace.file(spec.namespace, pod_class, present)
        if spec.terminating:
            _file(self.terminating, pod_class, present)
        for label in spec.labels.items():
            self.by_label.file(label, pod_class, present)
        if spec.controller:
            self.by_controller.file((spec.namespace, spec.controller), pod_class, present)
            kind, _, name = spec.controller.partition("/")
            if kind in ("ReplicaSet", "Job"):
                self.by_stem.file(f"{spec.namespace}/{name.rpartition('-')[0]}", pod_class, present)
        if gang := named_gang(spec):
            self.gangs.named.file(gang, pod_class, present)
        for group in pod_class.groups.member:
            self.by_group.file(group, pod_class, present)
        for port in spec.ports:
            self.by_port.file(port.port, pod_class, present)
        for claim in spec.claims:
            self.by_claim.file((spec.namespace, claim), pod_class, present)
        for term in pod_class.anti_affinity:
            self.anti_affinities.file(term, 0, pod_class, present)
        for term in pod_class.affinity:
            self.affinities.file(term, 0, pod_class, present)
        if not pod_class.preferences:
            return
        # A term that is stated twice counts twice.
        weights: dict[Term, int] = {}
        for term, weight in pod_class.weighted_preferences:
            weights[term] = weights.get(term, 0) + weight
        for term, weight in weights.items():
            self.preferences.file(term, weight, pod_class, present)
