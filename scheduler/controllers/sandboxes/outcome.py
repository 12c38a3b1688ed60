"""What a request's result says of its sandboxes."""

from collections.abc import Iterator

from models.records import BatchSandbox, Pod
from models.results import Allocation, Unschedulable
from scheduler.controllers.sandboxes.holdings import endpoint
from scheduler.controllers.sandboxes.shortage import POOL_TOO_SMALL
from scheduler.framework.cycle import RequestState
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import ANY_POOL


def _sandboxes(state: ClusterState, request: RequestState) -> Iterator[BatchSandbox]:
    sandboxes = state.all(BatchSandbox)
    found = (sandboxes[name] for name in request.sandboxes if name in sandboxes)
    # Another token may have taken the name since.
    return (sandbox for sandbox in found if request.owner in ("", sandbox.owner))


def awaits_packer(state: ClusterState, request: RequestState) -> bool:
    return any(sandbox.waiting and sandbox.waiting.packing for sandbox in _sandboxes(state, request))


def report(state: ClusterState, request: RequestState) -> tuple[list[Allocation], list[Unschedulable]]:
    allocations: list[Allocation] = []
    unschedulable: list[Unschedulable] = []
    for sandbox in _sandboxes(state, request):
        waiting = sandbox.waiting
        is_poolless = waiting is not None and sandbox.pool is None and sandbox.pool_ref == ANY_POOL
        if waiting and (is_poolless or POOL_TOO_SMALL in waiting.reasons):
            unschedulable.append(
                Unschedulable(
                    kind=sandbox.kind,
                    name=sandbox.name,
                    message=waiting.message,
                    reasons=dict(waiting.reasons),
                )
            )
        if not is_poolless:
            allocations.append(
                Allocation(
                    sandbox=sandbox.name,
                    pool=sandbox.pool,
                    pods=list(sandbox.pods),
                    missing=sandbox.missing,
                    message=waiting.message if waiting else None,
                    endpoints=[endpoint(state.all(Pod)[name]) for name in sandbox.pods],
                )
            )
    return allocations, unschedulable
