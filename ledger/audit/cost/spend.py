"""Spend over a period, in lines that add up to the total."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from math import fsum

from ledger.audit.cost.period import Period
from ledger.audit.cost.prices import NodeLife, Quoter, price_nodes
from ledger.audit.cost.shares import Payer, Stint, Tenancy, share_out
from ledger.audit.cost.tenants import selects_pods, tenancies_by_node
from ledger.audit.paging import View, timestamp
from models.rounding import apportion
from models.spend import DECIMALS, LineKind, Spend, SpendLine, UnpricedNode

_BY_NODE = ("node_pool", "instance_type")
_UNIT: int = 10**DECIMALS
_ORDER: tuple[LineKind, ...] = ("group", "ungrouped", "daemonsets", "idle")

Line = tuple[LineKind, str | None]


def sum_spend(view: View, by: str, now: datetime, quote: Quoter) -> Spend:
    """`by` is node_pool, instance_type, namespace or label:KEY. The view is of the present."""
    period = Period(view, now)
    lives = price_nodes(view, period, quote)
    whole_nodes = not selects_pods(view.filters)
    costs: defaultdict[Line, float] = defaultdict(float, {("idle", None): 0.0} if whole_nodes else {})
    node_costs: defaultdict[Line, float] = defaultdict(float)
    counted: dict[str, NodeLife] = {}
    # Summed apart from the lines, so that no grouping can move the total's last digit.
    total = estimated = 0.0
    for name, tenancies in _with_tenancies(view, period, lives, by):
        if not whole_nodes and not any(each.wanted and each.start < each.end for each in tenancies):
            continue
        life = counted[name] = lives[name]
        for stint in life.stints if whole_nodes and by in _BY_NODE else ():
            costs.setdefault(_node_line(stint, by), 0.0)
            node_costs[_node_line(stint, by)] += stint.cost
        for stint, payer, amount in share_out(life.stints, tenancies):
            if amount and (whole_nodes or (isinstance(payer, Tenancy) and payer.wanted)):
                costs[_line(stint, payer, by)] += amount
                total += amount
                estimated += amount if stint.estimated else 0
    priced_hours = fsum(stint.end - stint.start for life in counted.values() for stint in life.stints)
    units = round(total * _UNIT)
    return Spend(
        cluster=view.cluster,
        since=timestamp(period.since),
        until=timestamp(period.until),
        by=by,
        total=units / _UNIT,
        lines=_rounded(units, costs, node_costs),
        node_hours=round(priced_hours, DECIMALS),
        estimated=round(estimated * _UNIT) / _UNIT,
        awaited_hours=round(fsum(life.awaited_hours for life in counted.values()), DECIMALS),
        unpriced=[
            UnpricedNode(name=name, hours=round(life.unpriced_hours, DECIMALS), reason=life.lack)
            for name, life in sorted(counted.items())
            if life.lack
        ],
    )


def _with_tenancies(
    view: View, period: Period, nodes: Collection[str], by: str
) -> Iterator[tuple[str, list[Tenancy]]]:
    empty = set(nodes)
    label = by.removeprefix("label:") if by.startswith("label:") else None
    for node, tenancies in tenancies_by_node(view, period, label) if nodes else ():
        if node in empty:
            empty.remove(node)
            yield node, tenancies
    for node in sorted(empty):
        yield node, []


def _line(stint: Stint, payer: Payer, by: str) -> Line:
    if not isinstance(payer, Tenancy):
        return ("idle" if payer == "idle" else "daemonsets"), None
    if payer.is_daemon:
        return "daemonsets", None
    if by in _BY_NODE:
        return _node_line(stint, by)
    return _group(payer.spec.namespace if by == "namespace" else payer.labels.get(by.removeprefix("label:")))


def _node_line(stint: Stint, by: str) -> Line:
    return _group(stint.node_pool if by == "node_pool" else stint.instance_type)


def _group(name: str | None) -> Line:
    return ("ungrouped" if name is None else "group"), name


def _rounded(units: int, costs: dict[Line, float], node_costs: dict[Line, float]) -> list[SpendLine]:
    lines = sorted(costs)
    parts = dict(zip(lines, apportion(units, [costs[line] for line in lines]), strict=True))
    wholes = dict(zip(node_costs, apportion(units, list(node_costs.values())), strict=True))
    return [
        SpendLine(
            kind=line[0],
            name=line[1],
            cost=parts[line] / _UNIT,
            node_cost=wholes[line] / _UNIT if line in wholes else None,
        )
        for line in sorted(lines, key=lambda line: (_ORDER.index(line[0]), -parts[line]))
    ]
