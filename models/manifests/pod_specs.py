"""A pod's spec, whether in a Pod or in a template."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import ValidationInfo, model_validator

from models.manifests.containers import (
    Container,
    PodResources,
    Resize,
    ResourceRequirements,
    container_requests,
    pod_level_requests,
)
from models.manifests.fields import FieldError, Flag, Int32, Key, LabelMap, Name, Requests, Text, Value
from models.manifests.metadata import PodMetadata
from models.manifests.rules import Affinity, SpreadConstraint, WrittenToleration, equalities
from models.manifests.shapes import Invalid, Notes, Rule, Shape, names
from models.sizing import at_peak, metered, pod_size
from models.specs import (
    ANY_ADDRESS,
    Amounts,
    HostPort,
    Metered,
    NodeTerm,
    PodSpec,
    Requirement,
    Resources,
    Written,
)

_image = attrgetter("image")


class ClaimSource(Rule):
    unread = names("readOnly")
    claim_name: Name


class Volume(Shape):
    unread = names("projected configMap secret emptyDir hostPath downwardAPI csi nfs image")
    unhonoured: ClassVar[dict[str, str]] = dict.fromkeys(
        ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd"),
        "the disk's zone and its other users are not checked",
    )
    name: Text = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: dict[str, Any] | None = None


class Gate(Rule):
    name: Key


class SchedulingGroup(Rule):
    pod_group_name: Name


class WorkloadReference(Rule):
    name: Name
    pod_group: Name
    pod_group_replica_key: Value = ""


class PodBody(Shape):
    unread = names(
        "ephemeralContainers restartPolicy terminationGracePeriodSeconds dnsPolicy "
        "dnsConfig serviceAccountName serviceAccount automountServiceAccountToken hostPID hostIPC hostUsers "
        "shareProcessNamespace securityContext imagePullSecrets hostname hostnameOverride subdomain "
        "hostAliases readinessGates enableServiceLinks setHostnameAsFQDN os"
    )
    unhonoured: ClassVar[dict[str, str]] = {
        "resourceClaims": "devices are not checked or reserved",
    }
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: PodResources | None = None
    overhead: Requests
    runtime_class_name: Text = ""
    active_deadline_seconds: object = None  # only whether it has one is read
    host_network: Flag = False
    node_name: Text = ""
    node_selector: LabelMap
    affinity: Affinity | None = None
    tolerations: tuple[WrittenToleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    priority: Int32 | None = None
    priority_class_name: Text = ""
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    scheduler_name: Text = ""
    scheduling_gates: tuple[Gate, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.host_network:
            for index, container in enumerate(self.containers):
                if any(port.host_port not in (0, port.container_port) for port in container.ports):
                    raise FieldError(
                        f"containers[{index}].ports", "with hostNetwork, hostPort must be containerPort"
                    )
        return self

    @property
    def ephemeral_volumes(self) -> list[str]:
        return [volume.name for volume in self.volumes if volume.ephemeral is not None]

    def _host_ports(self) -> tuple[HostPort, ...]:
        ports = [
            HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
            for container in (*self.containers, *[each for each in self.init_containers if each.is_sidecar])
            for port in container.ports
            if (number := port.host_port or (port.container_port if self.host_network else 0))
        ]
        return tuple(dict.fromkeys(ports))

    def size(
        self, path: str, asked: Sequence[ResourceRequirements | None], resize: Resize | None, admitted: bool
    ) -> dict[str, Any]:
        """The fields of a PodSpec that tell its size, were its app containers to ask for these."""
        apps, inits = container_requests(
            zip(self.containers, asked, strict=True), self.init_containers, resize
        )
        pod_level = pod_level_requests(self.resources, at_peak(apps, inits)) if self.resources else {}
        try:
            requests, cpu, memory = pod_size(apps, inits, pod_level, self.overhead)
        except ValueError as error:
            raise Invalid((f"{path}.containers", str(error))) from None
        size = {
            "requests": requests,
            "scoring_cpu": cpu,
            "scoring_memory": memory,
            "written": None,
            "metered": self._metered(requests, asked),
        }
        is_plain = len(apps) == 1 and apps[0].keys() == requests.keys() and not (asked[0] and asked[0].limits)
        if admitted or (is_plain and not (inits or pod_level or self.overhead or self.runtime_class_name)):
            return size
        written = Written(
            tuple(map(_amounts, asked)),
            tuple([_amounts(each.resources, each.is_sidecar) for each in self.init_containers]),
            Amounts(pod_level, self.resources.limits) if self.resources and pod_level else None,
            self.overhead,
            self.runtime_class_name,
        )
        return size | {"written": written}

    def _metered(self, requests: Resources, asked: Sequence[ResourceRequirements | None]) -> Metered | None:
        apps = [each.limits if each else {} for each in asked]
        inits = [(each.is_sidecar, each.resources.limits) for each in self.init_containers if each.resources]
        limits = at_peak(apps, inits) | (self.resources.limits if self.resources else {})
        deadline = self.active_deadline_seconds is not None
        if not (limits or deadline or self.overhead):
            return None
        return metered(requests, limits, self.overhead, deadline=deadline)

    def pod_spec(
        self,
        path: str,
        namespace: str,
        metadata: PodMetadata | None,
        resize: Resize | None = None,
        admitted: bool = False,
    ) -> PodSpec:
        spec = PodSpec(
            namespace=namespace,
            labels=metadata.labels if metadata else {},
            **(metadata.annotations if metadata else {}),
            **self.size(path, [each.resources for each in self.containers], resize, admitted),
            images=tuple(map(_image, self.containers)),
            init_images=tuple(map(_image, self.init_containers)),
            node_selector=equalities(self.node_selector) if self.node_selector else (),
            tolerations=tuple(map(WrittenToleration.toleration, self.tolerations)),
            ports=self._host_ports(),
            spreads=tuple(map(SpreadConstraint.spread, self.topology_spread_constraints)),
            priority=self.priority,
            priority_class=self.priority_class_name,
            never_preempts=self.preemption_policy == "Never",
            scheduler_name=self.scheduler_name or "default-scheduler",
            gates=tuple([each.name for each in self.scheduling_gates]),
            claims=tuple(
                [claim.claim_name for each in self.volumes if (claim := each.persistent_volume_claim)]
            ),
        )
        if self.scheduling_group:
            spec = replace(spec, pod_group=f"KubernetesPodGroup.{self.scheduling_group.pod_group_name}")
        elif named := self.workload_ref:
            group = f"KubernetesWorkload.{named.name}:{named.pod_group}:{named.pod_group_replica_key}"
            spec = replace(spec, pod_group=group)
        return _with_affinity(spec, self.affinity) if self.affinity else spec


def _amounts(asked: ResourceRequirements | None, sidecar: bool = False) -> Amounts:
    return (
        Amounts(asked.limits | asked.requests, asked.limits, sidecar) if asked else Amounts(sidecar=sidecar)
    )


def _with_affinity(spec: PodSpec, affinity: Affinity) -> PodSpec:
    nodes, near, apart = affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity
    return replace(
        spec,
        node_terms=nodes.required.terms() if nodes and nodes.required else None,
        preferred_node_terms=tuple(each.preference.term(each.weight) for each in nodes.preferred)
        if nodes
        else (),
        affinity=tuple(each.term() for each in near.required) if near else (),
        anti_affinity=tuple(each.term() for each in apart.required) if apart else (),
        preferred_pod_terms=tuple(
            each.pod_affinity_term.term(sign * each.weight)
            for sign, side in ((1, near), (-1, apart))
            if side
            for each in side.preferred
        ),
    )


class PodTemplate(Shape):
    metadata: PodMetadata | None = None
    spec: PodBody

    @model_validator(mode="after")
    def _ephemeral_volumes_have_no_claim_yet(self, info: ValidationInfo) -> Self:
        if self.spec.ephemeral_volumes and isinstance(info.context, Notes):
            info.context.warnings.append(
                "ephemeral volumes in a template are not honoured, so their storage's topology is not checked"
            )
        return self

    def pod_spec(self, namespace: str) -> PodSpec:
        spec = self.spec.pod_spec("spec.template.spec", namespace, self.metadata)
        if not self.spec.node_name:
            return spec
        # A PodSpec has no node, so a template's nodeName becomes a rule that only that node meets.
        pin = Requirement("metadata.name", "In", (self.spec.node_name,))
        if spec.node_terms is None:
            return replace(spec, node_terms=(NodeTerm(fields=(pin,)),))
        terms = (
            replace(term, fields=(*term.fields, pin))
            for term in spec.node_terms
            if term.labels or term.fields
        )
        return replace(spec, node_terms=tuple(terms))
