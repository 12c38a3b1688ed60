"""Units of headroom as pods, for as long as the filters, a packer or a search must see them.

At all other times their room is free, so a real pod takes it like any other. No placeholder is ever stored.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from models.headroom import MOST_UNITS, Headroom
from models.records import Pod, Waiting
from models.specs import PodSpec, digest
from scheduler.state import ClusterState

# No real namespace has this name, so real pods' selectors and budgets pass placeholders by.
NAMESPACE = "(headroom)"
_PREFIX = f"{NAMESPACE}/"


def is_placeholder(pod: Pod) -> bool:
    return pod.name.startswith(_PREFIX)


def units_on(node: str, state: ClusterState) -> Iterator[tuple[PodSpec, int]]:
    return (
        (each.unit, each.nodes[node]) for _, each in sorted(state.all(Headroom).items()) if node in each.nodes
    )


def awaits_packer(state: ClusterState) -> bool:
    return any(each.packing for each in state.all(Headroom).values())


def add_placeholders(
    state: ClusterState, headrooms: Iterable[Headroom], *, missing: bool
) -> dict[str, list[str]]:
    """Gives their names by buffer. A name means the same unit in a snapshot and in a later batch."""
    names: dict[str, list[str]] = {}
    arrival = -MOST_UNITS
    for headroom in sorted(headrooms, key=lambda each: each.name):
        state.specs.setdefault(spec := digest(headroom.unit), headroom.unit)
        own = names[headroom.name] = []
        for node, count in (*sorted(headroom.nodes.items()), ("", headroom.missing if missing else 0)):
            waiting = Waiting("", packing=True) if headroom.packing and not node else None
            for number in range(count):
                own.append(name := f"{_PREFIX}{headroom.name}/{node}/{number}")
                pod = Pod(name, spec, node=node or None, bound=bool(node), arrival=arrival, waiting=waiting)
                state.put("pod.created", pod)
                arrival += 1
    return names


def seats(state: ClusterState, names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(node for name in names if (node := state.all(Pod)[name].node)).items()))


@contextmanager
def placeholders(state: ClusterState, *, missing: bool = False) -> Iterator[None]:
    """What becomes of them within it is recorded in the Headrooms, and leaves no other event."""
    if not (headrooms := dict(state.all(Headroom))):
        yield
        return
    start, pods = len(state.journal), state.all(Pod)
    names = add_placeholders(state, headrooms.values(), missing=missing)
    del state.journal[start:]
    try:
        yield
        for name, own in names.items():
            headroom = replace(headrooms[name], nodes=seats(state, own))
            if missing and headroom.packing:
                told = [waiting for each in own if (waiting := pods[each].waiting)]
                packing = any(each.packing for each in told)
                headroom = replace(
                    headroom, packing=packing, refusal=told[0].refusal if told and not packing else ""
                )
            state.put("headroom.updated", headroom)
    finally:
        for name in (name for own in names.values() for name in own):
            state.remove("pod.deleted", pods[name])
        state.journal[start:] = [
            each for each in state.journal[start:] if not each.event.name.startswith(_PREFIX)
        ]
