"""How many volumes of a CSI driver a node can have attached."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np

from models.labels import INSTANCE_TYPE
from models.records import Node
from models.specs import MAX_AMOUNT, PodSpec
from models.storage import (
    ATTACH_LIMIT,
    NO_PROVISIONER,
    CSINode,
    PersistentVolume,
    StorageClass,
    VolumeAttachment,
)
from scheduler.framework.context import Classes, PlacementContext
from scheduler.framework.interface import Check, Reach, Use
from scheduler.framework.refusal import ANY_POD_LEFT, Change, Refusal, hints, volume_claim_topics
from scheduler.placement.filters.volume_supply import candidates, claims_of
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Numbers, Rows

_REASON = "node(s) exceed max volume count"
_COUNTED = ("CSINode", "VolumeAttachment", "StorageClass", "PersistentVolume", "PersistentVolumeClaim")


def _identity(volume: PersistentVolume) -> str:
    return f"handle {volume.handle}" if volume.handle else f"volume {volume.name}"


def _volumes(spec: PodSpec, state: ClusterState) -> dict[str, set[str]]:
    """The pod's distinct volumes, by driver. A claim that has none yet stands for one."""
    found: dict[str, set[str]] = {}
    for claim in filter(None, claims_of(spec, state)):
        if volume := state.all(PersistentVolume).get(claim.volume):
            found.setdefault(volume.driver, set()).add(_identity(volume))
        elif storage_class := state.all(StorageClass).get(claim.storage_class):
            drivers = {storage_class.driver}
            if storage_class.provisioner == NO_PROVISIONER:
                # kube-scheduler counts these under no driver, and so overfills a node in a burst.
                drivers = {each.driver for each in candidates(claim, state)}
            for driver in drivers:
                found.setdefault(driver, set()).add(f"claim {claim.name}")
    found.pop("", None)
    return found


def _limits(driver: str, context: PlacementContext) -> Ints:
    """A bought node on which the driver has yet to report is taken to be like its type, or the worst."""
    state = context.state
    reported = {
        name: MAX_AMOUNT if (limit := each.limits[driver]) is None else limit
        for name, each in state.all(CSINode).items()
        if driver in each.limits
    }
    by_type: dict[str | None, int] = {}
    for name, limit in reported.items():
        if (node := state.all(Node).get(name)) and (instance_type := node.labels.get(INSTANCE_TYPE)):
            by_type[instance_type] = min(limit, by_type.get(instance_type, limit))
    lowest = min(reported.values(), default=MAX_AMOUNT)

    def expected(node: Node) -> int:
        stated = node.labels.get(ATTACH_LIMIT + driver, "")
        if not (node.purchase or stated):
            return MAX_AMOUNT
        assumed = min(int(stated), MAX_AMOUNT) if stated.isdecimal() else lowest
        return by_type.get(node.labels.get(INSTANCE_TYPE), assumed)

    return np.array([reported.get(node.name, expected(node)) for node in context.nodes.nodes], np.int64)


class _Slots:
    """One driver's volumes on each node. It catches up with the moves when it is read."""

    def __init__(self, driver: str, context: PlacementContext) -> None:
        self._driver = driver
        self._state, self._nodes = state, nodes = context.state, context.nodes
        self.limits = _limits(driver, context)
        self.is_limited = bool((self.limits < MAX_AMOUNT).any())
        self._used = np.zeros(nodes.size, np.int64)
        self._users: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by volume, and then by row
        self._seen = len(nodes.moves)
        if not self.is_limited:
            return
        for pod in Classes().union(*state.index.by_claim.values()) & state.index.placed:
            for node in pod.nodes.keys() & nodes.rows.keys():
                self._count_pod(nodes.rows[node], pod, pod.nodes[node])
        for node in state.index.attachments.keys() & nodes.rows.keys():
            for name in state.index.attachments[node]:
                attachment = state.all(VolumeAttachment)[name]
                if attachment.driver == driver and (
                    volume := state.all(PersistentVolume).get(attachment.volume)
                ):
                    self._count(nodes.rows[node], _identity(volume), 1)

    def fit(self, volumes: set[str], rows: Rows) -> Numbers:
        moves = self._nodes.moves
        for row, pod, count in moves[self._seen :]:
            if pod.spec.claims:
                self._count_pod(row, pod, count)
        self._seen = len(moves)
        new = np.full(self._nodes.size, len(volumes))
        for volume in volumes:
            new[list(+self._users[volume])] -= 1
        return (new[rows] == 0) | (self._used[rows] + new[rows] <= self.limits[rows])

    def _count_pod(self, row: int, pod: PodClass, count: int) -> None:
        for volume in _volumes(pod.spec, self._state).get(self._driver, ()):
            self._count(row, volume, count)

    def _count(self, row: int, volume: str, count: int) -> None:
        users = self._users[volume]
        self._used[row] += (users[row] + count > 0) - (users[row] > 0)
        users[row] += count


class NodeVolumeLimits:
    name = "NodeVolumeLimits"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.claims:
            return []
        by_driver: dict[str, _Slots] = context.notes.setdefault(self.name, {})
        checks = []
        for driver, volumes in sorted(_volumes(pod.spec, context.state).items()):
            if not (context.state.all(CSINode) or context.nodes.domains(ATTACH_LIMIT + driver).numbers):
                continue
            if driver not in by_driver:
                by_driver[driver] = _Slots(driver, context)
            if (slots := by_driver[driver]).is_limited:
                use = Use(f"volumes of {driver}", len(volumes), slots.limits)
                checks.append(Check(_REASON, partial(slots.fit, volumes), Reach.NODE, use=use))
        return checks

    def refusals(self, pod: PodClass) -> list[Refusal]:
        if not pod.spec.claims:
            return []
        changes = (ANY_POD_LEFT, *hints(_COUNTED, Change.OBJECT))
        return [Refusal(self.name, _REASON, tuple(volume_claim_topics(pod)), changes, resolvable=True)]
