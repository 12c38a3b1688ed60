"""Admission for the pods that a request sends, and for those that earlier rules refused."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from models.quotas import ElasticQuota
from models.records import BatchSandbox, DaemonSet, Pod, Pool, Record, Workload
from models.specs import PodSpec
from models.warnings import Warnings
from scheduler.framework.cycle import RequestState
from scheduler.state import ClusterState
from scheduler.state.admission import admit, missing_class, missing_class_warning


def admit_sent(
    state: ClusterState, request: RequestState, pods: list[Pod], others: Sequence[Record]
) -> list[Pod]:
    """The pods as they are to be stored. Templates only get their warnings."""
    warnings, admitted = Warnings(), []
    classes: dict[str, tuple[str, str]] = {}
    for pod in pods:
        if not (pod.admitted or pod.uid or pod.node):
            if pod.spec not in classes:
                after = admit(spec := state.specs[pod.spec], state)
                classes[pod.spec] = (
                    pod.spec if after is spec else state.add_spec(after),
                    missing_class(spec, state),
                )
            key, missing = classes[pod.spec]
            if missing:
                warnings.add(missing_class_warning(missing), f"Pod {pod.name}")
            if key != pod.spec:
                pod = replace(pod, spec=key)
        admitted.append(pod)
    for record in others:
        if (
            isinstance(record, ElasticQuota)
            and len(named := state.quotas.books[record.namespace].elastic) > 1
        ):
            warnings.add(f"a namespace has one ElasticQuota, so only {min(named)} counts", record.title)
        for name, template in _templates(record):
            if missing := missing_class(template, state):
                warnings.add(missing_class_warning(missing), name)
            if isinstance(record, DaemonSet) and (refusal := admit(template, state).forbidden):
                warnings.add(f"the API server would refuse its pods: {refusal}", name)
    request.warnings += warnings.lines()
    return admitted


def admit_again(state: ClusterState, request: RequestState) -> None:
    """The rules have changed. Pods that were admitted stay as they are, as in Kubernetes."""
    pods, refused = state.all(Pod), []
    for pod_class, names in state.index.pending.items():
        if pod_class.spec.forbidden:
            key = state.add_spec(admit(pod_class.spec, state))
            refused += [(pods[name], key) for name in names if key != pod_class.digest]
    for pod, key in sorted(refused, key=lambda pair: pair[0].arrival):
        state.put("pod.updated", replace(pod, spec=key, waiting=None), request.id)
        request.pods[pod.name] = None


def _templates(record: Record) -> Iterator[tuple[str, PodSpec]]:
    if isinstance(record, Workload | DaemonSet):
        yield f"{record.kind} {record.name}", record.template
    elif isinstance(record, Pool | BatchSandbox) and record.template:
        yield f"{record.kind} {record.name}", record.template.spec
