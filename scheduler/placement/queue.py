"""The order in which pods get their turn."""

import heapq
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, groupby, takewhile
from math import inf
from typing import Generic, TypeVar

from scheduler.framework.context import Classes
from scheduler.framework.runs import SHORTEST_RUN
from scheduler.state.classes import PodClass

T = TypeVar("T")


@dataclass(eq=False)
class Line(Generic[T]):
    """Pods that get the same verdict, so that when the first cannot go, none can."""

    pod: PodClass
    priority: int
    entries: deque[tuple[int, T]] = field(default_factory=deque)  # each with its place in the order


def line_up(entries: Iterable[tuple[Hashable, PodClass, int, int, T]]) -> list[Line[T]]:
    """Make lines from (line key, class, priority, place in the order, item)."""
    lines: dict[Hashable, Line[T]] = {}
    for key, pod, priority, place, item in sorted(entries, key=lambda entry: entry[3]):
        line = lines.get(key)
        if line is None:
            line = lines[key] = Line(pod, priority)
        line.entries.append((place, item))
    return list(lines.values())


class _Hopeful(Generic[T]):
    """Stuck lines, by the classes that could help them, so that a chain of pods takes linear time."""

    def __init__(self, helpers: Callable[[PodClass], Iterable[Classes]]) -> None:
        self._helpers = helpers
        self.lines: dict[Line[T], int] = {}  # each with its number in the order of getting stuck
        self._numbers = count()
        self._unfiled: list[Line[T]] = []
        self._waiting: dict[Classes, list[Line[T]]] = {}
        self._sets: dict[PodClass, list[Classes]] = {}

    def add(self, line: Line[T]) -> None:
        self.lines[line] = next(self._numbers)
        self._unfiled.append(line)

    def wake(self, landed: set[PodClass]) -> list[Line[T]]:
        """Take out the lines that these classes could help."""
        while landed and self._unfiled:
            line = self._unfiled.pop()
            for classes in self._helpers(line.pod):
                for pod in () if classes in self._waiting else classes:
                    self._sets.setdefault(pod, []).append(classes)
                self._waiting.setdefault(classes, []).append(line)
        woken = set()
        for classes in {classes for pod in landed for classes in self._sets.get(pod, ())}:
            woken.update(self._waiting[classes])
            self._waiting[classes] = []
        return sorted(filter(self.lines.__contains__, woken), key=self.lines.pop)


def serve(
    lines: Iterable[Line[T]],
    attempt: Callable[[PodClass, T], bool],
    helpers: Callable[[PodClass], Iterable[Classes]],
    may_be_helped: Callable[[PodClass], bool] = lambda pod: pod.depends_on_others,
    attempt_run: Callable[[PodClass, Iterator[T]], int] | None = None,
) -> list[Line[T]]:
    """Give every pod its turn, by priority and then by place, and return the lines that are stuck.

    An attempt is true when the pod is dealt with, so that the next in its line may go.
    A long run of one line is offered to `attempt_run` first, which says how many it dealt with.
    A stuck line gets another turn when pods that can help it have landed, before any lower priority does.
    """
    stuck: list[Line[T]] = []
    hopeful = _Hopeful[T](helpers)
    for _, level in groupby(sorted(lines, key=lambda line: -line.priority), key=lambda line: line.priority):
        ready = list(level)
        while ready:
            landed, blocked = _round(ready, attempt, attempt_run)
            for line in blocked:
                (hopeful.add if may_be_helped(line.pod) else stuck.append)(line)
            ready = hopeful.wake(landed)
    return sorted([*stuck, *hopeful.lines], key=lambda line: (-line.priority, line.entries[0][0]))


def _before(end: float, line: Line[T]) -> Iterator[T]:
    return (item for _, item in takewhile(lambda entry: entry[0] < end, line.entries))


def _round(
    lines: list[Line[T]],
    attempt: Callable[[PodClass, T], bool],
    attempt_run: Callable[[PodClass, Iterator[T]], int] | None,
) -> tuple[set[PodClass], list[Line[T]]]:
    # Only a line that has had a turn goes on the heap, which so stays small when most lines hold one pod.
    firsts = [(-line.priority, line.entries[0][0], position) for position, line in enumerate(lines)]
    firsts.sort(reverse=True)
    heap: list[tuple[int, int, int]] = []
    landed: set[PodClass] = set()
    blocked = []
    while firsts or heap:
        is_first = firsts and (not heap or firsts[-1] < heap[0])
        rank, _, position = firsts.pop() if is_first else heapq.heappop(heap)
        line = lines[position]
        served = 0
        if attempt_run and len(line.entries) >= SHORTEST_RUN:
            # The run ends where it is another line's turn.
            end = min((place for other, place, _ in (*firsts[-1:], *heap[:1]) if other == rank), default=inf)
            if line.entries[SHORTEST_RUN - 1][0] < end:
                served = attempt_run(line.pod, _before(end, line))
        if not served and not attempt(line.pod, line.entries[0][1]):
            blocked.append(line)
            continue
        landed.add(line.pod)
        for _ in range(served or 1):
            line.entries.popleft()
        if line.entries:
            heapq.heappush(heap, (rank, line.entries[0][0], position))
    return landed, blocked
