"""What a request is told of the CapacityBuffers that it applies."""

from collections.abc import Sequence

from models.headroom import CapacityBuffer, Headroom
from models.records import Record
from models.results import KeptHeadroom
from models.workloads import CustomWorkload
from scheduler.controllers.headroom.sizing import wanted_headroom
from scheduler.framework.cycle import RequestState
from scheduler.state import ClusterState


def cover_buffers(state: ClusterState, request: RequestState, applied: Sequence[Record]) -> None:
    """Pods that only take the room do not wait for it to be made up."""
    if buffers := state.all(CapacityBuffer):
        keys = {each.key if isinstance(each, CustomWorkload) else (each.kind, each.name) for each in applied}
        request.buffers = tuple(
            name
            for name, each in sorted(buffers.items())
            if (each.kind, name) in keys or each.source_key in keys
        )


def covered(state: ClusterState, request: RequestState) -> list[Headroom]:
    return list(filter(None, map(state.all(Headroom).get, request.buffers)))


def report(headroom: Headroom) -> KeptHeadroom:
    return {
        "buffer": headroom.name,
        "units": headroom.units,
        "missing": headroom.missing,
        "nodes": headroom.nodes,
    }


def warnings(state: ClusterState, request: RequestState) -> list[str]:
    wanted = wanted_headroom(state)
    found = [(name, fault) for name, _, faults in wanted if name in request.buffers for fault in faults]
    found += [
        (each.name, f"{each.missing:,} of its {each.units:,} units have no room. {each.refusal}")
        for each in covered(state, request)
        if each.missing
    ]
    return [f"CapacityBuffer {name}: {fault}" for name, fault in found]
