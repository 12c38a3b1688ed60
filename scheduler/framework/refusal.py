"""Why a filter refuses a node, and which changes could overturn that."""

from collections.abc import Hashable, Iterable, Iterator
from enum import IntEnum, auto
from typing import NamedTuple

from msgspec import Struct

from scheduler.state.classes import PodClass, Term


class Change(IntEnum):
    LANDED = auto()  # a pod of the topic was given a node
    LEFT = auto()  # a pod of the topic left its node
    REPELLER_LEFT = auto()  # a pod left whose anti-affinity is about the topic
    NODES = auto()  # any node came, went or changed
    OBJECT = auto()  # the topic is a kind, or a kind and a name


class Hint(NamedTuple):
    """A kind of change. It may cover changes that do not help, and must cover all that do."""

    change: Change
    topic: Hashable = None


ANY_POD_LEFT, ANY_NODE = Hint(Change.LEFT), Hint(Change.NODES)


class Refusal(Struct, frozen=True, cache_hash=True):
    """Any refusal may end when its node changes, so the hints need not say that."""

    filter: str
    reason: str
    # All that the filter reads of the pod for this reason, so that equal refusals hold on the same nodes.
    basis: Hashable = None
    hints: tuple[Hint, ...] = ()
    resolvable: bool = False  # evicting pods could end it
    # In place of a basis and hints: it holds wherever less than this amount of the resource is free.
    need: tuple[str, int] | None = None


def hints(topics: Iterable[Hashable], *changes: Change) -> tuple[Hint, ...]:
    return tuple(Hint(change, topic) for topic in topics for change in changes)


def label_topics(pod: PodClass) -> Iterator[Hashable]:
    """A term that selects the pod has one of these among its own topics."""
    for namespace in (pod.spec.namespace, None):
        for label in (None, *pod.spec.labels.items()):
            yield "label", namespace, label


def term_topics(terms: Iterable[Term]) -> Iterator[Hashable]:
    for term in terms:
        if term.selector is not None:
            listing = next((each for each in reversed(term.selector) if each.operator == "In"), None)
            labels = [(listing.key, value) for value in listing.values] if listing else [None]
            namespaces = term.namespaces if term.namespace_selector is None else (None,)
            yield from (("label", namespace, label) for namespace in namespaces for label in labels)


def pod_topics(pod: PodClass) -> Iterator[Hashable]:
    yield None
    yield from label_topics(pod)
    yield from (("group", name) for name in pod.groups.member)
    yield from volume_claim_topics(pod)


def volume_claim_topics(pod: PodClass) -> list[Hashable]:
    return [("PersistentVolumeClaim", f"{pod.spec.namespace}/{name}") for name in pod.spec.claims]
