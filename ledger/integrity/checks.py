"""The reads behind `podstow verify`. Each takes a connection whose transaction sees one moment."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from sqlalchemy import Connection, func, select

from ledger.event_index.tags import Scope
from ledger.formats import require_known
from ledger.store.events import placed_events
from models import tables
from models.batches import Event
from models.specs import MAX_AMOUNT
from models.tables import allocations, batches, clusters, held_at, requests

_PAGE = 5000


def cluster_names(connection: Connection) -> list[str]:
    """Raises TooNew for any of them, since they share their pod specs."""
    formats = dict(
        connection.execute(select(clusters.c.name, clusters.c.format).order_by(clusters.c.name)).all()
    )
    for name, stored_format in formats.items():
        require_known(name, stored_format)
    return list(formats)


def event_pages(
    connection: Connection, cluster_id: int, after_revision: int = 0
) -> Iterator[list[tuple[int, int, Event]]]:
    """A cluster's events after a revision, in order, each with its revision and position."""
    events = placed_events(Scope(connection, cluster_id, MAX_AMOUNT), after_revision)
    while page := list(islice(events, _PAGE)):
        yield page


def present_allocations(connection: Connection, cluster_id: int) -> set[tuple[str, str]]:
    query = select(allocations.c.sandbox, allocations.c.pod).where(
        allocations.c.cluster_id == cluster_id, held_at(allocations)
    )
    return {(sandbox, pod) for sandbox, pod in connection.execute(query)}


def overlaps(connection: Connection, cluster_id: int) -> Iterator[str]:
    """Each time that a pod had two rows at once: two nodes, or two holders."""
    for table, pod, what in (
        (tables.pods, tables.pods.c.name, "rows"),
        (allocations, allocations.c.pod, "holders"),
    ):
        following = func.lead(table.c.from_revision).over(partition_by=pod, order_by=table.c.from_revision)
        spans = (
            select(pod.label("pod"), table.c.until_revision, following.label("following"))
            .where(table.c.cluster_id == cluster_id)
            .subquery()
        )
        clashing = select(spans.c.pod, spans.c.following).where(
            spans.c.following < func.coalesce(spans.c.until_revision, spans.c.following + 1)
        )
        for name, revision in connection.execute(clashing):
            yield f"pod {name} has two {what} at revision {revision}"


def request_breaches(
    connection: Connection,
    cluster_id: int,
    revision: int,
    open_requests: set[str],
    *,
    drained: bool,
    oldest: int = 0,
) -> Iterator[str]:
    """Every request must have been taken by one batch at most, and have the status that follows from it."""
    taken, revisions, numbers = Counter[str](), {}, []
    for number, ids in connection.execute(
        select(batches.c.revision, batches.c.requests).where(batches.c.cluster_id == cluster_id)
    ):
        if number >= oldest:
            numbers.append(number)
        if number > oldest:
            taken.update(ids)
            revisions.update(dict.fromkeys(ids, number))
    if sorted(numbers) != list(range(first := oldest or 1, revision + 1)):
        yield f"the cluster is at revision {revision}, and its batches are not numbered {first} to that"
    answered = requests.c.result.is_not(None)
    rows = select(requests.c.id, requests.c.status, requests.c.revision, answered).where(
        requests.c.cluster_id == cluster_id
    )
    for request, status, recorded, has_result in connection.execute(rows):
        times = taken.pop(request, 0)
        if recorded is not None and 0 < recorded <= oldest:
            # A pruned batch took it.
            times += 1
            revisions[request] = recorded
        if times > 1:
            yield f"request {request} was decided {times} times"
        elif recorded != revisions.get(request) or (
            status != "failed" and (status == "queued") == bool(times)
        ):
            yield f"request {request} is {status} at revision {recorded}, not {revisions.get(request)}"
        elif (status == "done") != has_result:
            yield f"request {request} is {status} and has {'a' if has_result else 'no'} result"
        elif (status == "packing") != (request in open_requests):
            yield f"request {request} is {status}, which the cluster's open requests contradict"
        elif drained and status in ("queued", "packing"):
            yield f"request {request} is still {status}"
    for request in sorted(taken):
        yield f"request {request} was decided at revision {revisions[request]}, and is not stored"
