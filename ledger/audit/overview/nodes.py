"""How full the nodes are. Pods are counted by class in SQL, so none is read by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import func, select

from ledger.audit.paging import View
from models.labels import INSTANCE_TYPE, NODE_POOL, ZONE
from models.overview import Box, DrawnPacking, NodeMap, Plan, Plans, ResourceColumns, Tenants, Unlisted
from models.results import runner_up
from models.specs import Resources
from models.tables import nodes, packings, pods, specs
from models.usual_labels import capacity_type_of

BOXES_PER_PACKING = 60


@dataclass(slots=True)
class _Load:
    pods: int = 0
    tenants: list[tuple[int, Resources]] = field(default_factory=list)
    overhead: Counter[str] = field(default_factory=Counter)

    def requested(self) -> Resources:
        total = dict(self.overhead)
        for count, requests in self.tenants:
            for name, amount in requests.items():
                total[name] = total.get(name, 0) + count * amount
        return total


_NODES = select(
    *nodes.c["name", "planned", "unschedulable", "packing", "node_pool", "instance_type", "price"],
    *nodes.c["allocatable", "labels"],
    nodes.c.rest["purchase", "daemon_requests"].label("daemon_requests"),
    nodes.c.rest["purchase", "retiring"].as_string().label("retiring"),
    nodes.c.rest["purchase", "interrupted"].as_boolean().label("interrupted"),
)
_CLASSES_ON_NODES = (
    select(pods.c.node, pods.c.spec, func.count())
    .where(pods.c.node.is_not(None), pods.c.phase.is_(None))
    .group_by(pods.c.node, pods.c.spec)
)


def read_node_map(view: View) -> NodeMap:
    rows = view.connection.execute(_NODES.where(view.holds(nodes)).order_by(nodes.c.name)).all()
    loads = _loads(view, rows, view.connection.execute(_CLASSES_ON_NODES.where(view.holds(pods))).all())
    requested = [loads[row.name].requested() for row in rows]
    offered = {name for row in rows for name, amount in row.allocatable.items() if amount}
    return NodeMap(
        revision=view.revision,
        names=[row.name for row in rows],
        planned=[row.planned for row in rows],
        unschedulable=[row.unschedulable for row in rows],
        closed=[bool(row.retiring or row.interrupted) for row in rows],
        pods=[loads[row.name].pods for row in rows],
        node_pool=[row.node_pool or row.labels.get(NODE_POOL) for row in rows],
        instance_type=[row.instance_type or row.labels.get(INSTANCE_TYPE) for row in rows],
        zone=[row.labels.get(ZONE) for row in rows],
        capacity_type=[capacity_type_of(row.labels) for row in rows],
        price=[row.price for row in rows],
        resources={
            name: ResourceColumns(
                requested=[amounts.get(name, 0) for amounts in requested],
                allocatable=[row.allocatable.get(name, 0) for row in rows],
            )
            for name in _commonest(offered, rows)
        },
    )


def _commonest(resources: set[str], node_rows: Sequence[Any], most: int = 24) -> list[str]:
    """A column for a resource of each node's own would make the reply grow with the square of the nodes."""
    nodes_with = Counter(name for row in node_rows for name in row.allocatable if name in resources)
    return sorted(sorted(resources, key=lambda name: (-nodes_with[name], name))[:most])


