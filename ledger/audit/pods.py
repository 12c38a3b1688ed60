"""The lists of pods and sandboxes: placed, holding pods, or waiting."""

from typing import Any

from sqlalchemy import and_, func, not_, select

from ledger.audit import narrowing
from ledger.audit.paging import Key, Slice, View, by_name, cut
from ledger.audit.sandboxes import owned_by, read_endpoints
from models.items import AllocationItem, PendingItem, PlacementItem
from models.specs import Resources
from models.tables import nodes, pods, sandboxes, specs

_HAS_NO_ELIGIBLE_POOL = and_(
    sandboxes.c.pool.is_(None),
    sandboxes.c.message.is_not(None),
    func.coalesce(sandboxes.c.rest["pool_ref"].as_string(), "") == "*",
)
# Not IS NOT NULL, which would let PostgreSQL read all of pods_by_node, and so all history.
_IS_PLACED = and_(func.coalesce(pods.c.node, "") != "", pods.c.phase.is_(None))
_HAS_NO_NODE = and_(pods.c.node.is_(None), pods.c.phase.is_(None), pods.c.message.is_not(None))
# The pending list has two parts, in this order. A key's major is an index here.
_PENDING = (
    ("Pod", pods, _HAS_NO_NODE, narrowing.of_pods),
    ("BatchSandbox", sandboxes, _HAS_NO_ELIGIBLE_POOL, narrowing.of_sandboxes),
)


def requests_by_spec(view: View, digests: set[str]) -> dict[str, Resources]:
    rows = view.lookup(select(specs.c.digest, specs.c.requests), specs.c.digest, digests)
    return {row.digest: row.requests for row in rows}


def list_placements(view: View, after: Key, limit: int) -> Slice[PlacementItem]:
    placed = select(pods).where(_IS_PLACED, *narrowing.of_pods(view))
    rows, last = cut(view.following(placed, pods, after.name, limit + 1), limit, by_name)
    requests = requests_by_spec(view, {row.spec for row in rows})
    times = view.times({row.from_revision for row in rows})
    planned_nodes = select(nodes.c.name).where(view.holds(nodes), nodes.c.planned)
    planned = {node.name for node in view.lookup(planned_nodes, nodes.c.name, {row.node for row in rows})}

    def item(row: Any) -> PlacementItem:
        decision = row.rest.get("decision", {})
        return PlacementItem(
            pod=row.name,
            node=row.node,
            requests=requests[row.spec],
            planned=row.node in planned,
            bound=row.bound,
            pool=row.pool,
            score=decision.get("score"),
            runner_up=decision.get("runner_up"),
            runner_up_score=decision.get("runner_up_score"),
            removed=decision.get("removed", {}),
            request=row.request,
            revision=row.from_revision,
            time=times[row.from_revision],
        )

    return Slice([item(row) for row in rows], last)


def list_allocations(view: View, after: Key, limit: int, owner: str | None = None) -> Slice[AllocationItem]:
    served = select(sandboxes).where(
        not_(_HAS_NO_ELIGIBLE_POOL), *owned_by(owner), *narrowing.of_sandboxes(view)
    )
    rows, last = cut(view.following(served, sandboxes, after.name, limit + 1), limit, by_name)
    times = view.times({row.from_revision for row in rows})
    endpoints = read_endpoints(view, rows)
    items = [
        AllocationItem(
            sandbox=row.name,
            pool=row.pool,
            pods=row.rest.get("pods", []),
            missing=row.missing,
            message=row.message,
            endpoints=endpoints[row.name],
            replicas=row.replicas,
            released=row.rest.get("released", []),
            request=row.request,
            revision=row.from_revision,
            time=times[row.from_revision],
        )
        for row in rows
    ]
    return Slice(items, last)


def list_pending(view: View, after: Key, limit: int) -> Slice[PendingItem]:
    narrowing.refuse(view.filters, "node", "instance_type")
    found: list[tuple[int, str, Any]] = []
    for part, (kind, table, waits, narrow) in enumerate(_PENDING):
        if part >= after.major and len(found) <= limit:
            name = after.name if part == after.major else ""
            wanted = select(table).where(waits, *narrow(view))
            rows = view.following(wanted, table, name, limit + 1 - len(found))
            found += [(part, kind, row) for row in rows]
    page, last = cut(found, limit, lambda entry: Key(entry[2].name, major=entry[0]))
    times = view.times({row.from_revision for _, _, row in page})
    items = [
        PendingItem(
            kind=kind,
            name=row.name,
            message=row.message,
            reasons=row.rest["waiting"].get("reasons", {}),
            packing=row.rest["waiting"].get("packing", False),
            request=row.request,
            revision=row.from_revision,
            time=times[row.from_revision],
        )
        for _, kind, row in page
    ]
    return Slice(items, last)
