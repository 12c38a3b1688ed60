"""The lists of moves and evictions. Each is listed once, by its last row, even after leaving the state."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Select, Table, and_, literal, or_, select, tuple_

from ledger.audit import narrowing
from ledger.audit.paging import Key, Slice, View, by_time, cut, time_of, timestamp
from models.items import EvictionItem, MovedNodeItem, MoveItem
from models.overview import LatestMoves
from models.tables import Moment, batches, evictions, moves

STANDING_SHOWN, ENDED_SHOWN = 100, 20
_STANDING = ("Advised", "Moving")


def list_moves(view: View, after: Key, limit: int) -> Slice[MoveItem]:
    wanted = select(moves).where(_is_last(view, moves, "started_at"), *narrowing.of_moves(view))
    rows, last = _oldest_first(view, wanted, moves.c.started_at, after, limit)
    return Slice(_move_items(view, rows), last)


def latest_moves(view: View) -> LatestMoves:
    present = select(moves).where(view.holds(moves), moves.c.phase.in_(_STANDING))
    # Sorted here: asked for this order, a planner would walk the history.
    standing = sorted(view.connection.execute(present), key=lambda row: (row.started_at, row.name))
    over = or_(moves.c.until_revision.is_not(None), moves.c.phase.not_in(_STANDING))
    ended = select(moves).where(
        moves.c.cluster_id == view.cluster_id, over, _is_last(view, moves, "started_at")
    )
    newest = ended.order_by(moves.c.started_at.desc(), moves.c.name.desc()).limit(ENDED_SHOWN)
    return LatestMoves(
        revision=view.revision,
        standing=_move_items(view, standing[::-1][:STANDING_SHOWN]),
        ended=_move_items(view, view.connection.execute(newest).all()),
    )


def list_evictions(view: View, after: Key, limit: int) -> Slice[EvictionItem]:
    """One that left the state while its pod was still there was cancelled, and is left out."""
    stands = or_(_holds(view, evictions), evictions.c.phase != "Evicting")
    wanted = select(evictions).where(
        evictions.c.asked_at.is_not(None),
        stands,
        _is_last(view, evictions, "move"),
        *narrowing.of_evictions(view),
    )
    rows, last = _oldest_first(view, wanted, evictions.c.asked_at, after, limit)
    times = view.times({row.from_revision for row in rows})
    items: list[EvictionItem] = [
        {
            "pod": row.name,
            "node": row.node,
            "reason": row.reason,
            "for": row.move,
            "phase": row.phase,
            "target": row.target,
            "controller": row.controller,
            "successor": row.successor,
            "asked": timestamp(row.asked_at),
            "ended": row.ended_at and timestamp(row.ended_at),
            "revision": row.from_revision,
            "time": times[row.from_revision],
        }
        for row in rows
    ]
    return Slice(items, last)


def _holds(view: View, table: Table) -> ColumnElement[bool]:
    return or_(table.c.until_revision.is_(None), table.c.until_revision > view.revision)


def _is_last(view: View, table: Table, identity: str) -> ColumnElement[bool]:
    """No row follows it by the view's revision. A name may come again, but with another `identity`."""
    later = table.alias("later")
    following = select(later.c[identity]).where(
        later.c.cluster_id == table.c.cluster_id,
        later.c.name == table.c.name,
        later.c.from_revision == table.c.until_revision,
    )
    # An interrupted prune leaves rows whose batches may be gone.
    ended = and_(
        table.c.until_revision > view.oldest_revision,
        following.scalar_subquery().is_distinct_from(table.c[identity]),
    )
    return and_(table.c.from_revision <= view.revision, or_(_holds(view, table), ended))


def _oldest_first(
    view: View, query: Select[*tuple[Any, ...]], time: Column[Any], after: Key, limit: int
) -> tuple[Sequence[Any], Key | None]:
    table, filters = time.table, view.filters
    # One lower bound, so that the index is entered at the later of the two.
    start = max((time_of(after), after.name), (filters.since or time_of(after), ""))
    order = time, table.c.name
    query = query.where(
        table.c.cluster_id == view.cluster_id,
        tuple_(*order) > tuple_(literal(start[0], Moment), literal(start[1])),
    )
    if filters.until:
        query = query.where(time < filters.until)
    if not view.is_present:  # which ends the scan
        batch = batches.c.cluster_id == view.cluster_id, batches.c.revision == view.revision
        query = query.where(time <= select(batches.c.time).where(*batch).scalar_subquery())
    count = select(literal(limit + 1)).scalar_subquery()  # see FIRST_ROWS
    rows = view.connection.execute(query.order_by(*order).limit(count)).all()
    return cut(rows, limit, lambda row: by_time(getattr(row, time.name), row.name))


def _move_items(view: View, rows: Sequence[Any]) -> list[MoveItem]:
    def is_cut_short(row: Any) -> bool:
        return row.phase in _STANDING and (row.until_revision or view.revision + 1) <= view.revision

    changed = [row.until_revision if is_cut_short(row) else row.from_revision for row in rows]
    times = view.times(set(changed))

    def item(row: Any, revision: int) -> MoveItem:
        move = MoveItem(
            name=row.name,
            reason=row.reason,
            phase=row.phase,
            old=list(map(_node, row.old)),
            new=list(map(_node, row.new)),
            pods=row.pods,
            saving=row.saving,
            cause=row.cause,
            started=timestamp(row.started_at),
            ended=row.ended_at and timestamp(row.ended_at),
            revision=revision,
            time=times[revision],
        )
        if is_cut_short(row):
            move["phase"], move["ended"] = "Withdrawn", times[revision]
        return move

    return list(map(item, rows, changed))


def _node(stored: dict[str, Any]) -> MovedNodeItem:
    return MovedNodeItem(
        name=stored["name"] or None, instance_type=stored["instance_type"], price=stored["price"]
    )
