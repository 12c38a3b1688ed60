"""What each event of a batch can be found by. ledger/event_index/tags.py stores and searches the tags."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol

import msgspec
from sqlalchemy import Connection

from ledger.db.statements import select_keys
from ledger.event_index.tags import Tag, outset_tag
from ledger.store.rows import last_pod_events
from models.batches import Plan
from models.disruption import Eviction, Move
from models.labels import INSTANCE_TYPE
from models.records import BatchSandbox, Node, Pod, Record
from models.specs import Labels, PodSpec

_Tagged = defaultdict[Tag, list[int]]
_ByName = defaultdict[str, list[int]]

_SANDBOX_MAKER = "BatchSandbox/"
# Their names may hold a slash that does not follow a namespace.
_NEVER_NAMESPACED = frozenset({"SetAside", "MeasuredSize", "Packing", "InstanceType", "OpenRequest"})


class Known(Protocol):
    """The cluster once the plan is carried out. What it tells need not be read from the database."""

    @property
    def specs(self) -> Mapping[str, PodSpec]: ...

    def get(self, kind: str, name: str) -> Record | None: ...


def tag_events(
    connection: Connection, cluster_id: int, plan: Plan, known: Known | None
) -> dict[Tag, list[int]]:
    """The positions of the events that have each tag, in no order. Call it before any row is ended.

    An event has the tags of its object before and after, so a pod that leaves a node is that node's event.
    """
    tagged: _Tagged = defaultdict(list)
    surroundings = _Surroundings(connection, cluster_id, known)
    _tag_causes(tagged, plan, surroundings)
    others = _tag_others(tagged, plan)
    on_nodes, pooled = _tag_pods(tagged, plan, surroundings)

    types = {each.name: _instance_type(each) for each in others if isinstance(each, Node)}
    types |= surroundings.instance_types(on_nodes.keys() - types.keys())
    for node, positions in on_nodes.items():
        tagged["node", node] += positions
        if instance_type := types.get(node):
            tagged["instance_type", instance_type] += positions
    if pooled:
        holders = {(pod, each.name) for each in others if isinstance(each, BatchSandbox) for pod in each.pods}
        older = {before.name for before, _ in plan.rows if before and before.name in pooled}
        for pod, sandbox in holders.union(surroundings.holders(older)):
            if pod in pooled:
                tagged["sandbox", sandbox] += pooled[pod]
    return tagged


def _tag_causes(tagged: _Tagged, plan: Plan, surroundings: "_Surroundings") -> None:
    start = 0
    by_request: defaultdict[str, list[int]] = defaultdict(list)
    for (event_type, request), alike in groupby(plan.events, attrgetter("type", "request")):
        run = range(start, start := start + len(list(alike)))
        tagged["type", event_type] += run
        if request:
            by_request[request] += run
    submitters = surroundings.submitters(set(by_request))
    for request, positions in by_request.items():
        tagged["request", request] = positions
        if submitter := submitters.get(request):
            tagged["submitter", submitter] += positions


def _tag_others(tagged: _Tagged, plan: Plan) -> list[Record]:
    """For every kind but Pod. Gives each version of those objects."""
    events = [(position, event) for position, event in enumerate(plan.events) if event.kind != "Pod"]
    # An object that has no row in the plan ends the batch as it began it.
    latest = {(event.kind, event.name): event.record for _, event in events}
    for before, after in plan.rows if events else ():
        if (changed := before or after) and not isinstance(changed, Pod):
            latest[changed.kind, changed.name] = before
    versions = []
    for position, event in events:
        key = event.kind, event.name
        tagged[key].append(position)
        for record in filter(None, (latest.get(key), event.record)):
            versions.append(record)
            for tag in _own_tags(record):
                tagged[tag].append(position)
        if _is_outset(latest.get(key), event.record):
            tagged[outset_tag(*key)].append(position)
        latest[key] = event.record
        if event.kind == "BatchSandbox" and event.detail:
            for pod in event.detail.get("pods", ()):
                tagged["pod", pod].append(position)
    return versions


def _is_outset(before: Record | None, after: Record | None) -> bool:
    if isinstance(before, BatchSandbox) and isinstance(after, BatchSandbox):
        return (before.pool, not before.pool_ref) != (after.pool, not after.pool_ref)
    if isinstance(before, Node) and isinstance(after, Node):
        return before.purchase is None and after.purchase is not None
    return before is None and isinstance(after, Node | BatchSandbox)


def _tag_pods(tagged: _Tagged, plan: Plan, surroundings: "_Surroundings") -> tuple[_ByName, _ByName]:
    """Gives the positions by node, and those of pools' pods by pod. Like pods are tagged all at once."""
    by_spec: _ByName = defaultdict(list)
    by_owner: defaultdict[tuple[str, str | None, str | None], list[int]] = defaultdict(list)
    on_nodes: _ByName = defaultdict(list)
    pooled: _ByName = defaultdict(list)
    for position, pod in _pod_versions(tagged, plan):
        by_spec[pod.spec].append(position)
        by_owner[pod.name.partition("/")[0], pod.pool, pod.maker].append(position)
        if pod.node is not None:
            on_nodes[pod.node].append(position)
        if pod.pool is not None:
            pooled[pod.name].append(position)
    for (namespace, pool, maker), positions in by_owner.items():
        tagged["namespace", namespace] += positions
        if pool is not None:
            tagged["pool", pool] += positions
        elif maker is not None and maker.startswith(_SANDBOX_MAKER):
            tagged["sandbox", maker.removeprefix(_SANDBOX_MAKER)] += positions
    for spec, labels in surroundings.labels(by_spec).items():
        for key, value in labels.items():
            tagged["label", f"{key}={value}"] += by_spec[spec]
    return on_nodes, pooled


