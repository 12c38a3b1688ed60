"""Workloads of the kinds that have no record of their own, and what scales any workload."""

from dataclasses import dataclass

from models.gangs import GangRule
from models.specs import Frozen, Labels, Named, Pace, PodSpec

# In the name of an object that has only a generateName, where the engine is to put random letters.
UNNAMED = "*"


class PodSet(Frozen, frozen=True):
    """The pods that a workload makes from one template."""

    name: str = ""
    template: PodSpec | None = None  # None: that of the workload's source
    replicas: int = 1
    size: int = 1  # pods in each replica
    labels: Labels = {}  # what its controller adds, and so what tells its pods from the other sets'
    index_label: str = ""  # numbers the replicas
    scales: bool = False  # an autoscaler or a surge changes `replicas`


class CustomWorkload(Named, frozen=True):
    """Its name is "namespace/Kind.name"."""

    pod_sets: tuple[PodSet, ...] = ()
    controller: str = ""  # "Kind/name" of its own controlling owner
    name_label: str = ""  # under which its pods carry its name
    source: str = ""  # "Kind/name" of the object whose template it borrows
    retires_source: bool = False  # that object's own pods are scaled down
    surge: Pace | None = None
    finishes: bool = False  # a pod that has succeeded is not made again
    gang: GangRule | None = None

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]

    @property
    def as_controller(self) -> str:
        """ "Kind/name", as its pods name it."""
        return self.name.partition("/")[2].replace(".", "/", 1)

    @property
    def key(self) -> tuple[str, str]:
        """Its kind and "namespace/name", as its author knows it."""
        return owner_key(self.namespace, self.as_controller)


class HorizontalPodAutoscaler(Named, frozen=True):
    target: str  # "Kind/name"
    most: int
    least: int = 1


def owner_key(namespace: str, controller: str) -> tuple[str, str]:
    kind, _, name = controller.partition("/")
    return kind, f"{namespace}/{name}"


def custom_name(kind: str, full_name: str) -> str:
    return full_name.replace("/", f"/{kind}.", 1)


@dataclass(frozen=True, slots=True)
class PodPaths:
    template: str
    replicas: str = ""  # none: one pod
    each: str = ""  # a list or map; the other two paths then start at each of its items


@dataclass(frozen=True, slots=True)
class OperatorKind:
    """A kind of workload that the operator's configuration adds."""

    api_version: str
    kind: str
    pods: tuple[PodPaths, ...]
