"""One round of placement for the pods under ElasticQuotas."""

from collections import deque
from collections.abc import Callable, Iterator
from operator import itemgetter

from models.records import Pod
from scheduler.controllers.quotas.holding import tell
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.placement.queue import Line
from scheduler.placement.quotas import Shares, by_priority_and_team, in_turns
from scheduler.state.classes import PodClass

Attempt = Callable[[PodClass, Pod], bool]
AttemptRun = Callable[[PodClass, Iterator[Pod]], int]


class Turns:
    """Each turn of a team's pod goes to whichever team is then furthest below its minimum.

    Pods of other namespaces keep their places.
    """

    def __init__(self, cycle: Cycle, lines: list[Line[Pod]], goes_to_packer: Attempt) -> None:
        self._cycle, self._state = cycle, cycle.state
        self._goes_to_packer = goes_to_packer
        self._shares = Shares(cycle.state)
        self._stuck: dict[PodClass, Line[Pod]] = {}
        own = (entry for line in lines if self._is_a_teams(line.pod) for entry in line.entries)
        pods = [pod for _, pod in sorted(own, key=itemgetter(0))]
        # A pod that awaits the packer or its victims keeps its quota, but counts in no share until its turn.
        self._standings = Shares(cycle.state)
        for pod in filter(cycle.state.quotas.is_promised, pods):
            self._standings.reserve(cycle.state.specs[pod.spec], -1)
        self._levels = {
            level: in_turns(
                self._standings.share, {namespace: iter(each) for namespace, each in teams.items()}
            )
            for level, teams in by_priority_and_team(pods, cycle.state).items()
        }

    @property
    def stuck(self) -> list[Line[Pod]]:
        """The teams' pods that their quota allows and no node takes."""
        return list(self._stuck.values())

    def attempt(self, attempt: Attempt, pod_class: PodClass, pod: Pod) -> bool:
        if not self._is_a_teams(pod_class):
            return attempt(pod_class, pod)
        state, level = self._state, priority(pod_class.spec, self._state)
        pod = next(self._levels[level])
        pod_class = state.index.classes[pod.spec]
        spec, is_promised = pod_class.spec, state.quotas.is_promised(pod)
        refusal = None if is_promised else self._shares.refusal(spec)
        if is_promised:
            self._standings.reserve(spec)
        if refusal:
            tell(self._cycle, pod, refusal)
        elif pod_class in self._stuck or not attempt(pod_class, pod):
            self._stuck.setdefault(pod_class, Line(pod_class, level, deque())).entries.append(
                (pod.arrival, pod)
            )
            if not is_promised and self._goes_to_packer(pod_class, pod):
                self._shares.reserve(spec)
                self._standings.reserve(spec)
        return True

    def attempt_run(self, attempt_run: AttemptRun, pod_class: PodClass, pods: Iterator[Pod]) -> int:
        return 0 if self._is_a_teams(pod_class) else attempt_run(pod_class, pods)

    def _is_a_teams(self, pod_class: PodClass) -> bool:
        return self._state.quotas.team(pod_class.spec.namespace) is not None
