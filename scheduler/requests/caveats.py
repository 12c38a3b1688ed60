"""Warnings for the rules that we cannot honour and that only the cluster's state reveals."""

from models.records import Pod
from models.warnings import Warnings
from scheduler.framework.cycle import RequestState
from scheduler.framework.priority import never_preempts, priority, priority_class
from scheduler.framework.profile import Profile
from scheduler.placement.filters.volumes import is_unchecked
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged, preemption


def caveats(state: ClusterState, request: RequestState, profile: Profile) -> tuple[str, ...]:
    warnings, pods = Warnings(), state.all(Pod)
    lowest: int | None = None
    for name in request.pods:
        pod = pods.get(name)
        if pod is None or pod.phase:
            continue
        spec = state.specs[pod.spec]
        if pod.node is None and pod.waiting is None:
            if not spec.terminating and not pod.stray:
                warnings.leave(f"pods for {spec.scheduler_name}, which is not among schedulerNames", name)
            continue
        if spec.claims and not is_bridged(state) and is_unchecked(spec, state):
            cause = "a claim is unbound, or it or its volume is not in the input"
            warnings.add(f"{cause}, so where that volume can be reached is not checked", f"Pod {name}")
        if spec.priority_class and spec.priority is None and not priority_class(spec, state):
            warnings.add(
                f"there is no PriorityClass {spec.priority_class}, so the priority is 0", f"Pod {name}"
            )
        if pod.waiting and preemption(state) == "Never" and not never_preempts(spec, state):
            if lowest is None:
                placed = (each.spec for each in state.index.placed)
                lowest = min((priority(each, state) for each in placed), default=2**31)
            if priority(spec, state) > lowest and any(
                each.resolvable and each.reason in pod.waiting.reasons
                for each in profile.refusals(state.index.classes[pod.spec])
            ):
                warnings.add("preemption is off, so no pod of lower priority makes way", f"Pod {name}")
    return warnings.lines()
