"""What a fault has at hand: a rig, its load, a cluster, and ways to catch work in flight."""

import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.faults.load import CLUSTERS, Load
from bench.faults.rig import Rig, until
from bench.faults.traps import MOMENTS, Trap

_BAIT_SECONDS = 1.0


class Missed(Exception):
    """The fault had no effect that could be seen, so it does not count."""


@dataclass(frozen=True, slots=True)
class Scene:
    rig: Rig
    load: Load
    cluster: str
    chance: random.Random
    breaches: list[str]

    def recovery(self, *others: str, since: float | None = None) -> float:
        """Until the cluster has finished a new request, and the others all that they have."""
        since = since or time.monotonic()
        self.load.send(self.load.next(self.cluster))
        self.load.settle(self.cluster, *others)
        return time.monotonic() - since

    def spring(self, name: str) -> Trap:
        """Set a trap on the cluster, and send requests until a process runs into it."""
        trap, next_bait = self.rig.trap(self.cluster, name), 0.0

        def sprung() -> int:
            nonlocal next_bait
            if not trap.victim() and time.monotonic() > next_bait:
                self.load.send(self.load.next(self.cluster))
                next_bait = time.monotonic() + _BAIT_SECONDS
            return trap.victim()

        trap.arm()
        try:
            until(f"a process to reach the trap '{name}' on {self.cluster}", sprung, pause=0.05)
        finally:
            trap.disarm()
        return trap

    def halt(self, moment: str) -> Trap:
        """Have one of our processes stop at this moment of a commit."""
        trap = self.spring(moment)
        await_stopped(trap.victim())
        return trap

    @contextmanager
    def mid_commit(self) -> Iterator[None]:
        """Hold a batch before, in or after its commit while the block strikes."""
        victim = self.halt(self.chance.choice(MOMENTS)).victim()
        self.rig.owner(victim)  # raises unless it is ours
        try:
            yield
        finally:
            os.kill(victim, signal.SIGCONT)

    def outage(self, expected: int, cause: str, end: Callable[[], object]) -> float:
        """Check the API's answer during an outage, let that last a little, end it, and time the recovery."""
        letter = self.load.next(self.cluster)
        try:
            if (status := self.load.offer(letter)) != expected:
                self.breaches.append(f"with {cause} the API answered {status}, not {expected}")
            time.sleep(self.chance.uniform(0.2, 1.5))
        finally:
            end()
        ended = time.monotonic()
        self.load.send(letter)
        return self.recovery(*CLUSTERS, since=ended)


def await_stopped(pid: int) -> None:
    until(f"process {pid} to stop", lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text(), 0.01)
