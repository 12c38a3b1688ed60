"""Applying and deleting pools, sandboxes and pool pods, so that what was decided stands."""

from msgspec.structs import replace

from models.records import BatchSandbox, Pod, Pool, PoolStatus
from models.warnings import EXPIRED
from scheduler.controllers.sandboxes.holdings import (
    condemned,
    delete_pods,
    in_line,
    inherit,
    release,
    remove_sandbox,
    settled,
)
from scheduler.controllers.sandboxes.recycling import has_restarted
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.state.bridging import is_bridged, runs_tasks
from scheduler.state.sandbox_index import ANY_POOL, Role, namespace_of

# Lets a client create, change and expire a sandbox without touching another of the same name.
CLAIM_LABEL = "podstow.io/claim"


def apply_pool(cycle: Cycle, request: RequestState, pool: Pool) -> None:
    state = cycle.state
    if not pool.uid and (before := state.all(Pool).get(pool.name)):
        pool = replace(pool, uid=before.uid)
    state.put("pool.applied", pool, request.id)
    if pool.recycle == "Restart" and is_bridged(state):
        request.warnings.append(
            f"Pool {pool.name}: recycleStrategy Restart is not honoured in a real cluster, "
            "so used pods are deleted and replaced"
        )
    request.pools[pool.name] = None
    book = state.sandbox_index.book(pool.name)
    if book.revisions[None]:
        # These pods came before their pool did.
        for name in book.names(*Role):
            pod = state.all(Pod)[name]
            if pod.pool_revision is None:
                state.put("pod.adopted", replace(pod, pool_revision=pool.template.revision), request.id)


def delete_pool(cycle: Cycle, request: RequestState, pool: Pool) -> None:
    """Held pods stay with their sandboxes, and are deleted when those give them back."""
    state = cycle.state
    state.remove("pool.deleted", pool, request.id)
    if status := state.all(PoolStatus).get(pool.name):
        state.remove("pool.status", status, request.id)
    unheld = state.sandbox_index.book(pool.name).names(*(role for role in Role if role is not Role.HELD))
    delete_pods(state, unheld, "pool deleted", request.id)


def apply_sandbox(cycle: Cycle, request: RequestState, sandbox: BatchSandbox) -> None:
    state = cycle.state
    before = state.all(BatchSandbox).get(sandbox.name)
    if before and sandbox.uid and sandbox.uid != before.uid and (before.uid or is_bridged(state)):
        # It may be another user's, so it gets none of its namesake's pods.
        delete_sandbox(cycle, request, before)
        before = None
    claim = sandbox.labels.get(CLAIM_LABEL)
    if before is not None and claim is not None and claim != before.labels.get(CLAIM_LABEL):
        raise Forbidden(f"BatchSandbox {sandbox.name} already exists, without this {CLAIM_LABEL} label.")
    if sandbox.has_task:
        _check_task(cycle, request, sandbox)
    pool = _pool_of(sandbox, before)
    if before is None:
        (arrival,) = state.take("arrivals")
        sandbox = replace(sandbox, created=sandbox.created or cycle.now, arrival=arrival, pool=pool)
    else:
        sandbox = replace(
            sandbox,
            created=sandbox.created or before.created,
            uid=sandbox.uid or before.uid,
            has_task=sandbox.has_task or before.has_task,
            arrival=before.arrival,
            request=before.request,
            pool=pool,
            pods=before.pods,
            released=before.released,
            released_slots=before.released_slots,
            waiting=before.waiting,
            turn=before.turn,
            owner=before.owner,
            readdressed=before.readdressed,
        )
    if before is None or not before.missing or before.pool != pool:
        sandbox = in_line(state, sandbox)
    if sandbox != before:
        sandbox = settled(replace(sandbox, request=request.id))
        state.put("sandbox.applied", sandbox, request.id)
    if sandbox.inherited and not sandbox.pods and not sandbox.released:
        if refused := inherit(state, sandbox):
            request.warnings.append(
                f"BatchSandbox {sandbox.name}: its alloc-status annotation lists {', '.join(refused)}, "
                "which its pool does not have free on a node"
            )
        sandbox = state.all(BatchSandbox)[sandbox.name]
    asked = _asked_back(request, sandbox, before)
    if asked or len(sandbox.pods) + len(sandbox.released) > sandbox.replicas:
        release(state, sandbox, asked, request.id)
    if sandbox.pool_ref:
        own_pods = sorted(state.sandbox_index.own_pods.get(sandbox.name, ()))
        delete_pods(state, own_pods, "sandbox moved to a pool", request.id)
    if sandbox.expire_time is not None and sandbox.expire_time <= cycle.now:
        request.warnings.append(f"BatchSandbox {sandbox.name}: {EXPIRED}")
    request.sandboxes[sandbox.name] = None


