"""Finds out at the start what the cluster would refuse later."""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus

import msgspec

from bridge.actuators.context import Options
from bridge.kube.client import KubeApi, KubeError
from bridge.kube.kinds import RESOURCES, Resource
from bridge.kube.watching import is_served
from models.errors import InputError, Problem

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def check_access(
    kube: KubeApi, resources: Iterable[Resource], options: Options, *, with_reads: bool = True
) -> None:
    """Raises InputError for what the user must put right, and KubeError while the server is not ready.

    Without `with_reads`, the reads are tried only to complete a refusal.
    """
    try:
        await kube.request("GET", "/api")
        # A server that is starting refuses what its roles will allow.
        await kube.request("GET", "/readyz")
        writes = [] if options.observe else [await _may(kube, "create", RESOURCES["Pod"], "binding")]
        if options.node_claims:
            writes += [await _may(kube, verb, RESOURCES["NodeClaim"]) for verb in ("create", "delete")]
        needed = (each for each in resources if not each.cost_of_doing_without)
        tried = [each for each in needed if (with_reads or any(writes)) and await is_served(kube, each)]
        reads = [_may_read(kube, each, verb) for each in tried for verb in ("list", "watch")]
        lacking = [each for each in (*await asyncio.gather(*reads), *writes) if each]
    except KubeError as error:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise _problem(kube, f"{kube.server} refuses these credentials: {error}") from None
        if error.reason == "Untrusted":
            raise _problem(kube, error.message) from None
        raise
    if lacking:
        advice = "The roles in deploy/ grant that" + ("" if options.observe else "; --observe only reads")
        raise _problem(kube, f"this user may not {', '.join(lacking)}. {advice}.")


def _problem(kube: KubeApi, message: str) -> InputError:
    return InputError([Problem(kube.credentials.source, message=message)])


async def _may_read(kube: KubeApi, resource: Resource, verb: str) -> str | None:
    """It tries, since asking is a POST, which --observe does not send."""
    # Version 0 is answered from the server's cache at once. Any other may wait seconds for it to catch up.
    query = {"fieldSelector": "metadata.name=podstow", "resourceVersion": "0"}
    if verb == "watch":
        query["watch"] = "true"
    try:
        async with kube.stream(resource.path(), query, seconds=60):
            return None
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return f"{verb} {resource.plural}"


async def lacking_for_moves(kube: KubeApi) -> list[str]:
    """Raises KubeError."""
    pods, nodes = RESOURCES["Pod"], RESOURCES["Node"]
    lacking = [await _may(kube, "create", pods, "eviction"), await _may(kube, "patch", nodes)]
    return list(filter(None, lacking))


async def lacking_for_preemption(kube: KubeApi) -> list[str]:
    """Raises KubeError."""
    pods = RESOURCES["Pod"]
    return list(filter(None, [await _may(kube, "delete", pods), await _may(kube, "patch", pods, "status")]))


async def _may(kube: KubeApi, verb: str, resource: Resource, part: str = "") -> str | None:
    attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, "subresource": part}
    reply = await kube.request("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
    allowed = msgspec.json.decode(reply)["status"]["allowed"]
    return None if allowed else f"{verb} {resource.plural}/{part}".removesuffix("/")
