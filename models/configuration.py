"""The shape of a KubeSchedulerConfiguration. A field that we do not know is an error, as it is upstream."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Base64Bytes, Field, field_validator, model_validator

from models.kinds import OUR_GROUP
from models.manifests.fields import Duration, FieldError, Flag, Key, Text
from models.manifests.kinds import is_read
from models.manifests.rules import NodeAffinity, SpreadConstraint
from models.manifests.shapes import Own, names
from models.workloads import OperatorKind, PodPaths

DEFAULT_SCHEDULER = "default-scheduler"
# Low enough that no sum of weighted scores reaches one step of the group score.
PluginWeight = Annotated[int, Field(strict=True, ge=0, le=1_000_000)]
Percent = Annotated[int, Field(strict=True, ge=0, le=100)]


class PluginName(Own):
    name: Text
    weight: PluginWeight = 0


class PluginSet(Own):
    enabled: tuple[PluginName, ...] = ()
    disabled: tuple[PluginName, ...] = ()


Point = Literal[
    "multiPoint",
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
]


class PluginConfig(Own):
    name: Text
    args: dict[str, Any] = Field(default_factory=dict)


class WrittenProfile(Own):
    unread = names("percentageOfNodesToScore")
    scheduler_name: Text = ""
    plugins: dict[Point, PluginSet | None] = Field(default_factory=dict)
    plugin_config: tuple[PluginConfig, ...] = ()


class Tls(Own):
    insecure: Flag = False
    server_name: Text = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_data: Base64Bytes = b""
    cert_data: Base64Bytes = b""
    key_data: Base64Bytes = b""

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.insecure and (self.ca_file or self.ca_data):
            raise FieldError("insecure", "cannot be true when a CA is given")
        if (self.key_file or self.key_data) and not (self.cert_file or self.cert_data):
            raise FieldError("certFile", "or certData is required with a key")
        return self


def _extended(name: str) -> str:
    if "/" not in name or "kubernetes.io/" in name:
        raise ValueError("must be an extended resource, such as example.com/gpu")
    return name


class ManagedResource(Own):
    name: Annotated[Key, AfterValidator(_extended)]
    ignored_by_scheduler: Flag = False


class WrittenExtender(Own):
    unread = names("preemptVerb")
    url_prefix: Text
    filter_verb: Text = ""
    prioritize_verb: Text = ""
    bind_verb: Text = ""
    weight: PluginWeight = 0
    enable_https: Annotated[Flag, Field(alias="enableHTTPS")] = False
    tls_config: Tls | None = None
    http_timeout: Duration = timedelta(0)
    node_cache_capable: Flag = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: Flag = False

    @field_validator("url_prefix")
    @classmethod
    def _is_url(cls, text: str) -> str:
        try:
            url = urlsplit(text)
            if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query:
                return text.rstrip("/")
        except ValueError:
            pass
        raise ValueError(
            "must be an http or https URL with no query, such as http://localhost:8888/scheduler"
        )

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.prioritize_verb and not self.weight:
            raise FieldError("weight", "must be positive for an extender with a prioritizeVerb")
        if self.bind_verb:
            raise FieldError(
                "bindVerb",
                "is not honoured, so an extender that keeps its books on binding would give wrong answers; "
                "remove it if this one does not",
            )
        if self.enable_https and urlsplit(self.url_prefix).scheme != "https":
            raise FieldError("urlPrefix", "must begin with https:// when enableHTTPS is true")
        return self


def _path(text: str) -> str:
    if not re.fullmatch(r"\.?[-\w]+(\.[-\w]+)*", text):
        raise ValueError("must be field names with dots between, such as spec.template; for a list, use each")
    return text.removeprefix(".")


FieldPath = Annotated[Text, AfterValidator(_path)]


class WrittenPods(Own):
    each: FieldPath = ""
    template: FieldPath
    replicas: FieldPath = ""


class WrittenKind(Own):
    api_version: Text
    kind: Text
    pods: Annotated[tuple[WrittenPods, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_new(self) -> Self:
        group = self.api_version.rpartition("/")[0]
        if "." not in group or group == OUR_GROUP:
            raise FieldError("apiVersion", "must be its own group and a version, such as example.com/v1")
        if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", self.kind):
            raise FieldError("kind", "must be letters and digits, and begin with a capital")
        # A pod's owner is known by its kind alone, and the pods of these are special.
        if self.kind in ("Pod", "Node", "DaemonSet", "Pool", "BatchSandbox") or is_read(
            self.kind, self.api_version
        ):
            raise FieldError("kind", "is the name of a kind that has a meaning already")
        return self

    def operator_kind(self) -> OperatorKind:
        pods = tuple(PodPaths(each.template, each.replicas, each.each) for each in self.pods)
        return OperatorKind(self.api_version, self.kind, pods)


class Configuration(Own):
    unread = names(
        "metadata parallelism leaderElection clientConnection healthzBindAddress metricsBindAddress "
        "enableProfiling enableContentionProfiling percentageOfNodesToScore podInitialBackoffSeconds "
        "podMaxBackoffSeconds delayCacheUntilActive"
    )
    api_version: Literal["kubescheduler.config.k8s.io/v1", "kubescheduler.config.k8s.io/v1beta3"]
    kind: Literal["KubeSchedulerConfiguration"]
    profiles: tuple[WrittenProfile, ...] = ()
    extenders: tuple[WrittenExtender, ...] = ()
    workload_kinds: tuple[WrittenKind, ...] = ()


class Args(Own):
    """The args of a plugin that takes none, and the base of the others."""

    unread = names("apiVersion kind")


class ResourceWeight(Own):
    name: Key
    weight: Percent = 0


class ShapePoint(Own):
    utilization: Percent = 0
    score: Annotated[int, Field(strict=True, ge=0, le=10)] = 0


class Ratio(Own):
    shape: tuple[ShapePoint, ...]

    @model_validator(mode="after")
    def _rises(self) -> Self:
        steps = [point.utilization for point in self.shape]
        if not steps or steps != sorted(set(steps)):
            raise FieldError("shape", "needs at least one point, and each utilization above the one before")
        return self


def _scorable(resources: tuple[ResourceWeight, ...]) -> tuple[ResourceWeight, ...]:
    listed = [each.name for each in resources]
    for name in listed:
        if listed.count(name) > 1:
            raise ValueError(f"names {name} twice")
        if not (
            "/" in name or name.startswith("hugepages-") or name in ("cpu", "memory", "ephemeral-storage")
        ):
            raise ValueError(
                f"{name} cannot be scored: use cpu, memory, ephemeral-storage, hugepages-SIZE "
                "or a name with a domain"
            )
    return resources


ScoredResources = Annotated[tuple[ResourceWeight, ...], Field(max_length=100), AfterValidator(_scorable)]


class ScoringStrategy(Own):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: ScoredResources = ()
    requested_to_capacity_ratio: Ratio | None = None

    @model_validator(mode="after")
    def _shape_suits_type(self) -> Self:
        if (self.type == "RequestedToCapacityRatio") != (self.requested_to_capacity_ratio is not None):
            raise FieldError(
                "requestedToCapacityRatio", "is required with type RequestedToCapacityRatio, and only with it"
            )
        return self


def _group(name: str) -> str:
    if "/" in name:
        raise ValueError("must be the part before the slash, such as example.com")
    return name


class FitArgs(Args):
    scoring_strategy: ScoringStrategy | None = None
    ignored_resources: tuple[Annotated[Key, AfterValidator(_extended)], ...] = ()
    ignored_resource_groups: tuple[Annotated[Key, AfterValidator(_group)], ...] = ()


class BalanceArgs(Args):
    resources: ScoredResources = ()

    @model_validator(mode="after")
    def _unweighted(self) -> Self:
        if any(each.weight > 1 for each in self.resources):
            raise FieldError("resources", "every weight must be 1")
        return self


class PodAffinityArgs(Args):
    hard_pod_affinity_weight: Percent = 1
    ignore_preferred_terms_of_existing_pods: Flag = False


class SpreadArgs(Args):
    default_constraints: tuple[SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.default_constraints and self.defaulting_type != "List":
            raise FieldError("defaultingType", "must be List when there are defaultConstraints")
        seen = set()
        for index, each in enumerate(self.default_constraints):
            field = f"defaultConstraints[{index}]"
            if each.label_selector is not None:
                raise FieldError(f"{field}.labelSelector", "is not allowed: it is worked out for each pod")
            if (each.topology_key, each.when_unsatisfiable) in seen:
                raise FieldError(field, "repeats an earlier topologyKey and whenUnsatisfiable")
            seen.add((each.topology_key, each.when_unsatisfiable))
        return self


class NodeAffinityArgs(Args):
    added_affinity: NodeAffinity | None = None


class LabelArgs(Args):
    label: Key


class NodeLabelArgs(LabelArgs):
    presence: Flag = True


class UnusedArgs(Args):
    """Of the plugins for volumes, devices and preemption. A pod that they would affect gets a warning."""

    unread = Args.unread | names(
        "bindTimeoutSeconds shape minCandidateNodesPercentage minCandidateNodesAbsolute filterTimeout "
        "bindingTimeout"
    )
