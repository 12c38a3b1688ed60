"""Look-ups over gangs. It is false in a cluster that has none, which then pays nothing for them."""

from sortedcontainers import SortedList

from models.gangs import Gang, GangReservation
from scheduler.state.classes import PodClass
from scheduler.state.move_index import Timers, file_timer
from scheduler.state.multimap import MultiMap


class GangIndex:
    def __init__(self) -> None:
        self.named: MultiMap[str, PodClass] = MultiMap()  # classes, by the gang that their pods name
        self.declared: set[str] = set()  # by a workload or a sandbox
        self.known: set[str] = set()  # those with a Gang record
        self.held: MultiMap[str, str] = MultiMap()  # the gang of each member that may not be bound yet
        self.waiting: MultiMap[str, str] = MultiMap()  # pods, by the gang with which they were told to wait
        self.deadlines: Timers = SortedList()
        self.retries: Timers = SortedList()
        self.reservations: Timers = SortedList()

    def __bool__(self) -> bool:
        return bool(self.named or self.declared or self.known)

    def declare(self, name: str, present: bool) -> None:
        (self.declared.add if present else self.declared.discard)(name)

    def file(self, record: Gang | GangReservation, present: bool) -> None:
        name = record.name
        if isinstance(record, GangReservation):
            file_timer(self.reservations, record.until, name, present)
            return
        (self.known.add if present else self.known.discard)(name)
        for pod in record.held:
            self.held.file(pod, name, present)
        file_timer(self.deadlines, record.deadline, name, present)
        file_timer(self.retries, record.retry_at, name, present)
