"""What a run found, in a form that is stored as JSON and can be added to that of other runs."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

RECOVERY_TARGET_SECONDS = 15
# What the load must have made the engine do, or else the invariant that guards it was not put to the test.
FEATURES = ("moves", "preemptions", "gangs placed", "pods held by a quota")


class Tally(msgspec.Struct):
    seeds: list[int]
    lease_seconds: int
    recoveries: dict[str, list[float]]  # the seconds that each fault took, by kind
    missed: dict[str, int] = {}
    breaches: list[str] = []
    events: dict[str, int] = {}
    features: dict[str, int] = {}
    requests: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    @property
    def times(self) -> list[float]:
        return [each for times in self.recoveries.values() for each in times]

    def failures(self, wanted: int) -> list[str]:
        """Each way in which the target is missed."""
        found = list(self.breaches)
        if late := _late(self.times):
            found.append(f"{late} recoveries took over {RECOVERY_TARGET_SECONDS} s")
        if len(self.times) < wanted:
            found.append(f"only {len(self.times):,} of {wanted:,} faults landed")
        return found + [f"the load led to no {name}" for name in FEATURES if not self.features.get(name)]

    def table(self) -> str:
        lines = [
            f"| Fault | Landed | Share | Missed | Median | Worst | Over {RECOVERY_TARGET_SECONDS} s |",
            "|---|---|---|---|---|---|---|",
        ]
        missed, total = self.missed | {"all": sum(self.missed.values())}, len(self.times) or 1
        for name, times in (self.recoveries | {"all": self.times}).items():
            counts = f"{len(times):,} | {len(times) / total:.1%} | {missed.get(name, 0)}"
            figures = (
                f"{statistics.median(times):.1f} s | {max(times):.1f} s | {_late(times)}"
                if times
                else " | | "
            )
            lines.append(f"| {name[0].upper()}{name[1:]} | {counts} | {figures} |")
        return "\n".join(lines) + "\n"

    def summary(self) -> str:
        landed = len(self.times)
        features = ", ".join(f"{self.features.get(name, 0):,} {name}" for name in FEATURES)
        return (
            f"Seeds {', '.join(map(str, self.seeds))}, with a lease of {self.lease_seconds} s: "
            f"{landed:,} faults in {self.seconds:,.0f} s, which is {60 * landed / self.seconds:.0f} a minute "
            f"at {self.cpu_seconds / (landed or 1):.2f} CPU-seconds each. Breaches: {len(self.breaches)}. "
            f"Checked {self.requests:,} accepted requests and {sum(self.events.values()):,} events, "
            f"with {features}."
        )


def added(tallies: Sequence[Tally]) -> Tally:
    """Raises ValueError if the runs cannot be added."""
    seeds = [seed for each in tallies for seed in each.seeds]
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is there twice")
    if len({each.lease_seconds for each in tallies}) > 1:
        raise ValueError("the runs had different leases")
    recoveries: dict[str, list[float]] = {}
    for each in tallies:
        for name, times in each.recoveries.items():
            recoveries.setdefault(name, []).extend(times)
    counts: dict[str, Any] = {
        name: dict(sum((Counter(getattr(each, name)) for each in tallies), Counter()))
        for name in ("missed", "events", "features")
    }
    sums: dict[str, Any] = {
        name: sum(getattr(each, name) for each in tallies) for name in ("requests", "seconds", "cpu_seconds")
    }
    breaches = [breach for each in tallies for breach in each.breaches]
    return Tally(seeds, tallies[0].lease_seconds, recoveries, breaches=breaches, **counts, **sums)


def _late(times: list[float]) -> int:
    return sum(each > RECOVERY_TARGET_SECONDS for each in times)
