"""Changing an object only if it is as the watch last showed it."""

from http import HTTPStatus

from bridge.kube.client import MERGE_PATCH, KubeApi, KubeError
from bridge.kube.kinds import RESOURCES, Object, name_of


async def patch_as_seen(kube: KubeApi, seen: Object, annotations: Object, **parts: Object) -> None:
    """If it has changed or gone, the watch will bring it up again."""
    metadata = {"resourceVersion": seen["metadata"]["resourceVersion"], "annotations": annotations}
    path = RESOURCES[seen["kind"]].path(name_of(seen))
    try:
        await kube.request("PATCH", path, {"metadata": metadata, **parts}, content_type=MERGE_PATCH)
    except KubeError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
