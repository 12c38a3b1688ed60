"""The list of a cluster's records as they are stored, for programs that mirror it."""

from typing import Any

import msgspec

from ledger.audit.paging import Key, Slice, View, cut
from ledger.formats import require_known
from ledger.store.rows import KINDS, record_from, select_kind
from models.records import Record


def list_objects(
    view: View, after: Key, limit: int, kind: str | None, name: str | None, templates: bool
) -> Slice[dict[str, Any]]:
    """By kind, and then by name. Raises TooNew."""
    require_known(view.cluster, view.format)
    first_kind, _, last_name = after.name.partition("/")
    found: list[Record] = []
    for each in [kind] if kind else sorted(KINDS):
        if each >= first_kind and len(found) <= limit:
            table, query = select_kind(each)
            if name is not None:
                query = query.where(table.c.name == name)
            rows = view.following(
                query, table, last_name if each == first_kind else "", limit + 1 - len(found)
            )
            found += (record_from(each, row) for row in rows)
    page, last = cut(found, limit, lambda record: Key(f"{record.kind}/{record.name}"))
    items = msgspec.to_builtins(page)
    if not templates:
        for item in items:
            item.pop("template", None)
    return Slice(items, last)
