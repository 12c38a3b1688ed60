"""Pods with the same spec are one class, and every rule is worked out once for the class."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from models.specs import Groups, Labels, PodSpec, PodTerm, Requirement, Selector, Toleration

NO_GROUPS = Groups()
_ADDED_AT_CREATION = tuple(
    Toleration(f"node.kubernetes.io/{condition}", effect="NoExecute", exists=True)
    for condition in ("not-ready", "unreachable")
)


class Term(NamedTuple):
    """An inter-pod term with its owner's namespace and labels filled in."""

    key: str
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class PodClass:
    __slots__ = (
        "affinity",
        "anti_affinity",
        "depends_on_others",
        "digest",
        "groups",
        "nodes",
        "pods",
        "preferences",
        "spec",
    )

    def __init__(self, digest: str, spec: PodSpec) -> None:
        self.digest = digest
        self.spec = spec
        self.pods: set[str] = set()
        self.nodes: dict[str, int] = {}  # how many of its unfinished pods each node holds
        self.affinity = _resolved(spec.affinity, spec)
        self.anti_affinity = _resolved(spec.anti_affinity, spec)
        self.preferences = _resolved(spec.preferred_pod_terms, spec)
        self.groups = spec.groups or NO_GROUPS
        # Whether a rule of its own makes its verdicts depend on which pods are where.
        self.depends_on_others = bool(spec.spreads or spec.affinity or spec.anti_affinity or spec.groups)

    @property
    def is_held_back(self) -> bool:
        """Its pods get no attempt."""
        return bool(self.spec.gates or self.spec.forbidden)

    @property
    def weighted_preferences(self) -> Iterable[tuple[Term, int]]:
        return zip(self.preferences, (term.weight for term in self.spec.preferred_pod_terms), strict=True)

    @property
    def tolerations(self) -> tuple[Toleration, ...]:
        """Its own, and those that the API server adds to a pod that has none for the same taint."""
        own = self.spec.tolerations
        return own + tuple(
            added
            for added in _ADDED_AT_CREATION
            if not any(each.key in ("", added.key) and each.effect in ("", added.effect) for each in own)
        )


def held_spec(spec: PodSpec) -> PodSpec:
    """Held room takes resources and volume slots, and repels. No spread counts it beside its pod."""
    return replace(spec, terminating=True, controller="", spreads=(), affinity=(), preferred_pod_terms=())


def awaited_spec(template: PodSpec) -> PodSpec:
    """A DaemonSet's pod that is yet to come: rules count it, and it repels. Its Purchase keeps its room."""
    groups = template.groups and Groups(template.groups.member)
    return PodSpec(template.namespace, template.labels, anti_affinity=template.anti_affinity, groups=groups)


def with_own_labels(
    selector: Selector | None, labels: Labels, same: Iterable[str], other: Iterable[str] = ()
) -> Selector | None:
    """Apply matchLabelKeys and mismatchLabelKeys."""
    if selector is None:
        return None
    # A pod read from a cluster has had them applied already, with the values that it was created with.
    applied = {requirement.key for requirement in selector if requirement.operator in ("In", "NotIn")}
    usable = labels.keys() - applied
    return (
        *selector,
        *(Requirement(key, "In", (labels[key],)) for key in same if key in usable),
        *(Requirement(key, "NotIn", (labels[key],)) for key in other if key in usable),
    )


def _resolved(terms: tuple[PodTerm, ...], owner: PodSpec) -> tuple[Term, ...]:
    return tuple(_resolve(term, owner) for term in terms) if terms else ()


def _resolve(term: PodTerm, owner: PodSpec) -> Term:
    selector = with_own_labels(term.selector, owner.labels, term.match_label_keys, term.mismatch_label_keys)
    own_namespace_only = not term.namespaces and term.namespace_selector is None
    namespaces = (owner.namespace,) if own_namespace_only else term.namespaces
    return Term(term.key, selector, namespaces, term.namespace_selector)
