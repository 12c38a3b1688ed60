"""Room for the pod's requests, under any resource name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Reach
from scheduler.framework.refusal import (
    ANY_POD_LEFT,
    Refusal,
)
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD
from scheduler.state.table import ALL, NodeTable, Numbers, Rows

NAME = "NodeResourcesFit"


@lru_cache(1024)
def _reason(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


def _room(nodes: NodeTable, resource: str, amount: int) -> Check:
    column = nodes.column(resource)

    def passes(rows: Rows) -> Numbers:
        if amount <= column.least_free:
            return nodes.everywhere if rows is ALL else nodes.everywhere[rows]
        return column.free[rows] >= amount

    return Check(_reason(resource), passes, Reach.NODE, always_reported=True)


def _with_kept_room(
    check: Check, context: PlacementContext, own: list[int], resource: str, amount: int
) -> Check:
    """The room that a bought node keeps for DaemonSets is kept for this very pod."""

    def fits(row: int) -> bool:
        node = context.nodes.nodes[row]
        load = context.state.index.loads.get(node.name, NO_LOAD)
        return load.free(node, resource) + load.held_back(node, resource) >= amount

    def passes(rows: Rows) -> Numbers:
        if isinstance(rows, int):
            return fits(rows) if rows in own else check.passes(rows)
        mask = check.passes(ALL).copy()
        mask[own] = [fits(row) for row in own]
        return mask

    return replace(check, passes=passes)


def _daemon_and_nodes(pod: PodClass) -> tuple[str, list[str]]:
    """The DaemonSet controller ties each of its pods to a node by name."""
    kind, _, name = pod.spec.controller.partition("/")
    fields = (each for term in pod.spec.node_terms or () for each in term.fields if each.operator == "In")
    nodes = [node for each in fields for node in each.values] if kind == "DaemonSet" else []
    return f"{pod.spec.namespace}/{name}", nodes


@dataclass(frozen=True)
class NodeResourcesFit:
    ignored: frozenset[str] = frozenset()  # extended resources that something else accounts for
    ignored_groups: frozenset[str] = frozenset()  # likewise, by the part of the name before the slash
    name = NAME

    def counts(self, resource: str) -> bool:
        group, slash, _ = resource.partition("/")
        return not slash or (resource not in self.ignored and group not in self.ignored_groups)

    def needs(self, pod: PodClass) -> list[tuple[str, int]]:
        """The amounts that a node must have free, the pod's slot first."""
        requests = sorted(pod.spec.requests.items())
        if self.ignored or self.ignored_groups:
            requests = [each for each in requests if self.counts(each[0])]
        return [("pods", 1), *requests]

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        needs, rows = self.needs(pod), context.nodes.rows
        checks = [_room(context.nodes, resource, amount) for resource, amount in needs]
        if pod.spec.node_terms:
            daemon, nodes = _daemon_and_nodes(pod)
            if context.state.get("DaemonSet", daemon) and (own := [rows[n] for n in nodes if n in rows]):
                return [
                    _with_kept_room(each, context, own, *n) for each, n in zip(checks, needs, strict=True)
                ]
        return checks

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        # A daemon's pod may also take room that is not free, but kept for it.
        is_daemon = bool(_daemon_and_nodes(pod)[1])
        for need in self.needs(pod):
            if is_daemon:
                yield Refusal(NAME, _reason(need[0]), pod.digest, (ANY_POD_LEFT,), resolvable=True)
            else:
                yield Refusal(NAME, _reason(need[0]), resolvable=True, need=need)
