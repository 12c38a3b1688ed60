"""What each filter means on each list of the state, as SQL conditions. docs/api.md has the same in words.

Nothing here is a join, whose order the planner would choose. A table that grows with history is reached
only by its key, and any other is read once, so a condition costs at most by the size of the cluster.
"""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import JSON, ColumnElement, Select, Table, and_, case, false, func, or_, select, true
from sqlalchemy import column as sql_column

from ledger.audit.filters import Filters
from ledger.audit.labels import in_namespace, selects
from ledger.audit.paging import View
from models.labels import INSTANCE_TYPE
from models.tables import (
    allocations,
    batches,
    evictions,
    held_at,
    moves,
    nodes,
    objects,
    packings,
    pods,
    pools,
    requests,
    sandboxes,
    specs,
)

Condition = ColumnElement[bool]
Conditions = Iterator[Condition]

_RUNNING = pods.c.phase.is_(None)
_NOT_OF_MOVES = ("sandbox", "request", "submitter")


class Meaningless(Exception):
    """A filter was given to a list that it cannot narrow."""

    def __init__(self, field: str, refused: tuple[str, ...]) -> None:
        others = (each.name for each in fields(Filters) if each.name not in (*refused, "event_types"))
        taken = ", ".join(others)
        super().__init__(f"has no meaning for this list, which takes {taken}")
        self.field = field


def refuse(filters: Filters, *refused: str) -> None:
    for field in refused:
        if getattr(filters, field) is not None:
            raise Meaningless(field, refused)


def of_pods(view: View) -> Conditions:
    wanted = view.filters
    yield from _named(view, pods, wanted.pod)
    yield from _requested(view, pods)
    yield from _changed(view, pods.c.from_revision)
    yield from _hosted(view, pods.c.node)
    if wanted.selector:
        fits = select(selects(wanted.selector, specs.c.labels)).where(specs.c.digest == pods.c.spec)
        yield fits.scalar_subquery().is_(true())
    if wanted.pool:
        yield pods.c.pool == wanted.pool
    if wanted.sandbox:
        held = _among(view, pods.c.name, allocations.c.pod, allocations.c.sandbox == wanted.sandbox)
        # A sandbox also waits for the pods that its pool grew by for it, until they have a node.
        awaited = pods.c.rest[("cause", "sandbox")].as_string() == wanted.sandbox
        yield or_(held, case((pods.c.node.is_(None), awaited), else_=false()))


def of_sandboxes(view: View) -> Conditions:
    wanted = view.filters
    yield from _named(view, sandboxes, wanted.sandbox)
    yield from _requested(view, sandboxes)
    yield from _changed(view, sandboxes.c.from_revision)
    if wanted.selector:
        yield selects(wanted.selector, sandboxes.c.rest, "labels")
    if wanted.pool:
        yield sandboxes.c.pool == wanted.pool
    held = [allocations.c.pod == wanted.pod] if wanted.pod else []
    if hosted := list(_hosted(view, pods.c.node)):
        # By its key: `holds` would search the past anew for each pod.
        version = held_at(pods, None if view.is_present else view.revision)
        key = pods.c.cluster_id == view.cluster_id, pods.c.name == allocations.c.pod
        fits = select(and_(*hosted)).where(version, *key)
        held.append(fits.correlate(allocations).scalar_subquery().is_(true()))
    if held:
        yield _among(view, sandboxes.c.name, allocations.c.sandbox, *held)


def of_quotas(view: View) -> Conditions:
    refuse(
        view.filters, "selector", "pod", "node", "pool", "sandbox", "instance_type", "request", "submitter"
    )
    if view.filters.namespace:
        yield objects.c.name == view.filters.namespace
    yield from _changed(view, objects.c.from_revision)


def of_pools(view: View) -> Conditions:
    wanted = view.filters
    yield from _named(view, objects, wanted.pool)
    if wanted.selector:
        yield selects(wanted.selector, objects.c.rest, "labels")
    if wanted.sandbox:
        yield _among(view, objects.c.name, sandboxes.c.pool, sandboxes.c.name == wanted.sandbox)
    if members := list(of_pods(_only(view, "pod", "node", "instance_type", "request", "submitter"))):
        yield _among(view, objects.c.name, pods.c.pool, _RUNNING, pods.c.pool.is_not(None), *members)
    # A pool last changed when its settings or its counts did, whichever is later.
    if wanted.since:
        time = _time(view, objects.c.from_revision)
        counted = _time(view, pools.c.from_revision) >= wanted.since
        yield or_(time >= wanted.since, _among(view, objects.c.name, pools.c.name, counted))
    if wanted.until:
        counted = _time(view, pools.c.from_revision) >= wanted.until
        yield _time(view, objects.c.from_revision) < wanted.until
        yield ~_among(view, objects.c.name, pools.c.name, counted)


