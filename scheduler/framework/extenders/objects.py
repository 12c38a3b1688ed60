"""Pods and nodes as Kubernetes objects again, with the fields that our records keep."""

from typing import Any

from models.records import Node, Pod
from models.specs import NodeTerm, PodSpec, PodTerm, Resources, Selector, Spread

Json = dict[str, Any]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def _filled(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _quantities(amounts: Resources) -> dict[str, str]:
    return {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in amounts.items()}


def node_object(node: Node) -> Json:
    taints = [_filled(key=each.key, value=each.value, effect=each.effect) for each in node.taints]
    return {
        "metadata": _filled(name=node.name, labels=node.labels),
        "spec": _filled(taints=taints, unschedulable=node.unschedulable),
        "status": _filled(
            allocatable=_quantities(node.allocatable),
            capacity=_quantities(node.capacity or node.allocatable),
            images=[{"names": [name], "sizeBytes": size} for name, size in node.images.items()],
        ),
    }


def pod_object(pod: Pod, spec: PodSpec, priority: int) -> Json:
    tolerations = [
        _filled(
            key=each.key,
            operator="Exists" if each.exists else each.comparison or "Equal",
            value=each.value,
            effect=each.effect,
        )
        for each in spec.tolerations
    ]
    name = pod.name.partition("/")[2]
    return {
        "metadata": _filled(name=name, namespace=spec.namespace, uid=pod.uid, labels=spec.labels),
        "spec": {"priority": priority}
        | _filled(
            containers=_containers(spec),
            initContainers=[{"name": f"init-{n}", "image": each} for n, each in enumerate(spec.init_images)],
            nodeSelector={each.key: each.values[0] for each in spec.node_selector},
            affinity=_affinity(spec),
            tolerations=tolerations,
            topologySpreadConstraints=list(map(_spread, spec.spreads)),
            priorityClassName=spec.priority_class,
            schedulerName=spec.scheduler_name,
        ),
        "status": {"phase": "Pending"},
    }


def _containers(spec: PodSpec) -> list[Json]:
    """Only the pod's totals are kept, so the first container carries them."""
    containers = [_filled(name=f"container-{n}", image=each) for n, each in enumerate(spec.images or ("",))]
    # Kubernetes makes the limit of an extended resource equal its request, and extenders often read that.
    limits = {name: amount for name, amount in spec.requests.items() if "/" in name}
    containers[0] |= _filled(
        resources=_filled(requests=_quantities(spec.requests), limits=_quantities(limits)),
        ports=[
            {
                "containerPort": each.port,
                "hostPort": each.port,
                "protocol": each.protocol,
                "hostIP": each.address,
            }
            for each in spec.ports
        ],
    )
    return containers


def _expressions(selector: Selector) -> list[Json]:
    return [_filled(key=each.key, operator=each.operator, values=each.values) for each in selector]


def _selectors(**selectors: Selector | None) -> Json:
    """An empty selector matches everything and a missing one nothing, so the empty one is kept."""
    return {
        name: _filled(matchExpressions=_expressions(each))
        for name, each in selectors.items()
        if each is not None
    }


def _node_term(term: NodeTerm) -> Json:
    return _filled(matchExpressions=_expressions(term.labels), matchFields=_expressions(term.fields))


def _pod_term(term: PodTerm) -> Json:
    return _selectors(labelSelector=term.selector, namespaceSelector=term.namespace_selector) | _filled(
        topologyKey=term.key,
        namespaces=term.namespaces,
        matchLabelKeys=term.match_label_keys,
        mismatchLabelKeys=term.mismatch_label_keys,
    )


def _affinity(spec: PodSpec) -> Json:
    def toward_pods(required: tuple[PodTerm, ...], sign: int) -> Json:
        preferred = [
            {"weight": abs(each.weight), "podAffinityTerm": _pod_term(each)}
            for each in spec.preferred_pod_terms
            if each.weight * sign > 0
        ]
        return _filled(**{_REQUIRED: list(map(_pod_term, required)), _PREFERRED: preferred})

    terms = spec.node_terms
    toward_nodes = {
        _REQUIRED: terms is not None and {"nodeSelectorTerms": list(map(_node_term, terms))},
        _PREFERRED: [
            {"weight": each.weight, "preference": _node_term(each)} for each in spec.preferred_node_terms
        ],
    }
    return _filled(
        nodeAffinity=_filled(**toward_nodes),
        podAffinity=toward_pods(spec.affinity, 1),
        podAntiAffinity=toward_pods(spec.anti_affinity, -1),
    )


def _spread(spread: Spread) -> Json:
    return _selectors(labelSelector=spread.selector) | _filled(
        topologyKey=spread.key,
        maxSkew=spread.max_skew,
        whenUnsatisfiable="DoNotSchedule" if spread.hard else "ScheduleAnyway",
        matchLabelKeys=spread.match_label_keys,
        minDomains=spread.min_domains > 1 and spread.min_domains,
        nodeAffinityPolicy=not spread.honor_affinity and "Ignore",
        nodeTaintsPolicy=spread.honor_taints and "Honor",
    )
