"""Where the pod's volumes are or can be had, and whether another pod has them to itself."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from models.labels import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE
from models.records import PersistentVolume, PersistentVolumeClaim
from models.specs import PodSpec, Requirement
from models.storage import StorageClass, deleted_claim, in_binding_order, lost_claim, missing_claim
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, Veto, fixed
from scheduler.framework.refusal import (
    ANY_POD_LEFT,
    Change,
    Hint,
    Refusal,
    hints,
    volume_claim_topics,
)
from scheduler.placement.filters.volume_supply import Prospects, allowed, claims_of, is_delayed, reach
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged
from scheduler.state.classes import PodClass
from scheduler.state.table import Mask, Rows

_CURRENT_NAMES = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}
_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)
_UNREACHABLE = "node(s) didn't match PersistentVolume's node affinity"
_OTHER_ZONE = "node(s) had no available volume zone"
_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"
_NO_SUCH_VOLUME = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_STORAGE = "node(s) did not have enough free storage"
_SUPPLY = hints(("StorageClass", "PersistentVolume", "CSIDriver", "CSIStorageCapacity"), Change.OBJECT)
# Another pod's claim gives up the volume that was counted for it when that pod leaves or the claim changes.
_RIVALS = (ANY_POD_LEFT, Hint(Change.OBJECT, "PersistentVolumeClaim"))


def volumes(spec: PodSpec, state: ClusterState) -> Iterator[PersistentVolume | None]:
    """The volume of each claim; None where the claim is unbound, or we were not sent it or its volume."""
    for claim in claims_of(spec, state):
        yield state.all(PersistentVolume).get(claim.volume) if claim else None


def is_unchecked(spec: PodSpec, state: ClusterState) -> bool:
    """Whether the input leaves open where one of the pod's volumes will be."""
    return any(
        volume is None and not (claim and is_delayed(claim, state))
        for claim, volume in zip(claims_of(spec, state), volumes(spec, state), strict=True)
    )


def _one_pod_claims(spec: PodSpec, state: ClusterState) -> list[str]:
    claims = state.all(PersistentVolumeClaim)
    return [
        name for name in spec.claims if (claim := claims.get(f"{spec.namespace}/{name}")) and claim.one_pod
    ]


def _refusals(name: str, pod: PodClass, *reasons: str, also: tuple[Hint, ...] = ()) -> list[Refusal]:
    changes = hints(volume_claim_topics(pod), Change.OBJECT)
    return [Refusal(name, reason, changes, changes + also) for reason in reasons] if changes else []


class VolumeRestrictions:
    """A ReadWriteOncePod claim serves one pod in the whole cluster."""

    name = "VolumeRestrictions"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.claims or not (claims := _one_pod_claims(pod.spec, context.state)):
            return []
        by_claim = context.state.index.by_claim
        rivals = frozenset(other for claim in claims for other in by_claim.of((pod.spec.namespace, claim)))
        rivals -= context.state.index.holds  # room is held for the very pod that has the claim
        tally = context.tally(rivals)

        def passes(rows: Rows) -> Mask:
            # The tally sees pods on the packer's trial nodes, and the classes see those on any other node.
            in_use = tally.counts().any() or any(other.nodes for other in rivals)
            return np.full(context.nodes.size, not in_use)[rows]

        # The packer reads the first as a rule within a node, and the second as one between its new nodes.
        return [Check(_IN_USE, passes, Reach.CLUSTER, Peers(rivals, key, 0)) for key in (HOSTNAME, REGION)]

    def refusals(self, pod: PodClass) -> list[Refusal]:
        left = hints(volume_claim_topics(pod), Change.LEFT)
        return [
            replace(each, hints=each.hints + left, resolvable=True)
            for each in _refusals(self.name, pod, _IN_USE)
        ]


class VolumeBinding:
    name = "VolumeBinding"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.claims:
            return []
        state, mask, delayed = context.state, context.nodes.everywhere, {}
        for name, claim in zip(pod.spec.claims, claims_of(pod.spec, state), strict=True):
            if claim and claim.fault:
                raise Veto(claim.fault)
            if claim and is_delayed(claim, state):
                delayed[name] = claim
            elif (
                claim and not claim.unconfirmed and (volume := state.all(PersistentVolume).get(claim.volume))
            ):
                mask = mask & reach(volume, context.nodes)
            elif is_bridged(state):
                # A binding cannot be taken back, and the volume may yet be made in another zone.
                if claim is None:
                    raise Veto(missing_claim(name))
                raise Veto(_NO_SUCH_VOLUME if claim.volume and not claim.unconfirmed else _IMMEDIATE)
            elif (
                claim
                and not claim.volume
                and (storage_class := state.all(StorageClass).get(claim.storage_class))
            ):
                mask = mask & allowed(storage_class, context.nodes)
        if not delayed:
            return fixed(_UNREACHABLE, mask)
        prospects = Prospects(in_binding_order(delayed.values()), context)
        return [
            *fixed(_UNREACHABLE, mask),
            Check(_NO_VOLUME, lambda rows: prospects.now().bindable[rows], Reach.CLUSTER),
            Check(_NO_STORAGE, lambda rows: prospects.now().roomy[rows], Reach.CLUSTER),
        ]

    def refusals(self, pod: PodClass) -> list[Refusal]:
        faults = [
            fault(name) for name in pod.spec.claims for fault in (missing_claim, deleted_claim, lost_claim)
        ]
        return [
            *_refusals(self.name, pod, _NO_SUCH_VOLUME, *dict.fromkeys(faults)),
            *_refusals(self.name, pod, _UNREACHABLE, _IMMEDIATE, also=(Hint(Change.OBJECT, "StorageClass"),)),
            *_refusals(self.name, pod, _NO_VOLUME, _NO_STORAGE, also=_SUPPLY + _RIVALS),
        ]


class VolumeZone:
    """The older way to tie a volume down: zone and region labels, with "__" between several values."""

    name = "VolumeZone"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.claims:
            return []
        nodes = context.nodes
        mask = nodes.everywhere
        for volume in filter(None, volumes(pod.spec, context.state)):
            for key in volume.labels.keys() & _CURRENT_NAMES:
                values = tuple(volume.labels[key].split("__"))
                as_written = nodes.matching((Requirement(key, "In", values),))
                renamed = (Requirement(key, "DoesNotExist"), Requirement(_CURRENT_NAMES[key], "In", values))
                mask = mask & (as_written | nodes.matching(renamed))
        zoneless = nodes.matching(tuple(Requirement(key, "DoesNotExist") for key in _CURRENT_NAMES))
        return fixed(_OTHER_ZONE, mask | zoneless)

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return _refusals(self.name, pod, _OTHER_ZONE)
