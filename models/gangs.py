"""Pods that start together or not at all: how users declare them, and what the engine notes of them."""

from datetime import datetime, timedelta
from typing import Literal

from models.kinds import KINDS
from models.labels import POD_GROUP, VOLCANO_TASK
from models.specs import Frozen, Named, PodSpec, Resources

INCOMPLETE = "GangIncomplete"  # the reason in the Waiting of a member whose gang no room would let start
OVER_QUOTA = "GangOverQuota"  # and beside it, if an ElasticQuota is what stops the member


class GangRule(Frozen, frozen=True):
    minimum: int | None = None  # None: all the pods that the workload asks for
    same: str = ""  # the node label of which all members share one value
    tasks: dict[str, int] = {}  # a minimum for each of Volcano's tasks
    timeout: timedelta | None = None
    priority: int | None = None
    priority_class: str = ""
    indivisible: bool = False  # even members above the minimum are preempted only with the rest

    @property
    def binds(self) -> bool:
        """Whether its pods are anything but ordinary ones."""
        return self.minimum is None or self.minimum > 1 or bool(self.same) or self.indivisible


class PodGroup(Named, frozen=True):
    """That of scheduler-plugins. Its namesakes in other API groups are kinds of their own."""

    gang: GangRule


class VolcanoPodGroup(PodGroup, frozen=True): ...


class KubernetesPodGroup(PodGroup, frozen=True): ...


class KubernetesWorkload(Named, frozen=True):
    gangs: dict[str, GangRule] = {}  # by the name of the pod group


POD_GROUPS: dict[str, type[PodGroup]] = {
    each.__name__: each for each in (PodGroup, VolcanoPodGroup, KubernetesPodGroup)
}


class Gang(Named, frozen=True):
    """Where a gang stands. Its name is "namespace/Kind.name", for the object that declares it."""

    minimum: int
    domain: str | None = None  # the value of its `same` label where it was last placed
    # Members that have a node, and may not be bound until all of these nodes are ready.
    held: tuple[str, ...] = ()
    deadline: datetime | None = None  # when they give their nodes back
    held_since: int = 0  # a revision: the nodes bought from then on were bought for it
    nodes: tuple[str, ...] = ()  # those bought for it, until it starts or gives them back
    postponed: int = 0  # so many more members preempt once the held members' nodes are ready
    setbacks: int = 0  # how often it has given its nodes back since it last started
    retry_at: datetime | None = None  # the packer is asked then, and not before
    asked: int = 0  # the last revision with a change that the packer must have seen
    refusal: str = ""  # the packer's last answer
    can_buy: bool = False  # it could have had nodes for some members
    room: int = 0  # how many members the existing nodes had room for, summed over the domains
    # A pod whose arrival number is higher has overtaken it. None: that of its own oldest waiting member.
    overtaken_after: int | None = None
    # Whether only such pods are in its way is a question for the packer, or has been answered with no.
    starvation: Literal["", "Asked", "Denied"] = ""
    reservations: int = 0  # how many it has had
    has_reclaimed: bool = False  # pods were evicted for its quota, which must not be lent again meanwhile
    is_out_of_reach: bool = False  # it would lack nodes even if it took its quota back


class GangReservation(Named, frozen=True):
    """Keeps other pods from the room that the gang of this name needs, until those that overtook it end."""

    nodes: tuple[str, ...]
    node_pools: tuple[str, ...]  # in which nothing is bought for other pods
    priority: int
    arrival: int
    until: datetime
    quota: Resources = {}  # what is kept of the ElasticQuotas


def gang_name(kind: str, full_name: str) -> str:
    return full_name.replace("/", f"/{kind}.", 1)


def declarer(gang: str) -> tuple[str, str]:
    """The kind and "namespace/name" of the object that declares the gang of this name."""
    namespace, _, rest = gang.partition("/")
    kind, _, name = rest.partition(":")[0].partition(".")
    return kind, f"{namespace}/{name}"


def title(gang: str) -> str:
    """As its author knows it, such as "PodGroup default/train"."""
    kind, name = declarer(gang)
    written = KINDS[kind].written if kind in KINDS else ""
    return " ".join(filter(None, (written or kind, name, *gang.split(":")[1:])))


def named_gang(spec: PodSpec) -> str:
    """The gang that a pod names itself, if any."""
    if spec.pod_group:
        return f"{spec.namespace}/{spec.pod_group}"
    return f"{spec.namespace}/PodGroup.{name}" if (name := spec.labels.get(POD_GROUP)) else ""


def task_of(spec: PodSpec) -> str:
    return spec.task or spec.labels.get(VOLCANO_TASK, "")
