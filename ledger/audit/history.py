"""The lists that only grow: clusters and requests."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    cast,
    literal,
    select,
    tuple_,
)

from ledger.audit.events import names_objects, search, searched_span
from ledger.audit.paging import Key, NotFound, Slice, View, by_name, by_time, cut, time_of, timestamp
from ledger.event_index.tags import Scope, read_positions, tag_number
from ledger.store.events import CHUNK_EVENTS, Place, texts_at
from models.items import ClusterItem, RequestItem
from models.tables import Moment, batches, clusters, event_tags, requests

_REQUESTS = select(
    requests.c.sequence,
    requests.c.id,
    requests.c.status,
    requests.c.idempotency_key,
    requests.c.submitter,
    requests.c.created_at,
    requests.c.finished_at,
    requests.c.revision,
    requests.c.error,
)
# Built once, since every waiting client runs it.
_ONE_REQUEST = (
    _REQUESTS.add_columns(clusters.c.name.label("cluster"), cast(requests.c.result, Text).label("result"))
    .join_from(requests, clusters)
    .where(requests.c.id == bindparam("id"))
)
_TAG_ROWS = select(*event_tags.c["tag", "revision", "positions"])
_FIRST_WINDOW, _LARGEST_WINDOW = 8, 64  # in batches
_MOST_WINDOW_EVENTS = 50_000


class _Cause(msgspec.Struct):
    request: str | None = None


_decode_cause = msgspec.json.Decoder(_Cause).decode


def list_clusters(
    connection: Connection, after: Key, limit: int, visible: frozenset[str] | None = None
) -> Slice[ClusterItem]:
    query = select(clusters).where(clusters.c.name > after.name).order_by(clusters.c.name)
    if visible is not None:
        query = query.where(clusters.c.name.in_(visible))
    rows, last = cut(connection.execute(query.limit(limit + 1)).all(), limit, by_name)
    items = [
        ClusterItem(name=row.name, revision=row.revision, created=timestamp(row.created_at)) for row in rows
    ]
    return Slice(items, last)


def read_request(
    connection: Connection, request_id: str, visible: frozenset[str] | None = None, owner: str | None = None
) -> tuple[RequestItem, str | None]:
    """A request, and its result as the JSON text that was stored. With an `owner`, only that token's."""
    row = connection.execute(_ONE_REQUEST, {"id": request_id}).first()
    if (
        row is None
        or (visible is not None and row.cluster not in visible)
        or (owner and row.submitter != f"token:{owner}")
    ):
        raise NotFound(f"There is no request with the id {request_id}.")
    return _request_item(row, row.cluster), row.result


def list_requests(
    view: View, after: Key, limit: int, idempotency_key: str | None = None
) -> Slice[RequestItem]:
    """Oldest first. A filter on objects takes the requests that caused an event which passes it."""
    filters = view.filters
    query = _REQUESTS.where(requests.c.cluster_id == view.cluster_id)
    if idempotency_key is not None:
        query = query.where(requests.c.idempotency_key == idempotency_key)
    if names_objects(filters):
        return _list_causes(view, after, limit, query, keyed=idempotency_key is not None)
    if filters.request is not None:
        query = query.where(requests.c.id == filters.request)
    if filters.submitter is not None:
        query = query.where(requests.c.submitter == filters.submitter)
    if filters.until is not None:
        query = query.where(requests.c.created_at < filters.until)
    if not view.is_present:
        query = query.where(requests.c.revision <= view.revision, *_arrived_by_revision(view))
    # One lower bound, so that the index is entered at the later of the two.
    start = time_of(after), int(after.name) if _is_sequence(after.name) else 0
    if filters.since is not None:
        start = max(start, (filters.since, 0))
    order = requests.c.created_at, requests.c.sequence
    query = query.where(tuple_(*order) > tuple_(literal(start[0], Moment), literal(start[1], BigInteger)))
    count = select(literal(limit + 1)).scalar_subquery()  # see FIRST_ROWS
    found = view.connection.execute(query.order_by(*order).limit(count)).all()
    rows, last = cut(found, limit, lambda row: by_time(row.created_at, str(row.sequence)))
    return Slice([_request_item(row, view.cluster) for row in rows], last)


def _is_sequence(text: str) -> bool:
    return text.isdecimal() and len(text) < 19


