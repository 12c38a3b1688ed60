"""What a namespace may use, and what each pod is charged."""

from typing import Literal, NamedTuple

from models.selectors import admits
from models.specs import Frozen, Metered, Named, PodSpec, Resources, Selector

QuotaKind = Literal["ResourceQuota", "ElasticQuota"]
# An ElasticQuota's max that leaves out one of these allows none of it. Any other is then unlimited.
ALWAYS_CAPPED = ("cpu", "memory", "ephemeral-storage")
_UNMETERED = Metered()


class Scope(NamedTuple):
    """All that a ResourceQuota's scopes read of a pod."""

    best_effort: bool
    deadline: bool
    cross_namespace: bool
    priority_class: str

    @staticmethod
    def of(spec: PodSpec) -> "Scope":
        metered, terms = (
            spec.metered or _UNMETERED,
            spec.affinity + spec.anti_affinity + spec.preferred_pod_terms,
        )
        requests = {} if metered.only_overhead else spec.requests
        return Scope(
            not any(name in requests or name in metered.limits for name in ("cpu", "memory")),
            metered.deadline,
            any(term.namespaces or term.namespace_selector is not None for term in terms),
            spec.priority_class,
        )


class Quota(Named, frozen=True):
    @property
    def title(self) -> str:
        """What a Waiting calls it. The kind is in it, since quotas of two kinds may share a name."""
        return f"{self.kind} {self.name}"

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]


class ResourceQuota(Quota, frozen=True):
    hard: Resources = {}  # under the keys of `charge`
    scopes: Selector = ()  # each key is a scope's name

    def covers(self, scope: Scope, default_class: str) -> bool:
        """`default_class` is the PriorityClass that a pod gets if it names none."""
        holds = {
            "BestEffort": scope.best_effort,
            "NotBestEffort": not scope.best_effort,
            "Terminating": scope.deadline,
            "NotTerminating": not scope.deadline,
            "CrossNamespacePodAffinity": scope.cross_namespace,
        }
        return all(
            admits(each, scope.priority_class or default_class or None)
            if each.key == "PriorityClass"
            else holds.get(each.key, False)
            for each in self.scopes
        )


class ElasticQuota(Quota, frozen=True):
    least: Resources = {}
    most: Resources | None = None  # None: no cap

    def cap(self, resource: str) -> int | None:
        return (
            None if self.most is None else self.most.get(resource, 0 if resource in ALWAYS_CAPPED else None)
        )


class QuotaUse(Frozen, frozen=True):
    kind: QuotaKind
    name: str
    used: Resources = {}
    least: Resources = {}
    most: Resources = {}
    held_back: int = 0

    @property
    def borrowed(self) -> Resources:
        used = self.used.items() if self.kind == "ElasticQuota" else ()
        above = {name: amount - self.least.get(name, 0) for name, amount in used if name != "pods"}
        return {name: amount for name, amount in above.items() if amount > 0}


class QuotaStatus(Named, frozen=True):
    """The use of the quotas of the namespace of this name. It is only for those who look on."""

    quotas: tuple[QuotaUse, ...] = ()
    waiting: int = 0  # the namespace's pods that have no node


def charge(spec: PodSpec, *, finished: bool = False) -> Resources:
    """What one pod takes of a ResourceQuota."""
    if finished:
        return {"count/pods": 1}
    amounts = {f"requests.{name}": amount for name, amount in spec.requests.items()}
    if spec.metered:
        amounts |= {f"limits.{name}": amount for name, amount in spec.metered.limits.items()}
    return amounts | {"pods": 1, "count/pods": 1}
