"""Look-ups over the moves under way, and over those that ended lately."""

from datetime import datetime, timedelta

from sortedcontainers import SortedList

from models.disruption import Eviction, Move
from scheduler.state.multimap import MultiMap

# An ended move or eviction stays in the state for so long, which keeps its nodes and pods from the next.
REMEMBERED_FOR = timedelta(hours=1)
Timers = SortedList[tuple[datetime, str]]


def file_timer(timers: Timers, time: datetime | None, name: str, present: bool) -> None:
    if time is not None:
        (timers.add if present else timers.remove)((time, name))


class MoveIndex:
    def __init__(self) -> None:
        self.by_phase: MultiMap[str, str] = MultiMap()
        self.evictions: MultiMap[str, str] = MultiMap()  # by move, until the pod has left
        self.targets: MultiMap[str, str] = MultiMap()  # the evictions that are not done, by target
        self.awaited: MultiMap[tuple[str, str], str] = MultiMap()  # with no successor yet, by controller
        self.surges: MultiMap[str, str] = MultiMap()  # spare warm pods that have a successor already, by pool
        self.moved: MultiMap[str, str] = MultiMap()  # evictions by successor
        self.deadlines: Timers = SortedList()
        self.hold_deadlines: Timers = SortedList()
        self.ended_moves: Timers = SortedList()
        self.ended_evictions: Timers = SortedList()

    def file_move(self, move: Move, present: bool) -> None:
        self.by_phase.file(move.phase, move.name, present)
        file_timer(self.deadlines, move.deadline, move.name, present)
        file_timer(self.ended_moves, move.ended and move.ended + REMEMBERED_FOR, move.name, present)

    def file_eviction(self, eviction: Eviction, present: bool) -> None:
        name, spec, phase = eviction.name, eviction.spec, eviction.phase
        file_timer(self.ended_evictions, eviction.ended and eviction.ended + REMEMBERED_FOR, name, present)
        if eviction.reason == "Preemption":
            return
        if phase in ("Planned", "Evicting"):
            self.evictions.file(eviction.move, name, present)
        if phase != "Done":
            self.targets.file(eviction.target, name, present)
        if eviction.successor:
            self.moved.file(eviction.successor, name, present)
            if phase == "Planned":
                self.surges.file(f"{spec.namespace}/{spec.controller.partition('/')[2]}", name, present)
        elif phase in ("Evicting", "Gone"):
            self.awaited.file((spec.namespace, spec.controller), name, present)
        file_timer(self.hold_deadlines, eviction.deadline, name, present)
