"""The list of events, and the search for those that pass the filters."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ledger.audit.filters import Filters
from ledger.audit.paging import Key, Slice, View, cut
from ledger.audit.selecting import NEGATIVE, labelled, shortcuts
from ledger.event_index.pairs import KINDS_BY_FILTER, meetings
from ledger.event_index.tags import AnyOf, Everything, Pacer, Scope, Source, Tag, Tagged, matching
from ledger.store.events import Place, read_texts, texts_at
from ledger.store.timeline import last_revision_before
from models.items import EventItem

PAST_EVERY_POSITION = 2**31 - 1


def list_events(view: View, after: Key, limit: int) -> Slice[EventItem]:
    """Raises Pruned if events have been dropped between `after` and the first that is left."""
    scope, first = searched_span(view, after)
    if not (view.filters.event_types or names_objects(view.filters) or names_causes(view.filters)):
        found = list(islice(read_texts(scope, first, limit + 1), limit + 1))
    else:
        batches_found = search(scope, view.filters, first)
        places = ((revision, each) for revision, positions in batches_found for each in sorted(positions))
        found = list(texts_at(scope, list(islice(places, limit + 1))))
    page, last = cut(found, limit, lambda entry: Key(major=entry[0][0], minor=entry[0][1]))
    times = view.times({revision for (revision, _), _ in page})
    return Slice([_item(place, times[place[0]], msgspec.json.decode(raw)) for place, raw in page], last)


def names_objects(filters: Filters) -> bool:
    asked = (
        filters.namespace,
        filters.pod,
        filters.node,
        filters.pool,
        filters.sandbox,
        filters.instance_type,
    )
    return bool(filters.selector) or any(each is not None for each in asked)


def names_causes(filters: Filters) -> bool:
    return filters.request is not None or filters.submitter is not None


def searched_span(view: View, after: Key) -> tuple[Scope, Place]:
    """Where a page may end and begin, by the view's revision and times and the cursor. Raises Pruned."""
    first = (after.major + 1, 0) if after.minor == PAST_EVERY_POSITION else (after.major, after.minor + 1)
    if after != Key():
        view.require_kept(first[0] - 1)
    first = max(first, (view.oldest_revision + 1, 0))
    last = view.revision
    if view.filters.since is not None:
        first = max(
            first, (last_revision_before(view.connection, view.cluster_id, view.filters.since) + 1, 0)
        )
    if view.filters.until is not None:
        last = min(last, last_revision_before(view.connection, view.cluster_id, view.filters.until))
    return Scope(view.connection, view.cluster_id, last), first


def search(scope: Scope, filters: Filters, first: Place, *tags: Tag) -> Iterator[tuple[int, set[int]]]:
    """From a place on, each batch with the positions that pass the filters and have these tags too."""
    by_filter: defaultdict[str, list[Source]] = defaultdict(list)
    unwanted: list[Source] = []
    if filters.event_types:
        by_filter["type"].append(AnyOf([Tagged(scope, ("type", each)) for each in filters.event_types]))
    for facet, kinds in KINDS_BY_FILTER.items():
        if (name := getattr(filters, facet)) is not None:
            by_filter[facet].append(AnyOf([Tagged(scope, (each, name)) for each in (facet, *kinds)]))
    for term in filters.selector or ():
        (unwanted if term.operator in NEGATIVE else by_filter["selector"]).append(labelled(scope, term))
    wanted = [*(Tagged(scope, tag) for tag in tags), *chain(*by_filter.values())]

    def narrow(revision: int) -> list[Pacer]:
        if rarer := list(shortcuts(scope, filters.selector or (), revision)):
            by_filter["selector"] += rarer
        return [*meetings(scope, by_filter), *rarer]

    for revision, positions in matching(wanted or [Everything(scope)], unwanted, first[0], narrow):
        if revision == first[0]:
            positions.difference_update(range(min(first[1], max(positions) + 1)))
        if positions:
            yield revision, positions


def _item(place: Place, time: str, event: dict[str, Any]) -> EventItem:
    if record := event["record"]:
        # A Pool's or sandbox's template is stored whole, with its env values and commands.
        record.pop("template", None)
    return EventItem(
        revision=place[0],
        position=place[1],
        time=time,
        type=event["type"],
        kind=event["kind"],
        name=event["name"],
        request=event.get("request"),
        detail=event.get("detail"),
        object=record,
    )
