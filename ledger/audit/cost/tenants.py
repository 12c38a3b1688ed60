"""Which pods held room on which node through a period, and which of them the filters ask for."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from sqlalchemy import select

from ledger.audit.cost.period import Period
from ledger.audit.cost.shares import Tenancy
from ledger.audit.filters import Filters
from ledger.audit.labels import selects
from ledger.audit.paging import View
from ledger.store.specs import read_specs
from models.specs import PodSpec
from models.tables import allocations, pods, requests, specs

_POD_FILTERS = ("namespace", "selector", "pod", "pool", "sandbox", "request", "submitter")
_ROWS_AT_ONCE = 5000


def selects_pods(filters: Filters) -> bool:
    return any(getattr(filters, name) is not None for name in _POD_FILTERS)


def tenancies_by_node(view: View, period: Period) -> Iterator[tuple[str, list[Tenancy]]]:
    """One node at a time. Unwanted pods come too, since they bear on what the wanted ones pay."""
    for node, found in groupby(_tenancies(view, period), itemgetter(0)):
        yield node, [tenancy for _, tenancy in found]


def _tenancies(view: View, period: Period) -> Iterator[tuple[str, Tenancy]]:
    filters, holdings = view.filters, _holdings(view, period)
    columns = "node", "name", "spec", "pool", "request", "from_revision", "until_revision"
    query = (
        select(*(pods.c[name] for name in columns))
        .where(period.overlaps(pods), pods.c.node.is_not(None), pods.c.phase.is_(None))
        .order_by(pods.c.node, pods.c.name, pods.c.from_revision)
    )
    if filters.node is not None:
        query = query.where(pods.c.node == filters.node)
    known: dict[str, PodSpec] = {}
    for rows in view.connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
        needed = {row.spec for row in rows}
        known = {digest: known[digest] for digest in needed & known.keys()}
        known |= read_specs(view.connection, needed - known.keys())
        selected = _selected(view, needed)
        submitted = _submitted(view, {row.request for row in rows if row.request})
        for row in rows:
            (start, end), spec = period.span(row), known[row.spec]
            wanted = (
                _passes(filters, row, spec)
                and (selected is None or row.spec in selected)
                and (submitted is None or row.request in submitted)
            )
            if not wanted or holdings is None:
                yield row.node, Tenancy(start, end, spec, wanted)
                continue
            held = holdings.get(row.name, ())
            cuts = {start, end, *(time for span in held for time in span if start < time < end)}
            for begin, finish in pairwise(sorted(cuts)):
                yield row.node, Tenancy(begin, finish, spec, any(got <= begin < gave for got, gave in held))


def _passes(filters: Filters, row: Any, spec: PodSpec) -> bool:
    return (
        filters.namespace in (None, spec.namespace)
        and filters.pod in (None, row.name)
        and filters.pool in (None, row.pool)
        and filters.request in (None, row.request)
    )


def _selected(view: View, digests: set[str]) -> set[str] | None:
    """Those of the specs that the filter's selector matches."""
    if view.filters.selector is None:
        return None
    matching = select(specs.c.digest).where(selects(view.filters.selector, specs.c.labels))
    return {row.digest for row in view.lookup(matching, specs.c.digest, digests)}


def _submitted(view: View, request_ids: set[str]) -> set[str] | None:
    """Those of the requests that the filter's submitter sent."""
    if view.filters.submitter is None:
        return None
    theirs = select(requests.c.id).where(requests.c.submitter == view.filters.submitter)
    return {row.id for row in view.lookup(theirs, requests.c.id, request_ids)}


def _holdings(view: View, period: Period) -> dict[str, list[tuple[float, float]]] | None:
    """When the filter's sandbox held each of its pods."""
    if view.filters.sandbox is None:
        return None
    query = select(allocations).where(
        period.overlaps(allocations), allocations.c.sandbox == view.filters.sandbox
    )
    held = defaultdict(list)
    for row in view.connection.execute(query):
        held[row.pod].append(period.span(row))
    return held