def _arrived_by_revision(view: View) -> list[ColumnElement[bool]]:
    """Ends the scan: a request that a batch took was stored before that batch, and so before the next."""
    following = batches.c.cluster_id == view.cluster_id, batches.c.revision == view.revision + 1
    time = view.connection.scalar(select(batches.c.time).where(*following))
    return [] if time is None else [requests.c.created_at <= time]


def _list_causes(
    view: View, after: Key, limit: int, query: Select[*tuple[Any, ...]], *, keyed: bool
) -> Slice[RequestItem]:
    if keyed:
        ids = [row.id for row in view.connection.execute(query)]
        if not ids or view.filters.request not in (None, *ids):
            return Slice([], None)
        view = replace(view, filters=replace(view.filters, request=ids[0]))
    found = list(islice(_causes(view, after), limit + 1))
    page, last = cut(found, limit, lambda entry: Key(major=entry[0][0], minor=entry[0][1]))
    return Slice([_request_item(row, view.cluster) for _, row in page], last)


def _causes(view: View, after: Key) -> Iterator[tuple[Place, Any]]:
    """Each request at the first of its events that passes the filters, so that no page repeats it."""
    scope, first = searched_span(view, after)
    beginning = searched_span(view, Key())[1]
    seen: set[str] = set()
    for window in _windows(search(scope, view.filters, first)):
        places = _first_places(view, scope, window, seen)
        seen.update(places)
        rows = {row.id: row for row in view.lookup(_REQUESTS, requests.c.id, places)}
        for request in sorted(rows, key=places.__getitem__):
            place, row = places[request], rows[request]
            # Only a request that was taken before this page begins can have been on an earlier one.
            if first > beginning and (row.revision or 0, 0) < first:
                earliest, those = next(search(scope, replace(view.filters, request=request), beginning))
                if (earliest, min(those)) != place:
                    continue
            yield place, row


def _windows(found: Iterator[tuple[int, set[int]]]) -> Iterator[dict[int, set[int]]]:
    """Batches to look into together, more each time, so that a short page reads little."""
    window: dict[int, set[int]] = {}
    size, events = _FIRST_WINDOW, 0
    for revision, positions in found:
        window[revision] = positions
        events += len(positions)
        if len(window) == size or events >= _MOST_WINDOW_EVENTS:
            yield window
            window, size, events = {}, min(2 * size, _LARGEST_WINDOW), 0
    if window:
        yield window


def _first_places(view: View, scope: Scope, window: dict[int, set[int]], seen: set[str]) -> dict[str, Place]:
    """Where each request not yet seen has its first event among these. It empties `window`.

    Most are caused by the batch's own requests. For the rest, each round reads one row of events a batch.
    """
    places: dict[str, Place] = {}
    taken = select(batches.c.revision, batches.c.requests).where(batches.c.cluster_id == view.cluster_id)
    met = {
        (request, revision)
        for revision, ids in view.lookup(taken, batches.c.revision, window)
        if len(ids) <= len(window[revision])
        for request in ids
    }
    while True:
        tags = {(tag_number(view.cluster_id, ("request", each)), at): each for each, at in met if window[at]}
        rows = _TAG_ROWS.where(event_tags.c.revision.between(min(window), max(window)))
        for tag, revision, text in view.lookup(rows, event_tags.c.tag, {tag for tag, _ in tags}):
            if (tag, revision) in tags and (caused := window[revision] & read_positions(text)):
                window[revision] -= caused
                request, place = tags[tag, revision], (revision, min(caused))
                places[request] = min(place, places.get(request, place))
        near = [(revision, each) for revision, left in window.items() if left for each in _take_chunk(left)]
        if not near:
            return {request: place for request, place in places.items() if request not in seen}
        met = set()
        for place, raw in texts_at(scope, near):
            if (request := _decode_cause(raw).request) is not None:
                places[request] = min(place, places.get(request, place))
                met.add((request, place[0]))


def _take_chunk(positions: set[int]) -> list[int]:
    """The first, and those that share its row of storage and so are read at no further cost."""
    start = min(positions)
    near = sorted(positions.intersection(range(start, start - start % CHUNK_EVENTS + CHUNK_EVENTS)))
    positions.difference_update(near)
    return near


def _request_item(row: Any, cluster: str) -> RequestItem:
    return RequestItem(
        id=row.id,
        cluster=cluster,
        status=row.status,
        idempotency_key=row.idempotency_key,
        submitter=row.submitter,
        created=timestamp(row.created_at),
        finished=row.finished_at and timestamp(row.finished_at),
        revision=row.revision,
        error=row.error,
    )
