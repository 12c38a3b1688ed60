"""Which workload a pod belongs to. A dump may leave out the objects between the two."""

from models.records import Pod, ReplicaSet, Workload
from models.specs import Labels, PodSpec
from models.workloads import CustomWorkload, custom_name, owner_key
from scheduler.state import ClusterState
from scheduler.state.workload_index import Key

TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
_LONGEST_CHAIN = 8  # owner references may form a loop
_MINUTES_DIGITS = 8  # a CronJob names each Job for its time, in minutes since 1970


def keeper(spec: PodSpec, state: ClusterState) -> Key:
    """The workload whose replicas a pod counts toward: its controller, or the Deployment above that."""
    kind, name = key = owner_key(spec.namespace, spec.controller)
    if kind != "ReplicaSet":
        return key
    if replica_set := state.all(ReplicaSet).get(name):
        return deployment_above(replica_set, state) or key
    owner = _named_for(key, spec.labels)
    return owner if owner[0] == "Deployment" else key


def top_workload(spec: PodSpec, state: ClusterState) -> Key:
    """The object that a user wrote, such as the JobSet above a pod's Job."""
    found = custom_above(spec, state)
    return found.key if found else keeper(spec, state)


def deployment_above(workload: Workload, state: ClusterState) -> Key | None:
    kind, name = key = owner_key(workload.template.namespace, workload.controller)
    return (
        key if isinstance(workload, ReplicaSet) and kind == "Deployment" and state.get(kind, name) else None
    )


def find(key: Key, state: ClusterState) -> Workload | CustomWorkload | None:
    found = state.get(*key)
    return found if isinstance(found, Workload) else state.all(CustomWorkload).get(custom_name(*key))


def custom_above(owned: PodSpec | Workload | CustomWorkload, state: ClusterState) -> CustomWorkload | None:
    """The highest one. It alone makes pods, and those of the workloads below it count as its own."""
    if not owned.controller or not state.all(CustomWorkload):
        return None
    model = owned.template if isinstance(owned, Workload) else owned
    namespace, labels = model.namespace, model.labels if isinstance(model, PodSpec) else {}
    found, controller = None, owned.controller
    for _ in range(_LONGEST_CHAIN):
        key = owner_key(namespace, controller)
        if (owner := find(key, state) or find(_named_for(key, labels), state)) is None:
            break
        found, controller = owner if isinstance(owner, CustomWorkload) else found, owner.controller
    if found:
        return found
    marked = state.index.workloads.by_name_label
    names = (name for key, value in labels.items() for name in marked.of((key, f"{namespace}/{value}")))
    return state.all(CustomWorkload).get(min(names, default=""))


def _named_for(key: Key, labels: Labels) -> Key:
    """The owner that the name of a ReplicaSet or Job gives away."""
    stem, _, last = key[1].rpartition("-")
    if key[0] == "ReplicaSet" and labels.get(TEMPLATE_HASH) == last:
        return "Deployment", stem
    if key[0] == "ReplicaSet" and labels.get(ROLLOUT_HASH) == last:
        return "Rollout", stem
    if key[0] == "Job" and last.isdecimal() and len(last) == _MINUTES_DIGITS:
        return "CronJob", stem
    return key


def descendants(key: Key, state: ClusterState) -> list[Workload | CustomWorkload]:
    found: dict[tuple[str, str], Workload | CustomWorkload] = {}
    parents = [key]
    for parent in parents:
        for name in sorted(state.index.workloads.children.of(parent) - found.keys()):
            if isinstance(child := state.get(*name), Workload | CustomWorkload):
                found[name] = child
                parents.append(child.key if isinstance(child, CustomWorkload) else name)
    return list(found.values())


def pods_of(workload: CustomWorkload, state: ClusterState) -> list[Pod]:
    """Oldest first. The workload itself may have been deleted."""
    index, namespace, key = state.index, workload.namespace, workload.key
    owners = [
        key,
        *(
            each.key if isinstance(each, CustomWorkload) else (each.kind, each.name)
            for each in descendants(key, state)
        ),
    ]
    classes = {
        each
        for kind, name in owners
        for each in index.by_controller.of((namespace, f"{kind}/{name.partition('/')[2]}"))
    }
    for owner in owners:
        for each in index.by_stem.of(owner[1]):
            controller = owner_key(namespace, each.spec.controller)
            if _named_for(controller, each.spec.labels) == owner and not state.get(*controller):
                classes.add(each)
    labelled = index.by_label.of((workload.name_label, key[1].partition("/")[2]))
    classes.update(each for each in labelled if each.spec.namespace == namespace and each.spec.controller)
    return sorted(
        (state.all(Pod)[name] for each in classes for name in each.pods), key=lambda pod: pod.arrival
    )
