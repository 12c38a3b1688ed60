"""Where the pod's bound volumes can be reached from, and whether another pod has them to itself."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from models.labels import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE
from models.records import PersistentVolume, PersistentVolumeClaim
from models.specs import NodeTerm, PodSpec, Requirement
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, Veto, fixed
from scheduler.framework.refusal import (
    Change,
    Refusal,
    hints,
    volume_claim_topics,
)
from scheduler.placement.filters.node_affinity import meeting_any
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
_UNBOUND = "pod has a PersistentVolumeClaim that is missing or unbound, and Podstow binds no volumes"


def volumes(spec: PodSpec, state: ClusterState) -> Iterator[PersistentVolume | None]:
    """The volume of each claim; None where the claim is unbound, or we were not sent it or its volume."""
    for name in spec.claims:
        claim = state.all(PersistentVolumeClaim).get(f"{spec.namespace}/{name}")
        yield state.all(PersistentVolume).get(claim.volume) if claim else None


def _one_pod_claims(spec: PodSpec, state: ClusterState) -> list[str]:
    claims = state.all(PersistentVolumeClaim)
    return [
        name for name in spec.claims if (claim := claims.get(f"{spec.namespace}/{name}")) and claim.one_pod
    ]


def _refusals(name: str, pod: PodClass, *reasons: str) -> list[Refusal]:
    changes = hints(volume_claim_topics(pod), Change.OBJECT)
    return [Refusal(name, reason, changes, changes) for reason in reasons] if changes else []


class VolumeRestrictions:
    """A ReadWriteOncePod claim serves one pod in the whole cluster."""

    name = "VolumeRestrictions"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if not pod.spec.claims or not (claims := _one_pod_claims(pod.spec, context.state)):
            return []
        by_claim = context.state.index.by_claim
        rivals = frozenset(other for claim in claims for other in by_claim.of((pod.spec.namespace, claim)))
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
        mask = context.nodes.everywhere
        for volume in volumes(pod.spec, context.state):
            if not volume and is_bridged(context.state):
                # A binding cannot be taken back, and the volume may yet be made in another zone.
                raise Veto(_UNBOUND)
            if not volume or volume.node_terms is None:
                continue
            # kube-scheduler shows a volume only the node's labels, so its matchFields always hold.
            if not any(term.fields and not term.labels for term in volume.node_terms):
                mask = mask & meeting_any(
                    (NodeTerm(term.labels) for term in volume.node_terms), context.nodes
                )
        return fixed(_UNREACHABLE, mask)

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return _refusals(self.name, pod, _UNREACHABLE, _UNBOUND)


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
