"""What the API server will make of a new pod. Each pod that it has yet to see passes `admit`, once."""

from collections.abc import Iterator
from decimal import Decimal

from msgspec.structs import replace

from models.admission import Bounds, LimitRange, RuntimeClass
from models.quotas import ResourceQuota
from models.sizing import Inits, at_peak, metered, pod_size
from models.specs import Amounts, PodSpec, Requirement, Thousandths, Written
from scheduler.state import ClusterState

RULE_KINDS = (LimitRange.__name__, RuntimeClass.__name__, ResourceQuota.__name__)
_MUST_BE_STATED = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
# For a template that was taken from a running pod.
ALREADY_ADMITTED = Written()


def admit(spec: PodSpec, state: ClusterState) -> PodSpec:
    """A pod that would be refused stays as written, so that it can be tried again under other rules."""
    names, quotas = state.index.limit_ranges.of(spec.namespace), state.quotas.resource_quotas(spec.namespace)
    if not (names or quotas or spec.written or spec.forbidden):
        return spec
    ranges = [state.all(LimitRange)[name] for name in sorted(names)]
    admitted, written = replace(spec, written=None, forbidden=""), spec.written or _implied(spec)
    runtime = state.all(RuntimeClass).get(written.runtime_class)
    if written == ALREADY_ADMITTED or not (ranges or runtime or quotas):
        return admitted
    written = _with_defaults(written, ranges)
    if refusal := next(_refusals(spec, written, ranges, runtime), None):
        return replace(spec, forbidden=refusal)
    apps, inits = _side(written, "requests")
    pod_level = written.pod_level.requests if written.pod_level else {}
    overhead = runtime.overhead if runtime else written.overhead
    try:
        requests, cpu, memory = pod_size(apps, inits, pod_level, overhead)
    except ValueError as error:
        return replace(spec, forbidden=str(error))
    limits = at_peak(*_side(written, "limits")) | (written.pod_level.limits if written.pod_level else {})
    counted = metered(requests, limits, overhead, deadline=bool(spec.metered and spec.metered.deadline))
    admitted = replace(admitted, requests=requests, scoring_cpu=cpu, scoring_memory=memory, metered=counted)
    if refusal := next(_unstated(admitted, written, state), None):
        return replace(spec, forbidden=refusal)
    return _with_scheduling(admitted, runtime) if runtime else admitted


def missing_class(spec: PodSpec, state: ClusterState) -> str:
    """The RuntimeClass that it names, unless that is known or the pod states the overhead itself."""
    written = spec.written
    if written is None or written.overhead or written.runtime_class in state.all(RuntimeClass):
        return ""
    return written.runtime_class


def missing_class_warning(name: str) -> str:
    return f"there is no RuntimeClass {name}, so its overhead, node selector and tolerations do not count"


def _implied(spec: PodSpec) -> Written:
    if len(spec.images) != 1 or spec.init_images:  # format 1 stored only the total
        return ALREADY_ADMITTED
    requests = {name: amount if name == "cpu" else amount * 1000 for name, amount in spec.requests.items()}
    return Written((Amounts(requests),))


def _with_defaults(written: Written, ranges: list[LimitRange]) -> Written:
    """Kubernetes takes several LimitRanges in no defined order. Here the first by name wins."""

    def filled(container: Amounts) -> Amounts:
        requests, limits = container.requests, container.limits
        for each in ranges:
            requests, limits = each.default_requests | requests, each.default_limits | limits
        return Amounts(requests, limits, container.sidecar)

    return replace(
        written,
        containers=tuple(map(filled, written.containers)),
        init_containers=tuple(map(filled, written.init_containers)),
    )


def _side(written: Written, side: str) -> tuple[list[Thousandths], Inits]:
    apps = [getattr(each, side) for each in written.containers]
    return apps, [(each.sidecar, getattr(each, side)) for each in written.init_containers]


def _with_scheduling(spec: PodSpec, runtime: RuntimeClass) -> PodSpec:
    added = (Requirement(key, "In", (value,)) for key, value in runtime.node_selector.items())
    selector = sorted({*spec.node_selector, *added}, key=lambda each: (each.key, each.operator, each.values))
    tolerations = dict.fromkeys(spec.tolerations + runtime.tolerations)
    return replace(spec, node_selector=tuple(selector), tolerations=tuple(tolerations))


def _refusals(
    spec: PodSpec, written: Written, ranges: list[LimitRange], runtime: RuntimeClass | None
) -> Iterator[str]:
    if runtime:
        if written.overhead and written.overhead != runtime.overhead:
            yield f"its overhead is not that of RuntimeClass {runtime.name}"
        for each in spec.node_selector:
            if (value := runtime.node_selector.get(each.key)) is not None and value not in each.values:
                yield f"its nodeSelector and RuntimeClass {runtime.name} differ on {each.key}"
    containers = (*written.containers, *written.init_containers)
    for container in containers:
        for name, limit in sorted(container.limits.items()):
            if container.requests.get(name, 0) > limit:
                yield f"a container's {name} request is above the default limit of {_text(name, limit)}"
    own, requests = written.pod_level or Amounts(), at_peak(*_side(written, "requests"))
    for name, amount in sorted(own.requests.items()):
        if requests.get(name, 0) > amount:
            yield f"its containers request more {name} than the pod's own {_text(name, amount)}"
    for name, limit in sorted(own.limits.items()):
        if any(each.limits.get(name, 0) > limit for each in written.containers):
            yield f"a container's {name} limit is above the pod's own {_text(name, limit)}"
    whole = Amounts(requests | own.requests, at_peak(*_side(written, "limits")) | own.limits)
    for limit_range in ranges:
        for bounds in limit_range.bounds:
            part, checked = ("pod", (whole,)) if bounds.whole_pod else ("container", containers)
            for amounts in checked:
                for rule in _breaches(bounds, amounts):
                    yield f"LimitRange {limit_range.name} holds each {part} to {rule}"


def _unstated(spec: PodSpec, written: Written, state: ClusterState) -> Iterator[str]:
    containers = () if written.pod_level else (*written.containers, *written.init_containers)
    for quota in state.quotas.covering(spec):
        for key in filter(quota.hard.__contains__, _MUST_BE_STATED):
            side, _, name = key.partition(".")
            if any(name not in getattr(each, side) for each in containers):
                yield f"{quota.title} limits {key}, so every container must state it"


def _breaches(bounds: Bounds, amounts: Amounts) -> Iterator[str]:
    requests, limits = amounts.requests, amounts.limits
    for name, least in sorted(bounds.least.items()):
        if name not in requests or min(requests[name], limits.get(name, least)) < least:
            yield f"a {name} request of at least {_text(name, least)}"
    for name, most in sorted(bounds.most.items()):
        if name not in limits or max(limits[name], requests.get(name, 0)) > most:
            yield f"a {name} limit of at most {_text(name, most)}"
    for name, ratio in sorted(bounds.most_ratio.items()):
        if not limits.get(name) or limits[name] * 1000 > ratio * requests.get(name, 0):
            yield f"a {name} limit of at most {Decimal(ratio) / 1000:f} times its request"


def amount_text(resource: str, units: int) -> str:
    """As a manifest would state it."""
    return _text(resource, units if resource == "cpu" else units * 1000)


def _text(name: str, thousandths: int) -> str:
    for suffix, power in (("Gi", 30), ("Mi", 20), ("Ki", 10)) if name != "cpu" and thousandths else ():
        if thousandths % (1000 << power) == 0:
            return f"{thousandths // (1000 << power)}{suffix}"
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