def _pod_versions(tagged: _Tagged, plan: Plan) -> list[tuple[int, Pod]]:
    """Each event's pod before and after. It also tags the events that no pod's row will name."""
    last = last_pod_events(plan.events)
    begun = {after.name for _, after in plan.rows if type(after) is Pod}
    # A pod that has no row in the plan ends the batch as it began it.
    latest = {name: plan.events[last[name]].record for name in last.keys() - begun}
    latest |= {before.name: before for before, _ in plan.rows if type(before) is Pod}
    versions: list[tuple[int, Pod]] = []
    for position, event in enumerate(plan.events):
        if event.kind == "Pod":
            name, after = event.name, event.record
            if type(before := latest.get(name)) is Pod:
                versions.append((position, before))
            if type(after) is Pod:
                versions.append((position, after))
            if last[name] != position or name not in begun:
                tagged["Pod", name].append(position)
                latest[name] = after
    return versions


def _own_tags(record: Record) -> Iterator[Tag]:
    """Of any kind but Pod."""
    if record.kind in ("Namespace", "QuotaStatus"):
        yield "namespace", record.name
    elif "/" in record.name and record.kind not in _NEVER_NAMESPACED:
        yield "namespace", record.name.partition("/")[0]
    for key, value in getattr(record, "labels", {}).items():
        yield "label", f"{key}={value}"
    if isinstance(record, BatchSandbox) and record.pool:
        yield "pool", record.pool
    if instance_type := _instance_type(record):
        yield "instance_type", instance_type
    if isinstance(record, Move):
        for node in (*record.old, *record.new):
            yield "instance_type", node.instance_type
            if node.name:
                yield "node", node.name
    elif isinstance(record, Eviction):
        yield from _eviction_tags(record)


def _eviction_tags(eviction: Eviction) -> Iterator[Tag]:
    yield from (("node", name) for name in (eviction.node, eviction.target) if name)
    yield from (("label", f"{key}={value}") for key, value in eviction.spec.labels.items())
    if eviction.successor:
        yield "successor", eviction.successor
    kind, _, name = eviction.spec.controller.partition("/")
    if kind == "Pool":
        yield "pool", f"{eviction.spec.namespace}/{name}"


def _instance_type(record: Record | None) -> str | None:
    if isinstance(record, Node):
        return record.purchase.instance_type if record.purchase else record.labels.get(INSTANCE_TYPE)
    return getattr(record, "instance_type", None)


class _Surroundings:
    """The facts about a plan's events that the plan does not hold."""

    def __init__(self, connection: Connection, cluster_id: int, known: Known | None) -> None:
        self._connection = connection
        self._present = f"cluster_id = {cluster_id:d} AND until_revision IS NULL"
        self._known = known

    def submitters(self, requests: set[str]) -> dict[str, str | None]:
        return self._read("SELECT id, submitter FROM requests", "id", requests)

    def labels(self, digests: Collection[str]) -> dict[str, Labels]:
        specs = self._known.specs if self._known else {}
        found = {digest: specs[digest].labels for digest in digests if digest in specs}
        if len(found) == len(digests):
            return found
        query = "SELECT digest, CAST(labels AS text) FROM specs"
        return found | self._read(query, "digest", set(digests) - found.keys(), msgspec.json.decode)

    def instance_types(self, nodes: set[str]) -> dict[str, str | None]:
        if self._known:
            return {name: _instance_type(self._known.get("Node", name)) for name in nodes}
        query = f"SELECT name, instance_type, CAST(labels AS text) FROM {self._now('nodes')}"
        rows = select_keys(self._connection, query, "name", sorted(nodes))
        return {name: bought or msgspec.json.decode(text).get(INSTANCE_TYPE) for name, bought, text in rows}

    def holders(self, pods: set[str]) -> Iterable[tuple[str, str]]:
        return self._read(f"SELECT pod, sandbox FROM {self._now('allocations')}", "pod", pods).items()

    def _now(self, table: str) -> str:
        return f"(SELECT * FROM {table} WHERE {self._present}) present"

    def _read(
        self, query: str, key: str, values: set[str], convert: Callable[[Any], Any] = lambda value: value
    ) -> dict[str, Any]:
        rows = select_keys(self._connection, query, key, sorted(values))
        return {name: convert(value) for name, value in rows}
