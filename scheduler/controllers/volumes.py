"""Binds volume claims where no bridge would report it, so that a pod's volume stays in its first zone."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from models.labels import ZONE
from models.records import Node, Pod
from models.specs import NodeTerm, Requirement, digest
from models.storage import (
    NO_PROVISIONER,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    in_binding_order,
)
from scheduler.controllers import Controller
from scheduler.framework.cycle import Cycle
from scheduler.placement.filters.volume_supply import candidates, is_delayed
from scheduler.state.bridging import is_bridged
from scheduler.state.journal import Entry, Reader
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import is_running

_NEWEST = datetime.max.replace(tzinfo=UTC)  # a class with no time has yet to be created


def _made_name(claim: str) -> str:
    return f"pvc-{digest(claim)}"


class Volumes(Controller):
    """It plays Kubernetes' volume controller and the provisioners."""

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, entries = self._state, self._reader.unread()
        if is_bridged(state) or not (state.index.unbound_claims or state.index.kept_volumes):
            return
        claims, names = state.all(PersistentVolumeClaim), dict.fromkeys(self._stirred(entries))
        for name in names:
            made, claim = state.all(PersistentVolume).get(_made_name(name)), claims.get(name)
            if made and (claim is None or claim.volume not in ("", made.name)):
                state.remove("persistentvolume.deleted", made)
            if claim and claim.wants_default and (default := self._default_class()):
                claim = replace(claim, storage_class=default, wants_default=False)
                state.put("persistentvolumeclaim.updated", claim)
        for claim in in_binding_order(claims[name] for name in names if name in claims):
            if is_delayed(claim, state) and not claim.fault and (volume := self._volume_for(claim)):
                state.put("persistentvolume.bound", replace(volume, claim=claim.name))
                state.put("persistentvolumeclaim.bound", replace(claim, volume=volume.name, selected_node=""))

    def _stirred(self, entries: list[Entry]) -> Iterator[str]:
        """The claims for which something may now be done."""
        state, unbound = self._state, self._state.index.unbound_claims
        for event, _ in entries:
            record, pods = event.record, []
            if event.kind == "PersistentVolumeClaim":
                yield event.name
            elif type(record) is StorageClass:
                yield from sorted(unbound.of(record.name) | unbound.of(""))
            elif unbound and type(record) is Pod and record.node:
                pods = [record]
            elif unbound and type(record) is Node:
                pods = [
                    state.all(Pod)[each] for each in sorted(state.index.loads.get(record.name, NO_LOAD).pods)
                ]
            for spec in (state.specs[pod.spec] for pod in pods):
                yield from (f"{spec.namespace}/{name}" for name in spec.claims)

    def _default_class(self) -> str | None:
        defaults = [each for _, each in sorted(self._state.all(StorageClass).items()) if each.default]
        return max(defaults, key=lambda each: each.created or _NEWEST).name if defaults else None

    def _volume_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        state = self._state
        suitable = candidates(claim, state)
        if suitable and suitable[0].claim:  # as when the claim's manifest is applied again
            return suitable[0]
        namespace, _, name = claim.name.partition("/")
        names = sorted(node for pod in state.index.by_claim.of((namespace, name)) for node in pod.nodes)
        nodes = filter(None, map(state.all(Node).get, names))
        if (node := next((each for each in nodes if is_running(each, state)), None)) is None:
            return None
        return next((each for each in suitable if each.reaches(node.labels)), None) or self._made(claim, node)

    def _made(self, claim: PersistentVolumeClaim, node: Node) -> PersistentVolume | None:
        """A volume that many nodes may mount is taken for a file share, and any other for a zonal disk."""
        storage_class = self._state.all(StorageClass)[claim.storage_class]
        if storage_class.provisioner == NO_PROVISIONER:
            return None
        terms = storage_class.topologies
        if ZONE in node.labels and {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.access_modes):
            zone = Requirement(ZONE, "In", (node.labels[ZONE],))
            terms = tuple(NodeTerm((*each.labels, zone)) for each in terms or (NodeTerm(),))
        return PersistentVolume(
            _made_name(claim.name),
            node_terms=terms or None,
            storage_class=claim.storage_class,
            size=claim.size,
            access_modes=claim.access_modes,
            block=claim.block,
            attributes_class=claim.attributes_class,
            driver=storage_class.driver,
        )
