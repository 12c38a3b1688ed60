"""The shape and number of each CapacityBuffer's units."""

from collections.abc import Iterator

from msgspec.structs import replace

from models.headroom import MOST_UNITS, CapacityBuffer, Headroom, PodTemplate
from models.labels import HOSTNAME
from models.records import Workload
from models.specs import Pace, PodSpec, PodTerm, Requirement
from models.workloads import CustomWorkload
from scheduler.controllers.owners import find
from scheduler.controllers.pod_sets import template_of
from scheduler.controllers.replicas import steady_replicas
from scheduler.state import ClusterState
from scheduler.state.admission import admit
from scheduler.state.classes import PodClass
from scheduler.state.placeholders import NAMESPACE
from scheduler.state.selectors import matches

_BUFFER = "podstow.io/buffer"
# Under a limit, every real pod goes first.
_LOWEST_PRIORITY = -(2**31)


def wanted_headroom(state: ClusterState) -> Iterator[tuple[str, Headroom | None, list[str]]]:
    """For each buffer, its headroom with no place yet, and what of the buffer is not honoured."""
    left = MOST_UNITS
    for name, buffer in sorted(state.all(CapacityBuffer).items()):
        if isinstance(source := _shape_and_scale(buffer, state), str):
            yield name, None, [f"{source}, so no room is kept"]
            continue
        shape, scale = admit(source[0], state), source[1]
        faults = [f"its units leave out the {rule} of {buffer.source}" for rule in _left_out(shape)]
        if (units := _units(buffer, shape, scale)) is None:
            faults.append(f"{buffer.source} requests nothing that its limits name, so no room is kept")
        elif units > left:
            faults.append(f"a cluster has at most {MOST_UNITS:,} units, so it gets {left:,} of {units:,}")
        headroom = Headroom(name, _unit(name, shape), min(units or 0, left))
        left -= headroom.units
        yield name, headroom, faults


def _shape_and_scale(buffer: CapacityBuffer, state: ClusterState) -> tuple[PodSpec, int] | str:
    """Of the object that it names, or why there are none."""
    source = find(key := buffer.source_key, state) or state.get(*key)
    if isinstance(source, PodTemplate):
        return source.shape, 0
    if isinstance(source, Workload):
        return source.template, steady_replicas(key, source.replicas, state)
    if not isinstance(source, CustomWorkload):
        return f"there is no {buffer.source} in its namespace"
    if len(sets := source.pod_sets) != 1 or not (shape := template_of(source, sets[0], state, {})):
        return f"{buffer.source} has no single pod template"
    return shape, steady_replicas(key, sets[0].replicas, state)


def _units(buffer: CapacityBuffer, shape: PodSpec, scale: int) -> int | None:
    requests = shape.requests | {"pods": 1}
    bounds = [limit // requests[name] for name, limit in buffer.limits.items() if requests.get(name)]
    if buffer.replicas is not None or buffer.percentage is not None:
        bounds.append(max(buffer.replicas or 0, Pace(buffer.percentage or 0).of(scale)))
    return min(bounds, default=None)


def _left_out(shape: PodSpec) -> Iterator[str]:
    """Rules by which a unit could keep a real pod from a purchase, or would need a volume."""
    if shape.affinity:
        yield "pod affinity"
    if any(term.key != HOSTNAME for term in shape.anti_affinity):
        yield "anti-affinity beyond one node"
    if shape.groups:
        yield "placement groups"
    if shape.claims:
        yield "volume claims"


def _unit(buffer: str, shape: PodSpec) -> PodSpec:
    """It has none of the pod's labels, since it must not satisfy a real pod's affinity or even its spread."""
    siblings = (Requirement(_BUFFER, "In", (buffer,)),)
    terms = [term for term in PodClass("", shape).anti_affinity if term.key == HOSTNAME]
    apart = [PodTerm(HOSTNAME, term.selector, term.namespaces, term.namespace_selector) for term in terms]
    if any(matches(term.selector, shape.labels) for term in terms):
        apart.append(PodTerm(HOSTNAME, siblings))
    return PodSpec(
        namespace=NAMESPACE,
        labels={_BUFFER: buffer},
        requests=shape.requests,
        scoring_cpu=shape.scoring_cpu,
        scoring_memory=shape.scoring_memory,
        node_selector=shape.node_selector,
        node_terms=shape.node_terms,
        tolerations=shape.tolerations,
        ports=shape.ports,
        spreads=tuple(
            replace(each, selector=siblings, match_label_keys=()) for each in shape.spreads if each.hard
        ),
        anti_affinity=tuple(apart),
        priority=_LOWEST_PRIORITY,
        scheduler_name=shape.scheduler_name,
    )
