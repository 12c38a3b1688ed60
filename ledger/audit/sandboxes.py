"""Sandboxes and pools, singly and in lists. Their templates, which may hold env values, are never shown."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import func, select

from ledger.audit import narrowing
from ledger.audit.paging import Key, NotFound, Slice, View, by_name, cut, timestamp
from ledger.audit.pool_figures import pool_figures
from models.items import PoolItem, SandboxItem
from models.records import Pool
from models.results import Endpoint
from models.tables import objects, pods, pools, requests, sandboxes

_POOLS = select(objects).where(objects.c.kind == "Pool")


def owned_by(owner: str | None) -> list[narrowing.Condition]:
    """Narrows the sandboxes to those of a claim token, if one is given."""
    return [] if owner is None else [sandboxes.c.rest["owner"].as_string() == owner]


def list_sandboxes(view: View, after: Key, limit: int, owner: str | None = None) -> Slice[SandboxItem]:
    wanted = select(sandboxes).where(*owned_by(owner), *narrowing.of_sandboxes(view))
    rows, last = cut(view.following(wanted, sandboxes, after.name, limit + 1), limit, by_name)
    return Slice(_sandbox_items(view, rows), last)


def read_sandbox(view: View, name: str, owner: str | None = None) -> SandboxItem:
    visible = select(sandboxes).where(view.holds(sandboxes), *owned_by(owner))
    rows = list(view.lookup(visible, sandboxes.c.name, [name]))
    if not rows:
        raise NotFound(f"There is no sandbox {name} in cluster {view.cluster}. It may have expired.")
    return _sandbox_items(view, rows)[0]


class Progress(NamedTuple):
    revision: int
    whole: bool


def read_progress(view: View, names: Collection[str]) -> dict[str, Progress]:
    """Of those of these sandboxes that exist."""
    query = select(*sandboxes.c["name", "from_revision", "missing", "message"]).where(view.holds(sandboxes))
    rows = view.lookup(query, sandboxes.c.name, names)
    return {row.name: Progress(row.from_revision, _is_whole(row)) for row in rows}


def _is_whole(row: Any) -> bool:
    return not row.missing and row.message is None


def read_endpoints(view: View, rows: Sequence[Any]) -> dict[str, list[Endpoint]]:
    """For each of these rows of `sandboxes`, by its name."""
    held = {pod for row in rows for pod in row.rest.get("pods", ())}
    located = select(pods.c.name, pods.c.node, pods.c.rest).where(view.holds(pods))
    found = {pod.name: (pod.node, pod.rest) for pod in view.lookup(located, pods.c.name, held)}

    def endpoint(pod: str) -> Endpoint:
        node, rest = found.get(pod, (None, {}))
        return Endpoint(pod=pod, ip=rest.get("ip"), node=node, ports=rest.get("ports", {}))

    return {row.name: [endpoint(pod) for pod in row.rest.get("pods", ())] for row in rows}


def last_queued_request(view: View, owner: str | None = None) -> str | None:
    query = select(requests.c.id).where(
        requests.c.cluster_id == view.cluster_id, requests.c.status == "queued"
    )
    if owner is not None:
        # Not the bare column, whose index would lead through all the token's history.
        query = query.where(func.coalesce(requests.c.submitter, "") == f"token:{owner}")
    last: str | None = view.connection.scalar(query.order_by(requests.c.sequence.desc()).limit(1))
    return last


def _sandbox_items(view: View, rows: Sequence[Any]) -> list[SandboxItem]:
    endpoints = read_endpoints(view, rows)
    times = view.times({row.from_revision for row in rows})

    def item(row: Any) -> SandboxItem:
        expiry = row.rest.get("expire_time")
        return SandboxItem(
            name=row.name,
            pool=row.pool,
            replicas=row.replicas,
            whole=_is_whole(row),
            pods=[{"pod": each["pod"], "node": each["node"]} for each in endpoints[row.name]],
            released=row.rest.get("released", []),
            missing=row.missing,
            message=row.message,
            reasons=row.rest.get("waiting", {}).get("reasons", {}),
            expire_time=expiry and timestamp(datetime.fromisoformat(expiry)),
            labels=row.rest.get("labels", {}),
            request=row.request,
            revision=row.from_revision,
            time=times[row.from_revision],
            endpoints=endpoints[row.name],
            owner=row.rest.get("owner"),
        )

    return [item(row) for row in rows]


def list_pools(view: View, after: Key, limit: int) -> Slice[PoolItem]:
    wanted = _POOLS.where(*narrowing.of_pools(view))
    rows, last = cut(view.following(wanted, objects, after.name, limit + 1), limit, by_name)
    return Slice(_pool_items(view, rows), last)


def read_pool(view: View, name: str) -> PoolItem:
    rows = list(view.lookup(_POOLS.where(view.holds(objects)), objects.c.name, [name]))
    if not rows:
        raise NotFound(f"There is no pool {name} in cluster {view.cluster}.")
    return _pool_items(view, rows)[0]


def _pool_items(view: View, rows: Sequence[Any]) -> list[PoolItem]:
    found = view.lookup(select(pools).where(view.holds(pools)), pools.c.name, {row.name for row in rows})
    statuses = {status.name: status for status in found}
    changed = {row.name: max(row.from_revision, statuses.get(row.name, row).from_revision) for row in rows}
    times = view.times({*changed.values(), view.revision})

    def item(row: Any) -> PoolItem:
        pool = msgspec.convert({**row.rest, "kind": "Pool", "name": row.name}, Pool)
        status = statuses.get(row.name)
        scale, update = (f"{pace.amount}{'%' * pace.percent}" for pace in (pool.scale_pace, pool.update_pace))
        available, rest = (status.available, status.rest) if status else (0, {})
        return PoolItem(
            **pool_figures(pool.name, available, rest, datetime.fromisoformat(times[view.revision])),
            total=status.total if status else 0,
            allocated=status.allocated if status else 0,
            available=available,
            updated=status.updated if status else 0,
            template_revision=pool.template.revision,
            buffer_min=pool.buffer_min,
            buffer_max=pool.buffer_max,
            pool_min=pool.pool_min,
            pool_max=pool.pool_max,
            scale_max_unavailable=scale,
            update_max_unavailable=update,
            recycle=pool.recycle,
            labels=pool.labels,
            revision=changed[row.name],
            time=times[changed[row.name]],
        )

    return [item(row) for row in rows]
