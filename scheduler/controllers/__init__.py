"""Each controller brings one part of the state to where it should be."""

from abc import ABC, abstractmethod
from datetime import datetime

from scheduler.framework.cycle import Cycle


class Controller(ABC):
    """It lives for one cycle, and is stepped in turn with the others until none of them changes anything."""

    waits_for_the_others = False  # it is stepped only in a round in which those before it changed nothing

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._state = cycle.state

    @abstractmethod
    def step(self) -> None:
        """Act on what has changed since the last step, and on what has fallen due."""

    def wake_at(self) -> datetime | None:
        """When something next falls due, even if nothing changes."""
        return None
