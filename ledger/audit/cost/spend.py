"""Spend over a period, in lines that add up to the total."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from math import fsum

from ledger.audit.cost.groups import Grouping, Line, line_of
from ledger.audit.cost.period import Period, history_begins
from ledger.audit.cost.prices import NodeLife, Quoter, price_nodes
from ledger.audit.cost.shares import Tenancy, share_out
from ledger.audit.cost.tenants import selects_pods, tenancies_by_node
from ledger.audit.paging import View, keep_to_indexes, timestamp
from models.rounding import apportion
from models.spend import DECIMALS, LineKind, Spend, SpendLine, UnpricedNode

_UNIT: int = 10**DECIMALS
_ORDER: tuple[LineKind, ...] = ("group", "ungrouped", "daemonsets", "idle")


def sum_spend(views: Sequence[View], by: Sequence[str], now: datetime, quote: Quoter) -> Spend:
    """The views are of the present and have the same filters. `by` is from `parse_groupings`."""
    # No total may begin where one of its clusters has been pruned.
    kept_from = max((history_begins(view, now) for view in views if view.oldest_revision), default=None)
    sums, periods = _Sums(Grouping(by)), []
    for view in views:
        keep_to_indexes(view.connection)
        since = view.filters.since or kept_from
        periods.append(period := Period(replace(view, filters=replace(view.filters, since=since)), now))
        sums.add(view, period, price_nodes(view, period, quote))
    units, lives = round(fsum(sums.totals) * _UNIT), sums.counted.values()
    return Spend(
        cluster=",".join(view.cluster for view in views),
        since=timestamp(min((period.since for period in periods), default=now)),
        until=timestamp(max((period.until for period in periods), default=now)),
        by=",".join(by),
        total=units / _UNIT,
        lines=sums.lines(units),
        node_hours=round(fsum(stint.end - stint.start for life in lives for stint in life.stints), DECIMALS),
        estimated=round(fsum(sums.estimates) * _UNIT) / _UNIT,
        awaited_hours=round(fsum(life.awaited_hours for life in lives), DECIMALS),
        unpriced=[
            UnpricedNode(
                name=name, hours=round(life.unpriced_hours, DECIMALS), reason=life.lack, cluster=cluster
            )
            for (cluster, name), life in sorted(sums.counted.items())
            if life.lack
        ],
    )


class _Sums:
    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        self._costs: defaultdict[Line, float] = defaultdict(float)
        self._hours: defaultdict[Line, float] = defaultdict(float)
        self._node_costs: defaultdict[Line, float] = defaultdict(float)
        self._whole_nodes = False
        self.counted: dict[tuple[str, str], NodeLife] = {}
        # Kept apart from the lines, so that no grouping can move the last digit of whole nodes' total.
        self.totals: list[float] = []
        self.estimates: list[float] = []

    def add(self, view: View, period: Period, lives: dict[str, NodeLife]) -> None:
        grouping = self._grouping
        whole_nodes = self._whole_nodes = not selects_pods(view.filters)
        for name, tenancies in _with_tenancies(view, period, lives, grouping.by):
            if not whole_nodes and not any(each.wanted and each.start < each.end for each in tenancies):
                continue
            life = self.counted[view.cluster, name] = lives[name]
            stints = list(grouping.cut(life.stints, period, view.cluster, name))
            for stint in stints if whole_nodes and grouping.of_nodes_alone else ():
                self._costs.setdefault(line_of(stint.names), 0.0)
                self._node_costs[line_of(stint.names)] += stint.cost
            charged = [(stint, stint.cost) for stint in life.stints if whole_nodes]
            for stint, payer, amount in share_out(stints, tenancies):
                if amount and (whole_nodes or (isinstance(payer, Tenancy) and payer.wanted)):
                    line = grouping.line(stint, payer)
                    self._costs[line] += amount
                    self._hours[line] += amount / stint.price
                    if not whole_nodes:
                        charged.append((stint, amount))
            self.totals.append(fsum(amount for _, amount in charged))
            self.estimates.append(fsum(amount for stint, amount in charged if stint.estimated))

    def lines(self, units: int) -> list[SpendLine]:
        costs, by = self._costs, self._grouping.by
        if self._whole_nodes and all(kind != "idle" for kind, _ in costs):
            costs["idle", self._grouping.nameless] = 0.0
        lines = sorted(costs, key=lambda line: (line[0], [(name is None, name) for name in line[1]]))
        parts = dict(zip(lines, apportion(units, [costs[line] for line in lines]), strict=True))
        wholes = dict(zip(self._node_costs, apportion(units, list(self._node_costs.values())), strict=True))

        def rank(line: Line) -> tuple[int, str, int]:
            day = line[1][by.index("day")] if "day" in by else None
            return _ORDER.index(line[0]), day or "", -parts[line]

        return [
            SpendLine(
                kind=kind,
                name=",".join(name or "" for name in names) if kind == "group" else None,
                cost=parts[kind, names] / _UNIT,
                node_cost=wholes[kind, names] / _UNIT if (kind, names) in wholes else None,
                groups=dict(zip(by, names, strict=True)),
                node_hours=round(self._hours[kind, names], DECIMALS),
            )
            for kind, names in sorted(lines, key=rank)
        ]


def _with_tenancies(
    view: View, period: Period, nodes: Collection[str], by: Sequence[str]
) -> Iterator[tuple[str, list[Tenancy]]]:
    empty = set(nodes)
    for node, tenancies in tenancies_by_node(view, period, by) if nodes else ():
        if node in empty:
            empty.remove(node)
            yield node, tenancies
    for node in sorted(empty):
        yield node, []
