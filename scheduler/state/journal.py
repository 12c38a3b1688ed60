"""The changes made to a state since its last commit."""

from collections.abc import Iterator
from typing import NamedTuple

from models.batches import Event
from models.records import Pod, Record


class Entry(NamedTuple):
    event: Event
    before: Record | None


class Reader:
    """Gives each entry of a journal once, so that a step can look at just what changed since it last ran."""

    def __init__(self, journal: list[Entry], skipping: range = range(0)) -> None:
        self._journal = journal
        self._skipping = skipping
        self._seen = 0

    def skip(self) -> None:
        self._seen = len(self._journal)

    def unread(self) -> list[Entry]:
        entries = self._journal[max(self._seen, self._skipping.stop) :]
        if self._seen < self._skipping.start:
            entries[:0] = self._journal[self._seen : self._skipping.start]
        self._seen = len(self._journal)
        return entries


_ARRIVALS = frozenset({"pod.applied", "pod.created"})
_FIRST_VERDICTS = frozenset({"pod.placed", "pod.waiting"})


def events(journal: list[Entry]) -> Iterator[Event]:
    """The events worth storing. A pod's arrival is left out when its verdict follows and says it all."""
    arrivals: dict[str, int] = {}
    superseded: set[int] = set()
    for position, (event, before) in enumerate(journal):
        if event.kind == "Pod":
            arrival = arrivals.pop(event.name, None)
            # One that takes the pod off a node stays: another pod may be given that room before its verdict.
            vacates = isinstance(before, Pod) and before.node is not None
            if event.type in _ARRIVALS and event.detail is None and not vacates:
                arrivals[event.name] = position
            elif arrival is not None and event.type in _FIRST_VERDICTS:
                superseded.add(arrival)
    return (event for position, (event, _) in enumerate(journal) if position not in superseded)


def net_rows(journal: list[Entry]) -> list[tuple[Record | None, Record | None]]:
    """Each changed object as it was before the first entry and after the last."""
    rows: dict[tuple[str, str], tuple[Record | None, Record | None]] = {}
    for event, before in journal:
        key = event.kind, event.name
        earlier = rows.get(key)
        rows[key] = (earlier[0] if earlier else before), event.record
    return [(before, after) for before, after in rows.values() if before != after]
