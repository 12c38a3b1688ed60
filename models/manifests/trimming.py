"""What need not leave the user's machine: the bulky parts of a manifest, and those that hold secrets."""

from typing import Any

from models.manifests.containers import Container

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KEEP_THEIR_TEMPLATE = ("Pool", "BatchSandbox")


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
