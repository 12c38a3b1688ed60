"""Which pods held room on which node through a period, and which of them the filters ask for."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from sqlalchemy import select

from ledger.audit.cost.period import Period, unindexed
from ledger.audit.cost.shares import Tenancy
from ledger.audit.filters import Filters
from ledger.audit.paging import View
from ledger.store.specs import read_specs
from models.selectors import matches
from models.specs import Labels, PodSpec
from models.tables import pods, requests, sandboxes

_POD_FILTERS = ("namespace", "selector", "pod", "pool", "sandbox", "request", "submitter")
_ROWS_AT_ONCE = 5000


class _Holding(NamedTuple):
    start: float
    end: float
    labels: Labels
    owner: str | None
    sandbox: str


def selects_pods(filters: Filters) -> bool:
    return any(getattr(filters, name) is not None for name in _POD_FILTERS)


def tenancies_by_node(view: View, period: Period, by: Sequence[str]) -> Iterator[tuple[str, list[Tenancy]]]:
    """One node at a time. Unwanted pods come too, since they bear on what the wanted ones pay."""
    for node, found in groupby(_tenancies(view, period, by), itemgetter(0)):
        yield node, [tenancy for _, tenancy in found]


def _tenancies(view: View, period: Period, by: Sequence[str]) -> Iterator[tuple[str, Tenancy]]:
    filters, holdings = view.filters, _holdings(view, period, by)
    columns = "node", "name", "spec", "pool", "request", "from_revision", "until_revision"
    node = unindexed(pods.c.node)
    query = (
        select(*(pods.c[name] for name in columns))
        .where(period.overlaps(pods), node.is_not(None), pods.c.phase.is_(None))
        .order_by(node, pods.c.name, pods.c.from_revision)
    )
    if filters.node is not None:
        query = query.where(node == filters.node)
    known: dict[str, PodSpec] = {}
    for rows in view.connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
        needed = {row.spec for row in rows}
        known = {digest: known[digest] for digest in needed & known.keys()}
        known |= read_specs(view.connection, needed - known.keys())
        submitters = _submitters(view, rows) if filters.submitter or "submitter" in by else {}
        for row in rows:
            spec = known[row.spec]
            passes = _passes(filters, row, spec)
            for start, end, holding in _stretches(*period.span(row), holdings.get(row.name, ())):
                claimed = holding.labels if holding else None
                # While a claim token holds a pod, it pays, whoever's request made the pod.
                submitter = (
                    f"token:{holding.owner}" if holding and holding.owner else submitters.get(row.request)
                )
                sandbox = holding.sandbox if holding else None
                wanted = (
                    passes
                    and filters.sandbox in (None, sandbox)
                    and filters.submitter in (None, submitter)
                    and (filters.selector is None or matches(filters.selector, spec.labels | (claimed or {})))
                )
                yield row.node, Tenancy(start, end, spec, wanted, claimed, sandbox, submitter)


def _stretches(
    start: float, end: float, holdings: Sequence[_Holding]
) -> Iterator[tuple[float, float, _Holding | None]]:
    """The span, cut where the pod changed hands. The holdings are in order, and do not overlap."""
    for index in range(bisect_right(holdings, start, key=attrgetter("end")), len(holdings)):
        if (holding := holdings[index]).start >= end:
            break
        if start < holding.start:
            yield start, holding.start, None
        yield max(start, holding.start), min(end, holding.end), holding
        start = holding.end
    if start < end:
        yield start, end, None


def _passes(filters: Filters, row: Any, spec: PodSpec) -> bool:
    return (
        filters.namespace in (None, spec.namespace)
        and filters.pod in (None, row.name)
        and filters.pool in (None, row.pool)
        and filters.request in (None, row.request)
    )


def _submitters(view: View, rows: Sequence[Any]) -> dict[str, str | None]:
    """Who sent each request that made one of these pods."""
    ids = {row.request for row in rows if row.request}
    return {
        row.id: row.submitter
        for row in view.lookup(select(*requests.c["id", "submitter"]), requests.c.id, ids)
    }


def _holdings(view: View, period: Period, by: Sequence[str]) -> dict[str, list[_Holding]]:
    """When each pod was held by a sandbox that bears on the filters, or on the groupings."""
    filters = view.filters
    keys = {each.key for each in filters.selector or ()}
    keys.update(each.removeprefix("label:") for each in by if each.startswith("label:"))
    needs_name, needs_owner = filters.sandbox or "sandbox" in by, filters.submitter or "submitter" in by
    if not (keys or needs_name or needs_owner):
        return {}
    parts = (sandboxes.c.rest[name].label(name) for name in ("pods", "labels", "owner"))
    query = select(*sandboxes.c["name", "from_revision", "until_revision"], *parts).where(
        period.overlaps(sandboxes)
    )
    if filters.sandbox is not None:
        query = query.where(unindexed(sandboxes.c.name) == filters.sandbox)
    held = defaultdict(list)
    for row in view.connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
        labels = {key: value for key, value in (row.labels or {}).items() if key in keys}
        holding = _Holding(*period.span(row), labels, row.owner, row.name)
        if holding.start < holding.end and (labels or needs_name or (needs_owner and row.owner)):
            for pod in row.pods or ():
                held[pod].append(holding)
    return {pod: sorted(spans, key=attrgetter("start")) for pod, spans in held.items()}