def of_nodes(view: View) -> Conditions:
    wanted = view.filters
    yield from _changed(view, nodes.c.from_revision)
    if wanted.node:
        yield nodes.c.name == wanted.node
    if wanted.instance_type:
        yield _is_of_type(wanted.instance_type)
    if wanted.selector:
        yield selects(wanted.selector, nodes.c.labels)
    if tenants := list(of_pods(_only(view, "namespace", "pod", "pool", "sandbox", "request", "submitter"))):
        yield _among(view, nodes.c.name, pods.c.node, _RUNNING, *tenants)


def of_packings(view: View) -> Conditions:
    yield from _changed(view, packings.c.from_revision)
    untimed = replace(view, filters=replace(view.filters, since=None, until=None))
    if members := list(of_nodes(untimed)):
        yield _among(view, packings.c.name, nodes.c.packing, *members)


def of_moves(view: View) -> Conditions:
    """`since` and `until` are left to the list, which is in the order of time. So it is for evictions."""
    wanted = view.filters
    refuse(wanted, *_NOT_OF_MOVES)
    for field, value in (("name", wanted.node), ("instance_type", wanted.instance_type)):
        if value:
            yield or_(*(_has_member(view, column, field, value) for column in moves.c["old", "new"]))
    if evicted := list(of_evictions(_only(view, "namespace", "selector", "pod", "pool"))):
        ours = evictions.c.cluster_id == moves.c.cluster_id, evictions.c.move == moves.c.name
        found = select(evictions.c.move).where(*ours, evictions.c.from_revision <= view.revision, *evicted)
        yield found.limit(1).scalar_subquery().is_not(None)


def of_evictions(view: View) -> Conditions:
    wanted = view.filters
    refuse(wanted, *_NOT_OF_MOVES)
    yield from _named(view, evictions, None)
    if wanted.pod:
        yield or_(evictions.c.name == wanted.pod, evictions.c.successor == wanted.pod)
    if wanted.selector:
        yield selects(wanted.selector, evictions.c.rest, "spec", "labels")
    if wanted.pool:
        namespace, _, name = wanted.pool.partition("/")
        yield and_(in_namespace(evictions.c.name, namespace), evictions.c.controller == f"Pool/{name}")
    if wanted.node:
        yield or_(evictions.c.node == wanted.node, evictions.c.target == wanted.node)
    if wanted.instance_type:
        key = nodes.c.cluster_id == view.cluster_id, nodes.c.name.in_([evictions.c.node, evictions.c.target])
        found = select(nodes.c.name).where(*key, nodes.c.instance_type == wanted.instance_type)
        yield found.limit(1).scalar_subquery().is_not(None)


def _has_member(view: View, column: ColumnElement[Any], field: str, value: str) -> Condition:
    """Whether a JSON list has an object with this value in this field."""
    unnest = func.json_each if view.connection.dialect.name == "sqlite" else func.json_array_elements
    members = unnest(column).table_valued(sql_column("value", JSON))
    return select(members.c.value).where(members.c.value[field].as_string() == value).exists()


def _only(view: View, *names: str) -> View:
    return replace(view, filters=Filters(**{name: getattr(view.filters, name) for name in names}))


def _named(view: View, table: Table, name: str | None) -> Conditions:
    if view.filters.namespace:
        yield in_namespace(table.c.name, view.filters.namespace)
    if name:
        yield table.c.name == name


def _requested(view: View, table: Table) -> Conditions:
    if view.filters.request:
        yield table.c.request == view.filters.request
    if view.filters.submitter:
        submitter = select(requests.c.submitter).where(requests.c.id == table.c.request).scalar_subquery()
        yield submitter == view.filters.submitter


def _changed(view: View, revision: ColumnElement[int]) -> Conditions:
    if view.filters.since:
        yield _time(view, revision) >= view.filters.since
    if view.filters.until:
        yield _time(view, revision) < view.filters.until


def _time(view: View, revision: ColumnElement[int]) -> ColumnElement[Any]:
    batch = batches.c.cluster_id == view.cluster_id, batches.c.revision == revision
    return select(batches.c.time).where(*batch).scalar_subquery()


def _hosted(view: View, node: ColumnElement[str]) -> Conditions:
    if view.filters.node:
        yield node == view.filters.node
    if view.filters.instance_type:
        yield _among(view, node, nodes.c.name, _is_of_type(view.filters.instance_type))


def _is_of_type(instance_type: str) -> Condition:
    return func.coalesce(nodes.c.instance_type, nodes.c.labels[INSTANCE_TYPE].as_string()) == instance_type


def _among(view: View, value: ColumnElement[str], column: Any, *conditions: Condition) -> Condition:
    """Whether a state table has the value in this column, in a row that meets the conditions."""
    found: Select[Any] = select(column).where(view.holds(column.table), *conditions)
    # IS TRUE keeps PostgreSQL from making a join of it: the subquery is run once, and hashed.
    return value.in_(found.distinct().correlate(None)).is_(true())
