"""The lists of nodes and packings, with what is on them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from ledger.audit import narrowing
from ledger.audit.paging import Key, Slice, View, by_name, cut
from models.items import NodeItem, PackingItem
from models.results import PackedNode, runner_up
from models.tables import nodes, packings, pods, specs
from models.usual_labels import capacity_type_of


@dataclass(slots=True)
class _Load:
    pods: list[str] = field(default_factory=list)
    # Summed here and not in SQL, where it could overflow.
    requested: Counter[str] = field(default_factory=Counter)


def list_nodes(view: View, after: Key, limit: int) -> Slice[NodeItem]:
    wanted = select(nodes).where(*narrowing.of_nodes(view))
    rows, last = cut(view.following(wanted, nodes, after.name, limit + 1), limit, by_name)
    loads = _loads(view, rows)
    times = view.times({row.from_revision for row in rows})
    items = [
        NodeItem(
            name=row.name,
            pods=len(loads[row.name].pods),
            requested=dict.fromkeys(row.allocatable, 0) | dict(sorted(loads[row.name].requested.items())),
            allocatable=row.allocatable,
            labels=row.labels,
            unschedulable=row.unschedulable,
            planned=row.planned,
            node_pool=row.node_pool,
            instance_type=row.instance_type,
            packing=row.packing,
            price=row.price,
            pools=_purchase(row).get("pools", []),
            pool_count=_purchase(row).get("pool_count", 0),
            claims=_purchase(row).get("claims", []),
            claim_count=_purchase(row).get("claim_count", 0),
            revision=row.from_revision,
            time=times[row.from_revision],
            closed=bool(_purchase(row).get("retiring") or _purchase(row).get("interrupted")),
            move=_purchase(row).get("retiring"),
            interrupted=_purchase(row).get("interrupted", False),
            capacity_type=capacity_type_of(row.labels),
        )
        for row in rows
    ]
    return Slice(items, last)


def list_packings(view: View, after: Key, limit: int) -> Slice[PackingItem]:
    wanted = select(packings).where(*narrowing.of_packings(view))
    rows, last = cut(view.following(wanted, packings, after.name, limit + 1), limit, by_name)
    held_nodes = select(nodes).where(view.holds(nodes))
    bought = sorted(
        view.lookup(held_nodes, nodes.c.packing, {row.name for row in rows}), key=lambda n: n.name
    )
    members = defaultdict(list)
    for node in bought:
        members[node.packing].append(node)
    loads = _loads(view, bought)
    times = view.times({row.from_revision for row in rows})
    items = [
        PackingItem(
            name=row.name,
            node_pool=row.node_pool,
            instance_type=row.instance_type,
            instance_type_options=row.options,
            node_quantity=len(members[row.name]),
            price=row.price,
            nodes=[
                PackedNode(name=node.name, labels=node.labels, pods=sorted(loads[node.name].pods))
                for node in members[row.name]
            ],
            fullness=_fullness(members[row.name], loads),
            runner_up=runner_up(row.options, row.rest.get("option_prices", ())),
            packer=row.packer,
            plan_cost=row.plan_cost,
            lower_bound=row.lower_bound,
            revision=row.from_revision,
            time=times[row.from_revision],
        )
        for row in rows
    ]
    return Slice(items, last)


def _purchase(node_row: Any) -> dict[str, Any]:
    return node_row.rest.get("purchase") or {}


def _loads(view: View, node_rows: Sequence[Any]) -> dict[str, _Load]:
    loads = {row.name: _Load() for row in node_rows}
    # As in the engine, room is held back only for the DaemonSet pods that have not been reported yet.
    held_back = {row.name: Counter(_purchase(row).get("daemon_requests", {})) for row in node_rows}
    running = select(pods.c.node, pods.c.name, pods.c.spec).where(view.holds(pods), pods.c.phase.is_(None))
    tenants = list(view.lookup(running, pods.c.node, loads))
    facts = select(specs.c.digest, specs.c.requests, specs.c.spec["controller"].as_string())
    classes = {
        digest: (requests | {"pods": 1}, (controller or "").startswith("DaemonSet/"))
        for digest, requests, controller in view.lookup(facts, specs.c.digest, {pod.spec for pod in tenants})
    }
    for node, name, spec in tenants:
        requests, is_daemon = classes[spec]
        loads[node].pods.append(name)
        loads[node].requested.update(requests)
        if is_daemon:
            held_back[node].subtract(requests)
    for node, amounts in held_back.items():
        loads[node].requested.update(+amounts)
    return loads


def _fullness(node_rows: Sequence[Any], loads: dict[str, _Load]) -> dict[str, float]:
    allocatable, requested = Counter[str](), Counter[str]()
    for node in node_rows:
        allocatable.update(node.allocatable)
        requested.update(loads[node.name].requested)
    return {name: round(requested[name] / amount, 4) for name, amount in allocatable.items() if amount}
