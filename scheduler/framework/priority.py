"""A pod's priority, as the API server would fill it in."""

from models.records import PriorityClass
from models.specs import PodSpec
from scheduler.state import ClusterState

_BUILT_IN = {
    "system-node-critical": PriorityClass("system-node-critical", 2_000_001_000),
    "system-cluster-critical": PriorityClass("system-cluster-critical", 2_000_000_000),
}


def priority_class(spec: PodSpec, state: ClusterState) -> PriorityClass | None:
    classes = state.all(PriorityClass)
    if spec.priority_class:
        return classes.get(spec.priority_class) or _BUILT_IN.get(spec.priority_class)
    defaults = [each for each in classes.values() if each.global_default] if classes else None
    return min(defaults, key=lambda each: (each.value, each.name)) if defaults else None


def priority(spec: PodSpec, state: ClusterState) -> int:
    if spec.priority is not None:
        return spec.priority
    found = priority_class(spec, state)
    return found.value if found else 0


def never_preempts(spec: PodSpec, state: ClusterState) -> bool:
    found = priority_class(spec, state)
    return spec.never_preempts or bool(found and found.never_preempts)
