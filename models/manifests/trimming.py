"""What need not leave the user's machine: the bulky parts of a manifest, and those that hold secrets."""

from typing import Any

from models.labels import ALL_OR_NOTHING, SAME, VOLCANO_MINIMUM
from models.manifests.containers import Container
from models.manifests.pod_specs import PodBody

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KEEP_THEIR_TEMPLATE = ("Pool", "BatchSandbox")
_DEEPEST_TEMPLATE = 32
# Their rules describe pods, and make none.
_POLICY_GROUPS = ("kyverno.io", "gatekeeper.sh")
_PLAIN_TEXT = (
    *("name", "groupName", "kind", "type", "status", "phase", "maxSurge", "scaleDown", "operatingMode"),
    *("queue", "priorityClass", "priorityClassName", ALL_OR_NOTHING, SAME, VOLCANO_MINIMUM),
)
_IDENTITY = ("name", "generateName", "namespace", "ownerReferences")


def trimmed(kind: str, manifest: dict[str, Any]) -> dict[str, Any]:
    """A copy that is read as the same record, with the same warnings."""
    copy = dict(manifest)
    if isinstance(metadata := copy.get("metadata"), dict):
        metadata = copy["metadata"] = _without(metadata, {"managedFields"})
        if isinstance(annotations := metadata.get("annotations"), dict):
            metadata["annotations"] = _without(annotations, {_LAST_APPLIED})
    if isinstance(spec := copy.get("spec"), dict) and kind not in _KEEP_THEIR_TEMPLATE:
        if kind == "Pod":
            copy["spec"] = _pod_spec(spec)
        elif kind == "EC2NodeClass":
            copy["spec"] = _without(spec, {"userData"})
        elif isinstance(template := spec.get("template"), dict):
            copy["spec"] = spec | {"template": trimmed("Pod", template)}
    if kind == "PodTemplate" and isinstance(template := copy.get("template"), dict):
        copy["template"] = trimmed("Pod", template)
    return copy


def _is_pod_spec(value: object) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return (
        isinstance(containers, list)
        and bool(containers)
        and all(isinstance(each, dict) for each in containers)
    )


def holds_pod_template(manifest: dict[str, Any], group: str) -> bool:
    level = [] if group.endswith(_POLICY_GROUPS) else [manifest.get("spec"), manifest.get("template")]
    for _ in range(_DEEPEST_TEMPLATE):
        if any(map(_is_pod_spec, level)):
            return True
        parts = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [child for part in parts for child in part]
    return False


def outline(manifest: dict[str, Any]) -> dict[str, Any]:
    """Of another project's workload, in which any text may be secret: its templates, counts and names."""
    metadata = written if isinstance(written := manifest.get("metadata"), dict) else {}
    kept = {key: metadata[key] for key in _IDENTITY if key in metadata}
    whole: dict[str, Any] = _outline(manifest | {"metadata": metadata}, 0)
    return whole | {
        "apiVersion": manifest.get("apiVersion"),
        "metadata": whole["metadata"] | kept,
    }


def _outline(value: Any, depth: int) -> Any:
    if isinstance(value, str) or depth > _DEEPEST_TEMPLATE:
        return "withheld"
    if isinstance(value, list):
        return [_outline(each, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    copy = {
        str(key): child if key in _PLAIN_TEXT and isinstance(child, str) else _outline(child, depth + 1)
        for key, child in value.items()
        if key != "managedFields"
    }
    if _is_pod_spec(value):
        copy |= {key: child for key, child in _pod_spec(value).items() if key in PodBody.read}
    elif depth and _is_pod_spec(value.get("spec")) and "metadata" in value:
        copy["metadata"] = value["metadata"]
    elif not value.keys().isdisjoint(("requests", "limits")):
        copy |= {key: value[key] for key in ("requests", "limits") if key in value}
    return copy


def _pod_spec(spec: dict[str, Any]) -> dict[str, Any]:
    spec = _without(spec, {"ephemeralContainers"})
    for key in ("containers", "initContainers"):
        if isinstance(containers := spec.get(key), list):
            spec[key] = [
                _without(each, Container.unread) if isinstance(each, dict) else each for each in containers
            ]
    return spec


def _without(part: dict[str, Any], keys: set[str] | frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in part.items() if key not in keys}
