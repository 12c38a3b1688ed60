"""The list of quotas, with what each namespace uses of them."""

import msgspec
from sqlalchemy import select

from ledger.audit import narrowing
from ledger.audit.paging import Key, Slice, View, cut
from models.items import QuotaItem
from models.quotas import QuotaStatus, QuotaUse
from models.tables import objects

_STATUSES = select(objects).where(objects.c.kind == QuotaStatus.__name__)


def list_quotas(view: View, after: Key, limit: int) -> Slice[QuotaItem]:
    """A key is a namespace, and how many of its quotas have been listed."""
    wanted = _STATUSES.where(*narrowing.of_quotas(view))
    begun = view.lookup(wanted.where(view.holds(objects)), objects.c.name, [after.name] if after.name else [])
    rows = [*begun, *view.following(wanted, objects, after.name, limit + 1)]
    found = [
        (Key(row.name, number), row, use)
        for row in rows
        for number, use in enumerate(msgspec.convert(row.rest["quotas"], list[QuotaUse]), 1)
        if row.name != after.name or number > after.major
    ]
    page, last = cut(found, limit, lambda entry: entry[0])
    times = view.times({row.from_revision for _, row, _ in page})
    items = [
        QuotaItem(
            kind=use.kind,
            name=use.name,
            namespace=row.name,
            used=use.used,
            min=use.least,
            max=use.most,
            borrowed=use.borrowed,
            held_back=use.held_back,
            waiting=row.rest.get("waiting", 0),
            revision=row.from_revision,
            time=times[row.from_revision],
        )
        for _, row, use in page
    ]
    return Slice(items, last)
