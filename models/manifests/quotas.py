"""ResourceQuota and ElasticQuota."""

from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from models import quotas
from models.manifests.fields import FieldError, Text, TypeAmounts
from models.manifests.metadata import Manifest
from models.manifests.quantities import in_units, thousandths
from models.manifests.shapes import Notes, Rule
from models.specs import Requirement, Resources
from models.spelling import hint, shorten

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_FOR_PODS = (
    "pods",
    "count/pods",
    *(f"{side}.{name}" for side in ("requests", "limits") for name in _COMPUTE),
)
_FOR_CLAIMS = ("requests.storage", "persistentvolumeclaims", "count/persistentvolumeclaims")
_FOR_OTHER_KINDS = (
    *("services", "services.loadbalancers", "services.nodeports", "configmaps", "secrets"),
    *("replicationcontrollers", "resourcequotas"),
)

ScopeName = Literal[
    "BestEffort",
    "NotBestEffort",
    "Terminating",
    "NotTerminating",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


def _pod_key(key: str, warnings: list[str]) -> str | None:
    """The key under which pods are charged, or None if they are not. Raises ValueError."""
    if key in _COMPUTE or key.startswith("hugepages-"):
        return f"requests.{key}"
    if (
        key in _FOR_PODS
        or key.startswith("requests.hugepages-")
        or (key.startswith("requests.") and "/" in key)
    ):
        return key
    if key in _FOR_CLAIMS or ".storageclass.storage.k8s.io/" in key:
        warnings.append("quotas on volume claims are not honoured, so a StatefulSet's claims may pass them")
    elif "/" not in key and key not in _FOR_OTHER_KINDS:
        raise ValueError(f"is not something that a quota counts; {hint(key, (*_COMPUTE, *_FOR_PODS))}")
    elif "/" in key and not key.startswith("count/") and ".deviceclass." not in key:
        name = shorten(key.removeprefix("limits."))
        warnings.append(f"{shorten(key)} limits nothing, in Kubernetes either; did you mean requests.{name}?")
    return None


def _read_hard(raw: object, info: ValidationInfo) -> Resources:
    if not isinstance(raw, dict):
        raise ValueError("must be a map of resource names to quantities")
    hard: Resources = {}
    warnings = info.context.warnings if isinstance(info.context, Notes) else []
    for written, quantity in raw.items():
        try:
            amount = 0 if quantity is None else thousandths(quantity)
            if key := _pod_key(str(written), warnings):
                resource = key.partition(".")[2] or key
                units = in_units({resource: amount})[resource]
                hard[key] = min(units, hard.get(key, units))
        except ValueError as error:
            raise FieldError(shorten(str(written)), str(error)) from None
    return dict(sorted(hard.items()))


class ScopeExpression(Rule):
    scope_name: ScopeName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _suits_its_scope(self) -> Self:
        if self.operator != "Exists" and not self.scope_name.endswith("Class"):
            raise FieldError("operator", f"must be Exists for the scope {self.scope_name}")
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise FieldError("values", f"must {'' if self.values else 'not '}be empty with {self.operator}")
        return self


class ScopeSelector(Rule):
    match_expressions: tuple[ScopeExpression, ...] = ()


class ResourceQuotaSpec(Rule):
    hard: Annotated[Resources, PlainValidator(_read_hard), Field(default_factory=dict)]
    scopes: tuple[ScopeName, ...] = ()
    scope_selector: ScopeSelector | None = None


class ResourceQuota(Manifest):
    spec: ResourceQuotaSpec

    def record(self) -> quotas.ResourceQuota:
        spec = self.spec
        expressions = spec.scope_selector.match_expressions if spec.scope_selector else ()
        scopes = (
            *(Requirement(name, "Exists") for name in spec.scopes),
            *(Requirement(each.scope_name, each.operator, each.values) for each in expressions),
        )
        return quotas.ResourceQuota(self.metadata.full_name, spec.hard, scopes)


class ElasticQuotaSpec(Rule):
    min: TypeAmounts | None = None
    max: TypeAmounts | None = None


class ElasticQuota(Manifest):
    spec: ElasticQuotaSpec

    def record(self) -> quotas.ElasticQuota:
        least = {name: amount for name, amount in (self.spec.min or {}).items() if name != "pods"}
        return quotas.ElasticQuota(self.metadata.full_name, least, self.spec.max)
