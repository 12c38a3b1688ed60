"""The shape and number of each CapacityBuffer's units."""

from collections.abc import Iterator

from msgspec.structs import replace

from models.headroom import MOST_UNITS, CapacityBuffer, Headroom, PodTemplate
from models.labels import HOSTNAME
from models.records import Workload
from models.specs import Pace, PodSpec, PodTerm, Requirement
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
        source = state.get(*buffer.source_key)
        if not isinstance(source, PodTemplate | Workload):
            yield name, None, [f"there is no {buffer.source} in its namespace, so no room is kept"]
            continue
        shape, scale = (
            (source.shape, 0) if isinstance(source, PodTemplate) else (source.template, source.replicas)
        )
        shape = admit(shape, state)
        faults = [f"its units leave out the {rule} of {buffer.source}" for rule in _left_out(shape)]
        if (units := _units(buffer, shape, scale)) is None:
            faults.append(f"{buffer.source} requests nothing that its limits name, so no room is kept")
        elif units > left:
            faults.append(f"a cluster has at most {MOST_UNITS:,} units, so it gets {left:,} of {units:,}")
        headroom = Headroom(name, _unit(name, shape), min(units or 0, left))
        left -= headroom.units
        yield name, headroom, faults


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
