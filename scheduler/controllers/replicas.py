"""How many replicas a workload is planned at."""

from models.records import Deployment, Job, Workload
from models.specs import Pace
from models.workloads import CustomWorkload, HorizontalPodAutoscaler, PodSet
from scheduler.state import ClusterState
from scheduler.state.workload_index import Key


def is_autoscaled(key: Key, stated: int, state: ClusterState) -> bool:
    """As in Kubernetes, scaling to zero by hand turns the autoscaler off."""
    return bool(stated) and key in state.index.workloads.autoscalers


def steady_replicas(key: Key, stated: int, state: ClusterState) -> int:
    if not is_autoscaled(key, stated, state):
        return stated
    ranges = map(state.all(HorizontalPodAutoscaler).__getitem__, state.index.workloads.autoscalers[key])
    return max(each.most if state.settings.hpa_replicas == "Max" else each.least for each in ranges)


def planned_replicas(workload: Workload, state: ClusterState) -> int:
    key = workload.kind, workload.name
    if any(
        state.all(CustomWorkload)[name].retires_source for name in state.index.workloads.borrowers.of(key)
    ):
        return 0
    if isinstance(workload, Job):
        return workload.replicas
    surge = (workload.surge or Pace()) if isinstance(workload, Deployment) else None
    return _surging(steady_replicas(key, workload.replicas, state), surge, state)


def planned_set_replicas(workload: CustomWorkload, pod_set: PodSet, state: ClusterState) -> int:
    if not pod_set.scales:
        return pod_set.replicas
    return _surging(steady_replicas(workload.key, pod_set.replicas, state), workload.surge, state)


def planned_pods(workload: Workload | CustomWorkload, state: ClusterState) -> int:
    if isinstance(workload, Workload):
        return planned_replicas(workload, state)
    return sum(planned_set_replicas(workload, each, state) * each.size for each in workload.pod_sets)


def steady_pods(workload: Workload | CustomWorkload, state: ClusterState) -> int:
    """Without a surge. Where its controller makes the pods, an autoscaler has had its say already."""
    if not state.settings.expand_workloads or isinstance(workload, Job):
        return stated_pods(workload)
    if isinstance(workload, Workload):
        return steady_replicas((workload.kind, workload.name), workload.replicas, state)
    return sum(
        (steady_replicas(workload.key, each.replicas, state) if each.scales else each.replicas) * each.size
        for each in workload.pod_sets
    )


def stated_pods(workload: Workload | CustomWorkload) -> int:
    if isinstance(workload, Workload):
        return workload.replicas
    return sum(each.replicas * each.size for each in workload.pod_sets)


def _surging(replicas: int, surge: Pace | None, state: ClusterState) -> int:
    """There are never more new replicas than will stay."""
    return (
        replicas + min(replicas, surge.of(replicas)) if surge and state.settings.rollout_surge else replicas
    )
