"""A sandbox's list of pods: receiving, giving back and losing them."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from models.records import RAN_TASK, BatchSandbox, Pod, Pool, Recycling, Waiting
from models.results import Endpoint
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged, runs_tasks
from scheduler.state.sandbox_index import Role


class _Slot(NamedTuple):
    pod: str
    released: bool


def _slots(sandbox: BatchSandbox) -> list[_Slot]:
    """Held and released pods together, in order of receipt."""
    released = dict(zip(sandbox.released_slots, sandbox.released, strict=True))
    held = iter(sandbox.pods)
    return [
        _Slot(released[place], True) if place in released else _Slot(next(held), False)
        for place in range(len(sandbox.pods) + len(released))
    ]


def _with_slots(sandbox: BatchSandbox, slots: list[_Slot]) -> BatchSandbox:
    return replace(
        sandbox,
        pods=tuple(slot.pod for slot in slots if not slot.released),
        released=tuple(slot.pod for slot in slots if slot.released),
        released_slots=tuple(place for place, slot in enumerate(slots) if slot.released),
    )


def settled(sandbox: BatchSandbox) -> BatchSandbox:
    """A sandbox that lacks nothing waits for nothing. One that has yet to get a pool still does."""
    choosing = sandbox.pool_ref and sandbox.pool is None
    return sandbox if sandbox.missing or choosing else replace(sandbox, waiting=None, turn=0)


def in_line(state: ClusterState, sandbox: BatchSandbox) -> BatchSandbox:
    """It joins at the back, or a stream of small claims would keep a large one from its turn."""
    if sandbox.pool is None or not sandbox.missing:
        return sandbox
    return replace(sandbox, turn=state.sandbox_index.book(sandbox.pool).last_turn)


def receive(state: ClusterState, sandbox: BatchSandbox, pods: Sequence[str]) -> None:
    served = settled(replace(sandbox, pods=(*sandbox.pods, *pods)))
    state.put("sandbox.allocated", served, sandbox.request, {"pool": sandbox.pool, "pods": list(pods)})


def inherit(state: ClusterState, sandbox: BatchSandbox) -> list[str]:
    """Take over a running sandbox's list, lest its pods pass for spare. Gives those that it cannot have."""
    free = state.sandbox_index.book(sandbox.pool or "").roles.get(Role.FREE, set())
    recycled, given_back = set(sandbox.inherited_recycled), set(sandbox.release)
    slots, refused = [], []
    for name in sandbox.inherited:
        if name in free and name not in recycled and state.all(Pod)[name].node is not None:
            slots.append(_Slot(name, released=False))
        elif name in recycled or name in given_back:
            slots.append(_Slot(name, released=True))
        else:
            refused.append(name)
    after = settled(_with_slots(sandbox, slots))
    detail = {"pool": sandbox.pool, "pods": list(after.pods), "inherited": True}
    state.put("sandbox.allocated", after, sandbox.request, detail)
    return refused


def tell(state: ClusterState, sandbox: BatchSandbox, waiting: Waiting) -> None:
    state.put("sandbox.waiting", replace(sandbox, waiting=waiting), sandbox.request)


def release(state: ClusterState, sandbox: BatchSandbox, asked: Collection[str], request: str) -> None:
    """Give back the pods asked for, which keep their slots, and those in slots past `replicas`."""
    slots = [_Slot(pod, released or pod in asked) for pod, released in _slots(sandbox)]
    after = _with_slots(sandbox, slots[: sandbox.replicas])
    kept = set(after.pods)
    if given := [pod for pod in sandbox.pods if pod not in kept]:
        state.put("sandbox.released", after, request, {"pool": sandbox.pool, "pods": given})
        recycle(state, given, sandbox, request)
    else:
        state.put("sandbox.applied", after, request)


def lose(state: ClusterState, sandbox: BatchSandbox, causes: dict[str, str]) -> None:
    """Take pods off the list, so that they are made up for."""
    slots = [slot for slot in _slots(sandbox) if slot.released or slot.pod not in causes]
    detail = {"pool": sandbox.pool, "pods": list(causes), "causes": causes}
    state.put("sandbox.lost", _with_slots(sandbox, slots), sandbox.request, detail)


def endpoint(pod: Pod) -> Endpoint:
    return Endpoint(pod=pod.name, ip=pod.ip or None, node=pod.node, ports=pod.ports)


def readdress(state: ClusterState, sandbox: BatchSandbox, changed: Collection[str]) -> None:
    if pods := [name for name in sandbox.pods if name in changed]:
        endpoints = [endpoint(state.all(Pod)[name]) for name in pods]
        detail = {"pool": sandbox.pool, "pods": pods, "endpoints": endpoints}
        state.put("sandbox.readdressed", replace(sandbox, readdressed=sandbox.readdressed + 1), None, detail)


def remove_sandbox(state: ClusterState, event: str, sandbox: BatchSandbox, request: str | None) -> None:
    state.remove(event, sandbox, request, {"pool": sandbox.pool, "pods": list(sandbox.pods)})
    recycle(state, sandbox.pods, sandbox, request)
    delete_pods(state, sorted(state.sandbox_index.own_pods.get(sandbox.name, ())), "sandbox gone", request)


def recycle(state: ClusterState, pods: Iterable[str], sandbox: BatchSandbox, request: str | None) -> None:
    """Keep used pods from the next sandbox. The pool's pass finishes with those that are not deleted."""
    for name in pods:
        pod = state.all(Pod).get(name)
        if pod is None:
            continue
        pool = state.all(Pool).get(pod.pool or "")
        detail = {"sandbox": sandbox.name}
        if sandbox.has_task and runs_tasks(state):
            # Even under Noop: a task's processes and variables may outlive the order to stop it.
            _delete(state, replace(pod, condemned=RAN_TASK), request, {"cause": "released"} | detail)
        elif pool is None or not keeps_used_pods(state, pool):
            _delete(state, pod, request, {"cause": "released"} | detail)
        else:
            state.put("pod.released", replace(pod, recycling=Recycling()), request, detail)


def delete_pods(state: ClusterState, pods: Iterable[str], cause: str, request: str | None = None) -> None:
    for name in pods:
        _delete(state, state.all(Pod)[name], request, {"cause": cause})


def keeps_used_pods(state: ClusterState, pool: Pool) -> bool:
    """The bridge restarts no container: that takes the right to run commands in every pod."""
    return pool.recycle == "Noop" or (pool.recycle == "Restart" and not is_bridged(state))


def condemned(state: ClusterState, pod: Pod, cause: str) -> Pod:
    spec = state.add_spec(replace(state.specs[pod.spec], terminating=True))
    return replace(pod, spec=spec, condemned=cause, recycling=None, waiting=None, backoff=None)


def _delete(state: ClusterState, pod: Pod, request: str | None, detail: dict[str, str]) -> None:
    """A real pod stays until it is gone: it still takes room, and a late report must not pass it as new."""
    if not pod.uid or not is_bridged(state):
        state.remove("pod.deleted", pod, request, detail)
    else:
        state.put("pod.condemned", condemned(state, pod, pod.condemned or detail["cause"]), request, detail)