def _check_task(cycle: Cycle, request: RequestState, sandbox: BatchSandbox) -> None:
    """The bridge reads a task from the cluster's copy, since the ledger does not keep it."""
    cause = "only the bridge runs tasks, and only for a BatchSandbox that was created in Kubernetes"
    if runs_tasks(cycle.state):
        if not sandbox.uid:
            raise Forbidden(f"BatchSandbox {sandbox.name}: spec.taskTemplate cannot be run, since {cause}.")
    elif not (sandbox.uid and is_bridged(cycle.state)):  # beside an observer, OpenSandbox runs its own
        request.warnings.append(f"BatchSandbox {sandbox.name}: spec.taskTemplate is not run, since {cause}")


def _pool_of(sandbox: BatchSandbox, before: BatchSandbox | None) -> str | None:
    named = None
    if sandbox.pool_ref not in ("", ANY_POOL):
        named = f"{namespace_of(sandbox.name)}/{sandbox.pool_ref}"
    if before is None:
        return named
    if sandbox.pool_ref == before.pool_ref:
        return before.pool
    if not before.pods and not before.released:
        return named
    # Writing the chosen pool in place of "*", or the reverse, moves nothing.
    if before.pool is not None and (sandbox.pool_ref == ANY_POOL or named == before.pool):
        return before.pool
    raise Forbidden(
        f'BatchSandbox {sandbox.name}: spec.poolRef cannot change from "{before.pool_ref}" to '
        f'"{sandbox.pool_ref}" once it has received pods. Delete the sandbox and apply it again.'
    )


def _asked_back(request: RequestState, sandbox: BatchSandbox, before: BatchSandbox | None) -> set[str]:
    """The held pods that it gives back now. Only a pod's holder can release it."""
    # A wish that was granted does not count twice, should the recycled pod return to this sandbox.
    granted = set(before.release).intersection(before.released) if before else set()
    asked = set(sandbox.release) - granted
    if foreign := sorted(asked.difference(sandbox.pods, sandbox.released)):
        request.warnings.append(
            f"BatchSandbox {sandbox.name}: cannot release {', '.join(foreign)}, which it does not hold"
        )
    return asked.intersection(sandbox.pods)


def delete_sandbox(cycle: Cycle, request: RequestState, sandbox: BatchSandbox) -> None:
    remove_sandbox(cycle.state, "sandbox.deleted", sandbox, request.id)


def apply_pool_pod(cycle: Cycle, pod: Pod, before: Pod | None) -> Pod:
    if before and before.condemned:
        pod = condemned(cycle.state, pod, before.condemned)
    if pod.pool is None:
        # A used pod is still used, should it get its pool label back.
        return replace(pod, recycling=before.recycling) if before and before.recycling else pod
    created, revision, recycling = pod.created, pod.pool_revision, None
    if before is not None:
        created = created or before.created
        if before.recycling and not has_restarted(pod, before.recycling):
            recycling = before.recycling
        if before.maker is not None and before.pool == pod.pool:
            revision = revision or before.pool_revision
    if revision is None and (pool := cycle.state.all(Pool).get(pod.pool)):
        revision = pool.template.revision
    cause = before.cause if before else None
    return replace(
        pod, created=created or cycle.now, pool_revision=revision, recycling=recycling, cause=cause
    )
