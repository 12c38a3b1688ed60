"""Changes to one object that cannot touch another of the same name."""

from http import HTTPStatus

from bridge.kube.client import JSON, MERGE_PATCH, KubeApi, KubeError
from bridge.kube.kinds import RESOURCES, Object, name_of


async def delete(kube: KubeApi, kind: str, manifest: Object, *, only_unchanged: bool = False) -> None:
    """With the object's own grace period."""
    metadata = manifest["metadata"]
    if not metadata.get("deletionTimestamp"):
        keys = ("uid", "resourceVersion") if only_unchanged else ("uid",)
        await _send(kube, "DELETE", kind, manifest, {"preconditions": {key: metadata[key] for key in keys}})


async def label(kube: KubeApi, kind: str, manifest: Object, labels: dict[str, str]) -> None:
    patch = {"metadata": {"uid": manifest["metadata"]["uid"], "labels": labels}}
    await _send(kube, "PATCH", kind, manifest, patch)


async def amend(kube: KubeApi, seen: Object, patch: Object, subresource: str = "") -> None:
    """Only if it is still as the watch showed it."""
    metadata = patch.get("metadata", {}) | {"resourceVersion": seen["metadata"]["resourceVersion"]}
    await _send(kube, "PATCH", seen["kind"], seen, patch | {"metadata": metadata}, subresource)


async def _send(
    kube: KubeApi, method: str, kind: str, manifest: Object, body: Object, subresource: str = ""
) -> None:
    path = f"{RESOURCES[kind].path(name_of(manifest))}/{subresource}".removesuffix("/")
    try:
        await kube.request(method, path, body, content_type=MERGE_PATCH if method == "PATCH" else JSON)
    except KubeError as error:
        # It is gone or has changed, and the watch is about to say so.
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
