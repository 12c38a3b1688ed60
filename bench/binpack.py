"""How tightly the `binpack` profile places."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from bench.report import Row, Target, unless_lacking
from bench.stack import Stack
from bench.workloads import Json, Workload
from models.manifests.quantities import thousandths

_GPU = "nvidia.com/gpu"
_SETTINGS = {"apiVersion": "podstow.io/v1", "kind": "Cluster", "spec": {"profile": "binpack"}}


def binpack_rows(stack: Stack, pods: int | None) -> Iterator[Row]:
    yield from unless_lacking("`binpack`, `place-openb`", _trace_rows(stack, pods))
    yield _unique_row(stack, pods)


def _trace_rows(stack: Stack, pods: int | None) -> Iterator[Row]:
    trace = Workload.named("place-openb", pods)
    node_of = _place(stack, "openb", trace)
    gpus = {_name(pod): _request(pod, _GPU) // 1000 for pod in trace.pods}
    usable = min(sum(gpus.values()), sum(_room(node, _GPU) for node in trace.setting) // 1000)
    used = sum(gpus[pod] for pod in node_of)
    yield Target(0, unit=" idle").row(
        "`binpack`, `place-openb`: GPUs in use", f"{used:,}", f"{usable:,} usable", usable - used
    )
    plain = {pod for pod, count in gpus.items() if not count}
    yield Target(0, unit=" waiting").row(
        "`binpack`, `place-openb`: pods placed that need no GPU",
        f"{len(plain & node_of.keys()):,}",
        f"{len(plain):,} sent",
        len(plain - node_of.keys()),
    )


def _unique_row(stack: Stack, pods: int | None) -> Row:
    unique = Workload.named("place-unique", pods)
    nodes = len(set(_place(stack, "unique", unique).values()))
    fewest = max(_nodes_needed(unique, resource) for resource in ("cpu", "memory", "pods"))
    return Target(1.05).row(
        "`binpack`, `place-unique`: nodes used",
        f"{nodes:,}",
        f"{fewest:,} by summed requests",
        nodes / fewest,
    )


def _place(stack: Stack, cluster: str, workload: Workload) -> dict[str, str]:
    stack.send(cluster, [_SETTINGS, *workload.setting])
    result = stack.send(cluster, workload.pods).result
    workload.check(result)
    return {each["pod"]: each["node"] for each in result["placements"]}


def _nodes_needed(workload: Workload, resource: str) -> int:
    rooms = sorted((_room(node, resource) for node in workload.setting), reverse=True)
    return bisect_left([0, *accumulate(rooms)], sum(_request(pod, resource) for pod in workload.pods))


def _name(pod: Json) -> str:
    return "{namespace}/{name}".format_map(pod["metadata"])


def _request(pod: Json, resource: str) -> int:
    [container] = pod["spec"]["containers"]
    stated = container["resources"].get("limits", {}) | container["resources"]["requests"] | {"pods": 1}
    return thousandths(stated.get(resource, 0))


def _room(node: Json, resource: str) -> int:
    return thousandths(node["status"]["allocatable"].get(resource, 0))
