"""All-or-nothing sandboxes on a pool: which one it grows for, by how much, and who must wait for them."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from models.gangs import Gang, gang_name
from models.records import BatchSandbox, Node, Pod, Pool, PoolStatus
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import Role, Stage, age

_FIRST_WINDOW = timedelta(minutes=2)


class Growth(NamedTuple):
    """The pool's free pods while it grows for a sandbox. Those for the claim are placed as one gang."""

    sandbox: BatchSandbox
    domain: str | None
    placed: list[Pod]  # those that the sandbox could have
    for_others: list[Pod]  # with no node yet: what the pool would have without the sandbox
    for_claim: list[Pod]
    excess: list[Pod]
    missing: int  # pods to make


def whole_claims(state: ClusterState, pool: str) -> Iterator[BatchSandbox]:
    """Oldest first."""
    return (state.all(BatchSandbox)[name] for _, name in list(state.sandbox_index.book(pool).whole))


def can_never_fit(sandbox: BatchSandbox, pool: Pool) -> bool:
    return len(sandbox.pods) + sandbox.missing > pool.pool_max


def promised_pods(state: ClusterState, pool: Pool) -> int:
    """Those that sandboxes hold or wait for."""
    book = state.sandbox_index.book(pool.name)
    whole = whole_claims(state, pool.name) if book.whole else ()
    return book.held + book.wanted + sum(each.missing for each in whole if not can_never_fit(each, pool))


def _least_spare(state: ClusterState, pool: Pool) -> int:
    status = state.all(PoolStatus).get(pool.name)
    chosen = status.sizing.buffer if pool.warm_goal and status and status.sizing else 0
    return max(pool.buffer_min, min(chosen, pool.buffer_max))


def gang_record(sandbox: BatchSandbox, state: ClusterState) -> Gang | None:
    return state.all(Gang).get(gang_name(sandbox.kind, sandbox.name))


def _domain(pod: str, sandbox: BatchSandbox, state: ClusterState) -> str | None:
    assert sandbox.gang is not None
    found = state.all(Pod).get(pod)
    node = state.all(Node).get(found.node or "") if found else None
    return node.labels.get(sandbox.gang.same) if node else None


def share_of(sandbox: BatchSandbox, spare: Iterable[str], state: ClusterState) -> list[str]:
    """All that it lacks, from one domain if it asks for that, or else none."""
    assert sandbox.gang is not None
    shares: dict[str | None, list[str]] = {}
    home = _domain(sandbox.pods[0], sandbox, state) if sandbox.pods else None
    for pod in spare:
        domain = _domain(pod, sandbox, state) if sandbox.gang.same else ""
        if domain is not None and home in (None, domain):
            shares.setdefault(domain, []).append(pod)
            if len(shares[domain]) == sandbox.missing:
                return shares[domain]
    return []


def growth_of(state: ClusterState, pool: Pool) -> Growth | None:
    """For the oldest that poolMax allows now. Of those for which no nodes can be had, only the smallest."""
    book = state.sandbox_index.book(pool.name)

    def place(sandbox: BatchSandbox) -> int:
        record = gang_record(sandbox, state)
        return sandbox.missing if record and record.refusal else 0

    allowed = (each for each in whole_claims(state, pool.name) if book.held + each.missing <= pool.pool_max)
    if (sandbox := min(allowed, key=place, default=None)) is None:
        return None
    assert sandbox.gang is not None
    free = sorted(map(state.all(Pod).__getitem__, book.roles.get(Role.FREE, ())), key=lambda pod: pod.arrival)
    placed, unplaced = [pod for pod in free if pod.node], [pod for pod in free if not pod.node]
    usual = book.wanted + _least_spare(state, pool)
    others = max(0, max(usual, pool.pool_min - book.held) - len(placed))
    wanted, domain = max(others, usual + sandbox.missing - len(placed)), None
    if sandbox.gang.same:
        record = gang_record(sandbox, state)
        domain = (
            _domain(sandbox.pods[0], sandbox, state) if sandbox.pods else record.domain if record else None
        )
        placed = [pod for pod in placed if domain and _domain(pod.name, sandbox, state) == domain]
        wanted = others + max(0, sandbox.missing - len(placed))
    wanted = max(0, min(wanted, pool.pool_max - book.size + len(unplaced)))
    others, lacking = min(others, wanted), max(0, wanted - len(unplaced))
    return Growth(
        sandbox, domain, placed, unplaced[:others], unplaced[others:wanted], unplaced[wanted:], lacking
    )


def _window(sandbox: BatchSandbox, now: datetime) -> int:
    """Each window is as long as all those before it."""
    return int(max(now - (sandbox.created or now), timedelta(0)) / _FIRST_WINDOW).bit_length()


def window_end(sandbox: BatchSandbox, now: datetime) -> datetime:
    return (sandbox.created or now) + _FIRST_WINDOW * (1 << _window(sandbox, now))


def crowded_out(state: ClusterState, pool: Pool) -> BatchSandbox | None:
    """The oldest for which poolMax leaves no room until other sandboxes end."""
    held = state.sandbox_index.book(pool.name).held
    possible = (each for each in whole_claims(state, pool.name) if not can_never_fit(each, pool))
    return next((each for each in possible if held + each.missing > pool.pool_max), None)


def holding_up(state: ClusterState, pool: Pool, now: datetime) -> BatchSandbox | None:
    """The sandbox until whose turn no later one gets a pod, so that small ones cannot starve it."""
    book, found = state.sandbox_index.book(pool.name), []
    if (growth := growth_of(state, pool)) and not book.count_free((Stage.UNSCHEDULABLE,)):
        found.append(growth.sandbox)
    # Those that overtook it may never end, so every other window is open to all.
    if (crowded := crowded_out(state, pool)) and _window(crowded, now) % 2 == 0:
        holders = (state.sandbox_index.holder(pod) or "" for pod in book.roles.get(Role.HELD, ()))
        older = sum(age(state.all(BatchSandbox)[name]) <= age(crowded) for name in holders)
        if older + crowded.missing <= pool.pool_max:
            found.append(crowded)
    return min(found, key=age, default=None)