def read_plans(view: View, offset: int, limit: int) -> Plans:
    total = view.connection.scalar(select(func.count()).where(view.holds(packings))) or 0
    newest = select(packings).where(view.holds(packings)).order_by(packings.c.from_revision.desc())
    newest = newest.order_by(packings.c.price.desc(), packings.c.name)
    rows = view.connection.execute(newest.offset(offset).limit(limit)).all()
    bought = list(view.lookup(_NODES.where(view.holds(nodes)), nodes.c.packing, {row.name for row in rows}))
    classes = view.lookup(_CLASSES_ON_NODES.where(view.holds(pods)), pods.c.node, {n.name for n in bought})
    loads = _loads(view, bought, list(classes))
    members = defaultdict(list)
    for node in sorted(bought, key=lambda node: node.name):
        members[node.packing].append(node)
    times = view.times({row.rest["revision"] for row in rows})
    unlisted = _unlisted(view, rows)
    plans: dict[int, Plan] = {}
    for row in rows:
        revision = row.rest["revision"]
        plan = Plan(
            revision=revision,
            time=times.get(revision),
            packer=row.packer,
            pods=row.rest["plan_pods"],
            cost=row.plan_cost,
            lower_bound=row.lower_bound,
            packings=[],
            unlisted=unlisted[revision],
        )
        plans.setdefault(revision, plan)["packings"].append(_packing(row, members[row.name], loads))
    return Plans(revision=view.revision, total=total, plans=list(plans.values()))


def _unlisted(view: View, listed: Sequence[Any]) -> dict[int, Unlisted]:
    """By the revision of each plan that has a packing among those listed."""
    found = {row.rest["revision"]: Unlisted(packings=0, nodes=0, cost=0.0) for row in listed}
    names, bought_at = {row.name for row in listed}, packings.c.rest["revision"].as_integer()
    query = select(*packings.c["name", "price"], bought_at.label("revision"))
    siblings = view.connection.execute(query.where(view.holds(packings), bought_at.in_(found)))
    others = {row.name: row for row in siblings if row.name not in names}
    counted = select(nodes.c.packing, func.count()).where(view.holds(nodes)).group_by(nodes.c.packing)
    for name, count in view.lookup(counted, nodes.c.packing, others):
        part = found[others[name].revision]
        part["packings"] += 1
        part["nodes"] += count
        part["cost"] = round(part["cost"] + count * others[name].price, 9)
    return found


def _packing(row: Any, members: Sequence[Any], loads: dict[str, _Load]) -> DrawnPacking:
    allocatable, requested = Counter[str](), Counter[str]()
    for node in members:
        allocatable.update(node.allocatable)
        requested.update(loads[node.name].requested())
    return DrawnPacking(
        name=row.name,
        node_pool=row.node_pool,
        instance_type=row.instance_type,
        price=row.price,
        runner_up=runner_up(row.options, row.rest.get("option_prices", ())),
        nodes=len(members),
        fullness={name: round(requested[name] / amount, 4) for name, amount in allocatable.items() if amount},
        boxes=[_box(node, loads[node.name]) for node in members[:BOXES_PER_PACKING]],
    )


def _box(node: Any, load: _Load) -> Box:
    sizes: Counter[tuple[tuple[str, int], ...]] = Counter()
    for count, requests in load.tenants:
        sizes[tuple(sorted(requests.items()))] += count
    return Box(
        name=node.name,
        planned=node.planned,
        allocatable=node.allocatable,
        overhead=dict(load.overhead),
        tenants=[Tenants(count=sizes[size], requests=dict(size)) for size in sorted(sizes, reverse=True)],
    )


def _loads(view: View, node_rows: Iterable[Any], counts: Sequence[Any]) -> dict[str, _Load]:
    facts = select(specs.c.digest, specs.c.requests, specs.c.spec["controller"].as_string())
    classes = {
        digest: (requests | {"pods": 1}, (controller or "").startswith("DaemonSet/"))
        for digest, requests, controller in view.lookup(facts, specs.c.digest, {row[1] for row in counts})
    }
    loads: dict[str, _Load] = defaultdict(_Load)
    for node, spec, count in counts:
        requests, is_daemon = classes[spec]
        load = loads[node]
        load.pods += count
        if is_daemon:
            load.overhead.update({name: count * amount for name, amount in requests.items()})
        else:
            load.tenants.append((count, requests))
    for row in node_rows:
        # Room is held back for the DaemonSet pods that have not been reported yet.
        if row.daemon_requests:
            loads[row.name].overhead |= Counter(row.daemon_requests)
    return loads
