"""The kinds that make pods from a template."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import PlainValidator, model_validator

from models import records, workloads
from models.manifests.fields import Count, FieldError, Flag, LabelMap, Positive, Text, pace
from models.manifests.metadata import GANG_KEYS, Manifest
from models.manifests.pod_specs import PodTemplate
from models.manifests.rules import LabelSelector, equalities, selector
from models.manifests.shapes import Rule, Shape, names
from models.manifests.storage import ClaimTemplate
from models.specs import Pace


class TemplateSpec(Shape):
    unread = names("minReadySeconds revisionHistoryLimit updateStrategy")
    template: PodTemplate
    selector: LabelSelector | None = None

    @model_validator(mode="after")
    def _selects_its_own_pods(self) -> Self:
        labels = self.template.metadata.labels if self.template.metadata else {}
        if self.selector and not self.selector.match_labels.items() <= labels.items():
            raise FieldError("selector", "does not match the labels of the template")
        return self


class DaemonSet(Manifest):
    spec: TemplateSpec

    def record(self) -> records.DaemonSet:
        return records.DaemonSet(self.metadata.full_name, self.spec.template.pod_spec(self.metadata.home))


class ReplicatedSpec(TemplateSpec):
    unread = TemplateSpec.unread | names("strategy paused progressDeadlineSeconds")
    replicas: Count = 1


class _Selecting(Manifest):
    gang_keys = GANG_KEYS
    spec: TemplateSpec

    def _common(self) -> dict[str, Any]:
        return {
            "name": self.metadata.full_name,
            "template": self.spec.template.pod_spec(self.metadata.home),
            "selector": selector(self.spec.selector),
            "controller": self.metadata.controller,
            "gang": self.metadata.gang,
        }


class RollingUpdate(Rule):
    unread = names("maxUnavailable")
    max_surge: Annotated[Pace, PlainValidator(pace)] = Pace()


class Strategy(Rule):
    type: Literal["RollingUpdate", "Recreate", ""] = ""
    rolling_update: RollingUpdate | None = None


class DeploymentSpec(ReplicatedSpec):
    strategy: Strategy | None = None

    @property
    def surge(self) -> Pace | None:
        if self.strategy and self.strategy.type == "Recreate":
            return Pace(0)
        update = self.strategy.rolling_update if self.strategy else None
        return update.max_surge if update and update.max_surge != Pace() else None


class Deployment(_Selecting):
    spec: DeploymentSpec

    def record(self) -> records.Deployment:
        return records.Deployment(**self._common(), replicas=self.spec.replicas, surge=self.spec.surge)


class ReplicaSet(_Selecting):
    spec: ReplicatedSpec

    def record(self) -> records.ReplicaSet:
        return records.ReplicaSet(**self._common(), replicas=self.spec.replicas)


class Ordinals(Rule):
    start: Count = 0


class StatefulSetSpec(ReplicatedSpec):
    unread = TemplateSpec.unread | names(
        "serviceName podManagementPolicy persistentVolumeClaimRetentionPolicy"
    )
    ordinals: Ordinals | None = None
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()


class StatefulSet(_Selecting):
    spec: StatefulSetSpec

    def record(self) -> records.StatefulSet:
        templates = self.spec.volume_claim_templates
        return records.StatefulSet(
            **self._common(),
            replicas=self.spec.replicas,
            first_ordinal=self.spec.ordinals.start if self.spec.ordinals else 0,
            claim_templates=tuple(each.metadata.name for each in templates),
            claims=tuple(each.record() for each in templates if "spec" in each.model_fields_set),
        )


class JobSpec(TemplateSpec):
    unread = names(
        "activeDeadlineSeconds backoffLimit backoffLimitPerIndex maxFailedIndexes completionMode managedBy "
        "manualSelector podFailurePolicy podReplacementPolicy successPolicy ttlSecondsAfterFinished"
    )
    unhonoured: ClassVar[dict[str, str]] = {"replicas": "the Job runs as many pods as its parallelism says"}
    parallelism: Count = 1
    completions: Count | None = None
    suspend: Flag = False


class JobCondition(Shape):
    type: str = ""
    status: Any = None

    @property
    def ends_the_job(self) -> bool:
        final = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
        return self.type in final and self.status in ("True", True)


class JobStatus(Shape):
    unread = names("ready failed terminating startTime completionTime completedIndexes")
    active: Count = 0
    succeeded: Count = 0
    conditions: tuple[JobCondition, ...] = ()


class Job(_Selecting):
    spec: JobSpec
    status: JobStatus | None = None

    def _wanted_now(self) -> int:
        spec, status = self.spec, self.status
        if spec.suspend or (status and any(each.ends_the_job for each in status.conditions)):
            return 0
        if spec.completions is not None:
            return max(0, min(spec.parallelism, spec.completions - (status.succeeded if status else 0)))
        # Without completions, the first success means that no more pods are started.
        return min(spec.parallelism, status.active) if status and status.succeeded else spec.parallelism

    def record(self) -> records.Job:
        return records.Job(**self._common(), replicas=self._wanted_now())


class ControllerSpec(Shape):
    unread = names("minReadySeconds")
    template: PodTemplate
    selector: LabelMap
    replicas: Count = 1


class ReplicationController(Manifest):
    gang_keys = GANG_KEYS
    spec: ControllerSpec

    def record(self) -> records.ReplicationController:
        template = self.spec.template.pod_spec(self.metadata.home)
        return records.ReplicationController(
            name=self.metadata.full_name,
            template=template,
            replicas=self.spec.replicas,
            selector=equalities(self.spec.selector or template.labels) or None,
            controller=self.metadata.controller,
            gang=self.metadata.gang,
        )


class ScaleTarget(Rule):
    unread = names("apiVersion")
    kind: Text
    name: Text


class AutoscalerSpec(Rule):
    unread = names("metrics behavior targetCPUUtilizationPercentage")
    scale_target_ref: ScaleTarget
    min_replicas: Count = 1
    max_replicas: Positive

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise FieldError("minReplicas", "must not be above maxReplicas")
        return self


class HorizontalPodAutoscaler(Manifest):
    spec: AutoscalerSpec

    def record(self) -> workloads.HorizontalPodAutoscaler:
        spec, target = self.spec, self.spec.scale_target_ref
        return workloads.HorizontalPodAutoscaler(
            self.metadata.full_name, f"{target.kind}/{target.name}", spec.max_replicas, spec.min_replicas
        )
