"""The kinds that declare a gang: three that are written PodGroup, and Kubernetes 1.35's Workload."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import Field, ValidationInfo, model_validator

from models import gangs
from models.gangs import GangRule
from models.labels import SAME
from models.manifests.fields import Count, FieldError, Int32, Key, Name, Positive, Text
from models.manifests.metadata import Manifest
from models.manifests.shapes import Notes, Rule, names

_LONGEST_TIMEOUT = timedelta(days=7)


class _Sized(Rule):
    min_member: Count = 1
    min_resources: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _members_say_what_it_needs(self, info: ValidationInfo) -> Self:
        if self.min_resources and self.min_member < 2 and isinstance(info.context, Notes):
            info.context.warnings.append("minResources is not honoured, so its pods start one by one")
        return self


class _Declaring(Manifest):
    gang_keys = (SAME,)


class PodGroupSpec(_Sized):
    schedule_timeout_seconds: Count = 0


class PodGroup(_Declaring):
    spec: PodGroupSpec | None = None

    def record(self) -> gangs.PodGroup:
        spec = self.spec or PodGroupSpec()
        timeout = min(timedelta(seconds=spec.schedule_timeout_seconds), _LONGEST_TIMEOUT) or None
        return gangs.PodGroup(
            self.metadata.full_name, GangRule(spec.min_member, self.metadata.same, timeout=timeout)
        )


class VolcanoSpec(_Sized):
    unhonoured: ClassVar[dict[str, str]] = {
        "networkTopology": f"HyperNodes are not read; {SAME} keeps a gang within a node label",
        "subGroupPolicy": "only the whole group is a gang",
    }
    min_task_member: dict[Text, Count] | None = None
    priority_class_name: Text = ""
    queue: Text = ""

    @model_validator(mode="after")
    def _has_no_queue(self, info: ValidationInfo) -> Self:
        if self.queue not in ("", "default") and isinstance(info.context, Notes):
            info.context.warnings.append("queue is not honoured, so that queue's limits do not hold")
        return self


def volcano_rule(minimum: int, tasks: dict[str, int], priority_class: str) -> GangRule:
    """Volcano drops the tasks' minimums if they add up to more than the group's."""
    kept = {task: count for task, count in tasks.items() if count} if sum(tasks.values()) <= minimum else {}
    return GangRule(minimum, tasks=kept, priority_class=priority_class)


class VolcanoPodGroup(_Declaring):
    spec: VolcanoSpec | None = None

    def record(self) -> gangs.VolcanoPodGroup:
        spec = self.spec or VolcanoSpec()
        rule = volcano_rule(spec.min_member, spec.min_task_member or {}, spec.priority_class_name)
        return gangs.VolcanoPodGroup(self.metadata.full_name, replace(rule, same=self.metadata.same))


class GangPolicy(Rule):
    min_count: Positive


class Policy(Rule):
    gang: GangPolicy | None = None
    basic: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.gang is None) == (self.basic is None):
            raise FieldError("gang", "give either gang or basic")
        return self

    @property
    def minimum(self) -> int:
        return self.gang.min_count if self.gang else 1


class TopologyKey(Rule):
    key: Key


class Constraints(Rule):
    topology: Annotated[tuple[TopologyKey, ...], Field(max_length=1)] = ()


class KubernetesSpec(Rule):
    unread = names("podGroupTemplateRef workloadRef")
    unhonoured: ClassVar[dict[str, str]] = {"resourceClaims": "devices are not checked or reserved"}
    scheduling_policy: Policy
    scheduling_constraints: Constraints | None = None
    priority: Int32 | None = None
    priority_class_name: Text = ""
    disruption_mode: Literal["Pod", "PodGroup"] | dict[Literal["single", "all"], Any] = "Pod"

    @property
    def key(self) -> str:
        topology = self.scheduling_constraints.topology if self.scheduling_constraints else ()
        return topology[0].key if topology else ""


class KubernetesPodGroup(_Declaring):
    spec: KubernetesSpec

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.spec.key and self.metadata.same not in ("", self.spec.key):
            raise FieldError("spec.schedulingConstraints.topology", f"names another label than {SAME} does")
        return self

    def record(self) -> gangs.KubernetesPodGroup:
        spec, mode = self.spec, self.spec.disruption_mode
        rule = GangRule(
            spec.scheduling_policy.minimum,
            spec.key or self.metadata.same,
            priority=spec.priority,
            priority_class=spec.priority_class_name,
            indivisible="all" in mode if isinstance(mode, dict) else mode == "PodGroup",
        )
        return gangs.KubernetesPodGroup(self.metadata.full_name, rule)


class WorkloadGroup(Rule):
    name: Name
    policy: Policy


class WorkloadSpec(Rule):
    unread = names("controllerRef podGroupTemplates")  # from 1.36 on, a PodGroup repeats its template
    pod_groups: tuple[WorkloadGroup, ...] = ()


class KubernetesWorkload(_Declaring):
    spec: WorkloadSpec

    def record(self) -> gangs.KubernetesWorkload:
        rules = {
            each.name: GangRule(each.policy.minimum, self.metadata.same) for each in self.spec.pod_groups
        }
        return gangs.KubernetesWorkload(self.metadata.full_name, rules)
