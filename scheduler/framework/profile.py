"""A profile is a choice of filters and weighted scorers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Filter, Scorer
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass


@dataclass(frozen=True)
class Profile:
    scorers: tuple[tuple[Scorer, int], ...]  # with their weights
    filters: tuple[Filter, ...]
    rotates_ties: bool = False  # otherwise the smallest name wins
    # Reorders the classes of one priority. Without it, pods go by arrival.
    order: Callable[[PodClass, PlacementContext], tuple[float, ...]] | None = None
    spreads_by_default: bool = False  # a pod with no spread constraints may get hard ones
    by_scheduler_name: Mapping[str, "Profile"] = field(default_factory=dict)  # these take this one's place

    def of(self, pod: PodClass) -> "Profile":
        """The profile that places this pod."""
        return self.by_scheduler_name.get(pod.spec.scheduler_name, self)

    def family(self) -> tuple["Profile", ...]:
        return self, *self.by_scheduler_name.values()

    def refusals(self, pod: PodClass) -> list[Refusal]:
        """All that the pod could be told."""
        return [refusal for each in self.of(pod).filters for refusal in each.refusals(pod)]
