"""Gives the waiting pods their turn to preempt, the most important first."""

import math
from collections.abc import Callable, Iterator
from functools import cache

from models.records import InstanceType, OpenRequest, Pod
from scheduler.controllers import Controller
from scheduler.controllers.quotas.holding import tell
from scheduler.disruption.preemption.gangs import WaitingGangs
from scheduler.disruption.preemption.nominations import is_nominated
from scheduler.disruption.preemption.preempting import NOT_ELIGIBLE, Preempter, tell_of_preemption
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.framework.priority import never_preempts, priority
from scheduler.framework.runtime import Framework
from scheduler.placement.changes import Changes
from scheduler.placement.quotas import quota_refusal, turn
from scheduler.state.bridging import preemption
from scheduler.state.classes import PodClass
from scheduler.state.index import Wait
from scheduler.state.journal import Entry, Reader
from scheduler.state.quota_index import is_charged

# A change to one of these may give any pod a victim on any node.
_FAR_REACHING = ("Cluster", "Bridge", "PriorityClass", "Pool", "Namespace", "ElasticQuota")


class Preemption(Controller):
    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state = self._state
        if preemption(state) == "Never":
            if state.index.waits and any(
                each.event.kind in ("Cluster", "Bridge") for each in self._reader.unread()
            ):
                for pod in sorted(self._waiting(), key=lambda pod: pod.arrival):
                    tell_of_preemption(state, pod, "")
            return
        entries = self._reader.unread()
        self._report(entries)
        if entries and (state.index.waits or state.index.gangs.waiting):
            preempter, (untold, changed) = Preempter(self._cycle), self._news(entries)
            rule = preempter.policy.rule
            gangs = WaitingGangs(self._cycle, lambda pod: pod in untold or bool(rule.nodes(pod, changed)))
            for pods in self._due(entries, untold, changed, preempter):
                if gangs.serve(down_to=priority(state.specs[pods[0].spec], state)):
                    preempter.start_afresh()
                self._serve(pods, preempter)
            gangs.serve(down_to=-math.inf)

    def _waiting(self) -> Iterator[Pod]:
        pods = self._state.all(Pod)
        return (pods[name] for names in self._state.index.waits.values() for name in names)

    def _due(
        self,
        entries: list[Entry],
        untold: set[PodClass],
        changed: frozenset[str] | None,
        preempter: Preempter,
    ) -> Iterator[list[Pod]]:
        """Class by class: the pods that have had no answer, and those that a change may have helped."""
        state, index, pods = self._state, self._state.index, self._state.all(Pod)
        rule, is_affected = preempter.policy.rule, self._affected_from_afar(entries)
        due: dict[PodClass, list[Pod]] = {}
        afresh = set(untold)  # the classes for which any node may have a new answer
        for wait, names in index.waits.items():
            counts_pods = wait.pod.depends_on_others or index.anti_affinities.owners
            if changed and counts_pods and rule.nodes(wait.pod, None) and is_affected(wait.pod):
                afresh.add(wait.pod)
            if (wait.pod in afresh or rule.nodes(wait.pod, changed)) and self._may_try(wait):
                due.setdefault(wait.pod, []).extend(map(pods.__getitem__, names))
        lines = [sorted(each, key=lambda pod: pod.arrival) for each in due.values()]
        lines.sort(key=lambda line: turn(line[0], state))
        for line in lines:
            if not (line := [pod for pod in line if not is_nominated(pod, state)]):
                continue
            # The other nodes had no victims for it before, so a look at these settles most cases.
            is_known = changed is not None and index.classes[line[0].spec] not in afresh
            if not (is_known and isinstance(preempter.choose(line[-1:], changed), str)):
                yield line

    def _affected_from_afar(self, entries: list[Entry]) -> Callable[[PodClass], bool]:
        """Whether a change on one node may have altered a class's verdicts on another."""
        changes = cache(lambda: Changes(self._state, entries))
        framework = cache(lambda: Framework(PlacementContext(self._state), self._cycle.profile))

        def is_affected(pod: PodClass) -> bool:
            if changes().new_nodes or changes().changed_nodes:
                return bool(framework().filters(pod).peers)
            # A class that has lost its last pod is no longer among any check's peers.
            return framework().counts_any(pod, changes().moved) or any(
                each.anti_affinity and not each.nodes and not each.pods for each in changes().moved
            )

        return is_affected

    def _news(self, entries: list[Entry]) -> tuple[set[PodClass], frozenset[str] | None]:
        """The classes with a pod that preemption has yet to answer, and the changed nodes; None for all."""
        state, untold, nodes = self._state, set(), set[str | None]()
        is_everywhere, shrunk = False, set[str]()
        for event, before in entries:
            after = event.record
            if type(after) is Pod and after.waiting and not after.waiting.preemption:
                untold.add(state.index.classes[after.spec])
            if type(before) is Pod and type(after) is Pod:
                if (before.node, before.spec, before.phase) != (after.node, after.spec, after.phase):
                    nodes.update((before.node, after.node))
            elif event.kind in ("Pod", "Eviction", "Nomination"):
                for each in (before, after):
                    nodes.update(getattr(each, field, None) for field in ("node", "held_node"))
            elif event.kind == "Node":
                nodes.add(event.name)
            if type(before) is Pod and before.node and not (type(after) is Pod and is_charged(after)):
                shrunk.add(event.name.partition("/")[0])
            is_everywhere |= event.kind in _FAR_REACHING
            if event.type == "pod.released" and type(after) is Pod:
                nodes.add(after.node)
            elif event.type == "pod.refused" and type(after) is Pod:
                untold.add(state.index.classes[after.spec])
        for namespace in filter(state.quotas.team, shrunk):  # its pods may now be within its minimum
            untold.update(state.index.by_namespace.of(namespace))
        return untold, None if is_everywhere else frozenset(filter(None, nodes))

    def _may_try(self, wait: Wait) -> bool:
        """Only a pod that the filters refused. One that something else holds back would gain nothing."""
        state, is_refused = self._state, wait.obstacle is not None and not wait.packing
        if preemption(state) == "LastResort" and state.all(InstanceType) and not is_refused:
            return False
        return any(each.reason in wait.reasons for each in self._cycle.profile.refusals(wait.pod))

    def _serve(self, pods: list[Pod], preempter: Preempter) -> None:
        state, refusal = self._state, ""
        if never_preempts(state.specs[pods[0].spec], state):
            refusal = NOT_ELIGIBLE
        for pod in pods:
            if over := quota_refusal(pod, state):  # others have used its quota since its turn
                tell(self._cycle, pod, over)
            elif isinstance(found := refusal or preempter.choose([pod]), str):
                tell_of_preemption(state, pod, found)
                # What was tried for this pod before does not hold for its siblings.
                refusal = refusal if state.get("Nomination", pod.name) else found
            else:
                preempter.carry_out(found)

    def _report(self, entries: list[Entry]) -> None:
        """A request lists the evictions for its pods, and what became of its own pods among the victims."""
        pods = self._state.all(Pod)
        for event, before in entries:
            if event.detail and event.detail.get("reason") == "Preemption" and type(before) is Pod:
                preemptor = pods.get(event.detail["for"])
                for request in self._requests_of(preemptor) if preemptor else ():
                    request.evictions.append((event.name, event.detail["node"], event.detail["for"]))
                    if before.request == request.id and event.type == "pod.evicted":
                        request.pods[event.name] = None

    def _requests_of(self, pod: Pod) -> list[RequestState]:
        cycle = self._cycle
        if pod.request in cycle.requests:
            return [cycle.requests[pod.request]]
        if pod.request and pod.request in self._state.all(OpenRequest):
            return cycle.reopen([pod.request])
        return [each for each in cycle.requests.values() if pod.name in each.pods]
