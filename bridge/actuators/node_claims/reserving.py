"""The marks that keep other schedulers off a new node, and Karpenter from removing one of ours."""

from collections.abc import Iterable

from bridge.actuators.holds import holding, lifted, merge_patch
from bridge.actuators.node_claims.index import annotations_of
from bridge.kube.kinds import Object
from models.labels import HOLD, RESERVED

_CORDON = "node.kubernetes.io/unschedulable"


def _tolerates(daemon_set: Object) -> bool:
    return any(
        each.get("effect") in (None, "", "NoSchedule")
        and (each.get("key") == RESERVED or (not each.get("key") and each.get("operator") == "Exists"))
        for each in daemon_set["spec"]["template"]["spec"].get("tolerations") or ()
    )


def unreserved(node: Object) -> Object:
    """Without our taint, and without the cordon if that is ours."""
    annotations, spec = dict(annotations_of(node)), dict(node.get("spec") or {})
    ours = [RESERVED]
    if annotations.pop(RESERVED, None):
        spec.pop("unschedulable", None)
        ours.append(_CORDON)
    if taints := [each for each in spec.pop("taints", None) or () if each["key"] not in ours]:
        spec["taints"] = taints
    return node | {"metadata": node["metadata"] | {"annotations": annotations}, "spec": spec}


def marks_patch(node: Object, *, is_held: bool, is_reserved: bool, daemon_sets: Iterable[Object]) -> Object:
    """The merge patch that the Node needs, if any. `daemon_sets` are those that it may need to start."""
    spec = node.get("spec") or {}
    wanted = node if is_reserved else unreserved(node)
    is_tainted = any(each["key"] == RESERVED for each in spec.get("taints") or ())
    # The taint would keep out a network or device plugin for ever. Every DaemonSet tolerates a cordon.
    if is_reserved and is_tainted and not all(map(_tolerates, daemon_sets)):
        wanted = unreserved(node)
        if not wanted["spec"].get("unschedulable"):
            wanted["spec"]["unschedulable"] = True
            wanted["metadata"]["annotations"][RESERVED] = "cordon"
    marks = annotations_of(wanted)
    marks = marks | holding(marks, HOLD) if is_held else lifted(marks, HOLD)
    after = wanted.get("spec") or {}
    changed = {key: after.get(key) for key in ("taints", "unschedulable") if after.get(key) != spec.get(key)}
    annotations = merge_patch(annotations_of(node), marks)
    if not changed and not annotations:
        return {}
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": annotations}
    return {"metadata": metadata, "spec": changed}
