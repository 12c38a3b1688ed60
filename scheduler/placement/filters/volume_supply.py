"""Where claims that wait for their first consumer can get a volume: one that exists, or a new one."""

from collections.abc import Sequence
from typing import NamedTuple

from models.records import Node
from models.specs import NodeTerm, PodSpec
from models.storage import (
    NO_PROVISIONER,
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    in_binding_order,
)
from scheduler.framework.context import PlacementContext
from scheduler.placement.filters.node_affinity import meeting_any
from scheduler.state import ClusterState
from scheduler.state.table import Mask, NodeTable


def claims_of(spec: PodSpec, state: ClusterState) -> list[PersistentVolumeClaim | None]:
    claims = state.all(PersistentVolumeClaim)
    return [claims.get(f"{spec.namespace}/{name}") for name in spec.claims]


def is_delayed(claim: PersistentVolumeClaim, state: ClusterState) -> bool:
    storage_class = state.all(StorageClass).get(claim.storage_class)
    return not claim.volume and storage_class is not None and storage_class.delayed


def _meeting(terms: tuple[NodeTerm, ...], nodes: NodeTable) -> Mask:
    return nodes.cached(
        ("volume", terms), lambda: meeting_any((NodeTerm(each.labels) for each in terms), nodes)
    )


def reach(volume: PersistentVolume, nodes: NodeTable) -> Mask:
    """`PersistentVolume.reaches`, for all nodes at once."""
    terms = volume.node_terms
    if terms is None or any(term.fields and not term.labels for term in terms):
        return nodes.everywhere
    return _meeting(terms, nodes)


def allowed(storage_class: StorageClass, nodes: NodeTable) -> Mask:
    return _meeting(storage_class.topologies, nodes) if storage_class.topologies else nodes.everywhere


def candidates(claim: PersistentVolumeClaim, state: ClusterState) -> list[PersistentVolume]:
    if claim.selected_node:
        return []
    index = state.index
    # A manifest written by hand may name a volume whose claimRef does not name it back.
    free = (name for name in index.free_volumes.of(claim.storage_class) if name not in index.volume_claims)
    names = (*index.kept_volumes.of(claim.name), *free)
    return claim.candidates(map(state.all(PersistentVolume).__getitem__, names))


def _user_node(claim: str, state: ClusterState) -> str | None:
    """The node of a pod that has been placed with the claim."""
    namespace, _, name = claim.partition("/")
    return min(
        (node for pod in state.index.by_claim.of((namespace, name)) for node in pod.nodes), default=None
    )


class _Promises:
    """The free volumes of one class that placed pods will be bound to, though none says so yet."""

    def __init__(self, storage_class: str, context: PlacementContext) -> None:
        self._class = storage_class
        self._context = context
        self._seen = -1
        self._volumes: dict[str, str] = {}  # by claim

    def now(self) -> dict[str, str]:
        state, moves = self._context.state, self._context.nodes.moves
        if self._seen == len(moves) or self._class not in state.index.free_volumes:
            return self._volumes
        unbound = state.index.unbound_claims.of(self._class)
        if self._seen < 0 or any(count < 0 for _, _, count in moves[self._seen :]):
            self._volumes, names = {}, unbound
        else:
            specs = (pod.spec for _, pod, _ in moves[self._seen :])
            names = {f"{spec.namespace}/{name}" for spec in specs for name in spec.claims} & unbound
        self._seen, taken = len(moves), set(self._volumes.values())
        for claim in in_binding_order(state.all(PersistentVolumeClaim)[name] for name in names):
            node = state.all(Node).get(_user_node(claim.name, state) or "")
            if node and claim.name not in self._volumes:
                for volume in candidates(claim, state):
                    if volume.name not in taken and volume.reaches(node.labels):
                        self._volumes[claim.name] = volume.name
                        taken.add(volume.name)
                        break
        return self._volumes


class Prospect(NamedTuple):
    bindable: Mask  # each claim finds a volume there, or may have one made
    roomy: Mask  # the drivers report room for those that must be made


class Prospects:
    """Of one pod's claims, which are given in the order of binding."""

    def __init__(self, claims: Sequence[PersistentVolumeClaim], context: PlacementContext) -> None:
        self._claims = claims
        self._context = context
        self._last: tuple[int, Prospect] | None = None

    def now(self) -> Prospect:
        moves = len(self._context.nodes.moves)
        if self._last is None or self._last[0] != moves:
            self._last = moves, self._work_out()
        return self._last[1]

    def _work_out(self) -> Prospect:
        state, nodes = self._context.state, self._context.nodes
        bindable = roomy = nodes.everywhere
        used: dict[str, Mask] = {}  # by volume: the nodes on which an earlier claim of this pod takes it
        for claim in self._claims:
            # Until it is bound, a claim that is being settled for one node serves no other.
            if node := claim.selected_node or _user_node(claim.name, state):
                bindable = bindable & nodes.named([node])
            lacking = nodes.everywhere
            for volume in self._on_offer(claim):
                takes = lacking & reach(volume, nodes)
                if volume.name in used:
                    takes &= ~used[volume.name]
                used[volume.name], lacking = takes | used.get(volume.name, False), lacking & ~takes
            storage_class = state.all(StorageClass)[claim.storage_class]
            bindable = bindable & (~lacking | self._provisionable(storage_class))
            roomy = roomy & (~lacking | self._with_room(claim, storage_class))
        return Prospect(bindable, roomy)

    def _on_offer(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        if not (suitable := candidates(claim, self._context.state)):
            return []
        by_class = self._context.notes.setdefault("VolumeBinding", {})
        promises = by_class.setdefault(claim.storage_class, _Promises(claim.storage_class, self._context))
        taken = {volume for other, volume in promises.now().items() if other != claim.name}
        return [volume for volume in suitable if volume.name not in taken]

    def _provisionable(self, storage_class: StorageClass) -> Mask:
        nodes = self._context.nodes
        if storage_class.provisioner in ("", NO_PROVISIONER):
            return ~nodes.everywhere
        return allowed(storage_class, nodes)

    def _with_room(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
        state, nodes = self._context.state, self._context.nodes
        driver = state.all(CSIDriver).get(storage_class.provisioner)
        if not (driver and driver.reports_capacity):
            return nodes.everywhere
        mask = ~nodes.everywhere
        for name in state.index.capacities.of(storage_class.name):
            report = state.all(CSIStorageCapacity)[name]
            if report.nodes is not None and report.largest is not None and report.largest >= claim.size:
                mask |= nodes.matching(report.nodes)
        return mask
