"""Where what was recorded and what a replay made part, down to the field."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from ledger.db.database import to_json
from ledger.integrity.recorded_rows import RowChanges
from models.batches import Batch, Event, Plan
from models.errors import printable

_LONGEST_VALUE = 120


class Mismatch(NamedTuple):
    table: str
    object: str
    field: str
    recorded: str
    replayed: str


def compare(table: str, subject: str, recorded: object, replayed: object, field: str = "") -> list[Mismatch]:
    """Both sides count as the JSON that would be stored."""
    if recorded == replayed:
        return []
    plain = (msgspec.json.decode(to_json(side)) for side in (recorded, replayed))
    return [Mismatch(table, subject, *each) for each in _fields(field, *plain)]


def _fields(path: str, recorded: Any = None, replayed: Any = None) -> Iterator[tuple[str, str, str]]:
    if recorded == replayed:
        return
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key in recorded | replayed:
            yield from _fields(f"{path}.{key}".removeprefix("."), recorded.get(key), replayed.get(key))
    elif isinstance(recorded, list) and isinstance(replayed, list) and recorded and replayed:
        # Only the first: one item more would shift all that follow it.
        pairs = enumerate(zip(recorded, replayed, strict=False))
        if (index := next((index for index, (one, other) in pairs if one != other), None)) is None:
            yield path, f"{len(recorded)} items", f"{len(replayed)} items"
        else:
            yield from _fields(f"{path}[{index}]", recorded[index], replayed[index])
    else:
        yield path, _shown(path, recorded), _shown(path, replayed)


def _shown(path: str, value: object) -> str:
    if value is None:
        return "nothing"
    text = to_json(value)
    # A template holds env values and commands.
    if "template" in path.split(".") or "template" in text.split('"'):
        return "a value that is not shown"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def compare_events(recorded: Sequence[Event], replayed: Sequence[Event]) -> list[Mismatch]:
    if recorded == replayed:
        return []
    ours, theirs = _by_object(recorded), _by_object(replayed)
    found = []
    for key in ours | theirs:
        one, other = ours.get(key), theirs.get(key)
        if one and other:
            found += compare("events", key[0], one, other)
        else:
            sides = (f"event {each.type}" if each else "no event" for each in (one, other))
            found.append(Mismatch("events", key[0], "", *sides))
    return found or compare("events", "", [key[0] for key in ours], [key[0] for key in theirs], "order")


def _by_object(events: Sequence[Event]) -> dict[tuple[str, str, int], Event]:
    """Paired by object and type, so that one event more or less does not shift the rest."""
    seen = Counter[tuple[str, str]]()
    keyed = {}
    for event in events:
        key = f"{event.kind} {event.name}", event.type
        keyed[*key, seen[key]] = event
        seen[key] += 1
    return keyed


def compare_rows(stored: RowChanges, planned: RowChanges) -> list[Mismatch]:
    found = [Mismatch(*key, "", "two rows", "one at most") for key in sorted(stored.doubled)]
    for key in stored.begun | planned.begun:
        one, other = stored.begun.get(key), planned.begun.get(key)
        if one and other:
            found += compare(*key, one, other)
        else:
            found.append(
                Mismatch(*key, "", *("a new row" if each else "no new row" for each in (one, other)))
            )
    for key in sorted(stored.ended ^ planned.ended):
        sides = ("a row ends" if key in each.ended else "no row ends" for each in (stored, planned))
        found.append(Mismatch(*key, "until_revision", *sides))
    return found


def compare_index(stored: RowChanges, planned: RowChanges) -> list[Mismatch]:
    found = compare("event_chunks", "", stored.chunks, planned.chunks, "count")
    tags = {tag: stored.tags.get(tag) for tag in planned.tags}
    for pod, position in stored.pod_events.items():
        found += compare("pods", f"Pod {pod}", position, planned.pod_events.get(pod), "event_position")
    return found + compare("event_tags", "", tags, planned.tags, "positions")


def compare_answers(stored: Mapping[str, Mapping[str, Any]], batch: Batch, plan: Plan) -> list[Mismatch]:
    taken = {request.id: request.changes for request in batch.requests}
    found = []
    for request_id, outcome in plan.outcomes.items():
        subject = f"request {request_id}"
        if (row := stored.get(request_id)) is None:
            found.append(Mismatch("requests", subject, "", "no row", outcome.status))
            continue
        expected: dict[str, object] = {}
        if (changes := taken.get(request_id)) is not None:
            expected |= {"revision": plan.revision, "objects": len(changes.apply) + len(changes.delete)}
        if outcome.status != "packing":
            expected |= {
                "status": outcome.status,
                "finished_revision": plan.revision,
                "result": outcome.result,
                "error": outcome.error and printable(outcome.error),
            }
        elif (row["finished_revision"] or 0) <= plan.revision:
            expected |= {"status": "packing", "finished_revision": None, "result": None}
        found += compare("requests", subject, {name: row[name] for name in expected}, expected)
    return found


def unreadable(table: str, subject: str, error: Exception) -> Mismatch:
    return Mismatch(table, subject, "", f"something that cannot be read ({cause(error)})", "nothing")


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:300]
