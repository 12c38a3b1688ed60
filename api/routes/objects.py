"""A cluster's records, for programs that mirror it."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from api.access import require_write_access
from api.context import context_of
from api.cursors import decode_cursor, encode_cursor
from api.parameters import ClusterName, ObjectListOptions, refuse_repeats
from api.replies import invalid, refusals, reply
from ledger.audit.objects import list_objects as read_objects
from ledger.audit.paging import Key, NotReached, keep_to_indexes, open_view
from models.items import ObjectPage
from tasks.intake import check_names

router = APIRouter(prefix="/v1/clusters", tags=["Lists"])


@router.get("/{cluster}/objects", response_model=ObjectPage, responses=refusals(404, 410, 422, 503))
async def list_objects(
    request: Request, cluster: ClusterName, options: Annotated[ObjectListOptions, Query()]
) -> Response:
    """Every object as events show it, by kind and name. All pages show the same revision."""
    check_names(cluster, None)
    refuse_repeats(request)
    if options.templates:
        require_write_access(request, "Templates may hold secrets, so they need")
    context, listing = context_of(request), f"{cluster}/objects/{options.kind or ''}/{options.name or ''}"
    cursor, at = decode_cursor(listing, options.after), options.moment(datetime.now(UTC))
    if cursor and isinstance(at, int) and at != cursor.revision:
        raise invalid("query", "at", f"`after` continues a list at revision {cursor.revision}")

    def read_page() -> Response:
        with context.runtime.database.read() as connection:
            keep_to_indexes(connection)
            view = open_view(connection, cluster, cursor.revision if cursor else at)
            after = cursor.key if cursor else Key()
            found = read_objects(view, after, options.limit, options.kind, options.name, options.templates)
            time = view.times({view.revision}).get(view.revision)
        following = encode_cursor(listing, view.revision, found.last)
        return reply(ObjectPage(revision=view.revision, time=time, items=found.items, next=following))

    try:
        return await context.lists.run(read_page)
    except NotReached as error:
        raise invalid("query", "after" if cursor else "at", str(error)) from None
