"""Joins a recorded pod and its successor into one life, so that an eviction is not taken for new demand."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from models.records import Pod
from models.specs import PodSpec
from scheduler.controllers.nodes.revalidation import same_rules

LOOKAHEAD_SECONDS = 300  # a successor comes within this time
# Reports cross, so a successor may be seen first. A pool's is made first, and may wait for a node.
_LEAD_SECONDS = 60


@dataclass(eq=False, slots=True)
class Life:
    name: str  # in the simulation
    pod: Pod  # the latest of its pods, as recorded
    spec: PodSpec
    since: float
    until: float | None = None
    fixed_to: str | None = None  # a node that stays in the simulation, if the pod ran there
    sent: Pod | None = None  # what the simulation has

    @property
    def family(self) -> tuple[str, str, str]:
        """Only a pod of the same name succeeds a StatefulSet's."""
        identity = self.pod.name if self.spec.controller.startswith("StatefulSet/") else ""
        return self.spec.namespace, self.spec.controller, identity


class Lives:
    def __init__(self) -> None:
        self.of_pod: dict[str, Life] = {}  # by the name of each recorded pod that is there now
        self._names: dict[str, Life] = {}
        self._suffixes = count(2)
        # Those that began or ended within the lookahead, oldest first.
        self._begun: defaultdict[object, dict[Life, None]] = defaultdict(dict)
        self._ended: defaultdict[object, dict[Life, None]] = defaultdict(dict)

    def come(self, pod: Pod, spec: PodSpec, now: float, *, is_new: bool) -> Life:
        """A pod that was there when the record begins is not new, and succeeds nobody."""
        life = Life(pod.name, pod, spec, now)
        ended = self._ended.get(life.family, {})
        if earlier := next((each for each in ended if same_rules(each.spec, spec)), None):
            del ended[earlier]
            life = earlier
            life.pod, life.spec, life.until = pod, spec, None
        else:
            while life.name in self._names:
                life.name = f"{pod.name}-{next(self._suffixes)}"
            self._names[life.name] = life
            if is_new and spec.controller:
                self._begun[life.family][life] = None
        self.of_pod[pod.name] = life
        return life

    def go(self, name: str, now: float, *, has_finished: bool) -> Life:
        life = self.of_pod.pop(name)
        begun = self._begun.get(life.family, {})
        begun.pop(life, None)
        life.until = now
        if has_finished or not life.spec.controller:
            return life
        earliest = now - (LOOKAHEAD_SECONDS if life.pod.pool else _LEAD_SECONDS)
        heirs = (each for each in begun if each.since >= earliest and each.since > life.since)
        if heir := next((each for each in heirs if same_rules(each.spec, life.spec)), None):
            del begun[heir]
            heir.until = heir.since
            life.pod, life.spec, life.fixed_to, life.until = heir.pod, heir.spec, heir.fixed_to, None
            self.of_pod[life.pod.name] = life
        else:
            self._ended[life.family][life] = None
        return life

    def settle(self, life: Life, time: float) -> bool:
        """What happened to it by this time is final. Gives whether it has ended."""
        has_ended = life.until is not None and life.until <= time
        for recent in (self._begun, self._ended) if has_ended else (self._begun,):
            if life.family in recent:
                recent[life.family].pop(life, None)
                if not recent[life.family]:
                    del recent[life.family]
        if has_ended and self._names.get(life.name) is life:
            del self._names[life.name]
        return has_ended
