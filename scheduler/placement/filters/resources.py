"""Room for the pod's requests, under any resource name."""

from dataclasses import dataclass

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Reach
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD
from scheduler.state.table import ALL, NodeTable, Numbers, Rows

NAME = "NodeResourcesFit"


def _room(reason: str, nodes: NodeTable, resource: str, amount: int) -> Check:
    column = nodes.column(resource)

    def passes(rows: Rows) -> Numbers:
        if amount <= column.least_free:
            return nodes.everywhere if rows is ALL else nodes.everywhere[rows]
        return column.free[rows] >= amount

    return Check(reason, passes, Reach.NODE)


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

    return Check(check.reason, passes, Reach.NODE)


def _daemons_own_rows(pod: PodClass, context: PlacementContext) -> list[int]:
    """The DaemonSet controller ties each of its pods to a node by name."""
    kind, _, name = pod.spec.controller.partition("/")
    if kind != "DaemonSet" or not context.state.get(kind, f"{pod.spec.namespace}/{name}"):
        return []
    fields = (each for term in pod.spec.node_terms or () for each in term.fields if each.operator == "In")
    return [context.nodes.rows[node] for each in fields for node in each.values if node in context.nodes.rows]


@dataclass(frozen=True)
class NodeResourcesFit:
    ignored: frozenset[str] = frozenset()  # extended resources that something else accounts for
    ignored_groups: frozenset[str] = frozenset()  # likewise, by the part of the name before the slash
    name = NAME

    def counts(self, resource: str) -> bool:
        group, slash, _ = resource.partition("/")
        return not slash or (resource not in self.ignored and group not in self.ignored_groups)

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        checks = [_room("Too many pods", context.nodes, "pods", 1)]
        for resource, amount in sorted(pod.spec.requests.items()):
            if "/" not in resource or self.counts(resource):
                checks.append(_room(f"Insufficient {resource}", context.nodes, resource, amount))
        if pod.spec.node_terms and (own := _daemons_own_rows(pod, context)):
            wanted = [
                ("pods", 1),
                *(each for each in sorted(pod.spec.requests.items()) if self.counts(each[0])),
            ]
            return [
                _with_kept_room(check, context, own, *each)
                for check, each in zip(checks, wanted, strict=True)
            ]
        return checks
