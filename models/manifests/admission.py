"""LimitRange and RuntimeClass."""

from itertools import combinations
from typing import Self

from pydantic import model_validator

from models import admission
from models.manifests.fields import BoundAmounts, FieldError, LabelMap, Requests, Text
from models.manifests.metadata import Manifest
from models.manifests.rules import WrittenToleration
from models.manifests.shapes import Rule, names
from models.specs import Thousandths
from models.spelling import hint

_TYPES = ("Container", "Pod", "PersistentVolumeClaim")


class LimitItem(Rule):
    type: Text
    min: BoundAmounts
    max: BoundAmounts
    default: BoundAmounts
    default_request: BoundAmounts
    max_limit_request_ratio: BoundAmounts

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.type not in _TYPES and "/" not in self.type:
            raise FieldError("type", f"is not a type of limit; {hint(self.type, _TYPES)}")
        if self.type == "Pod" and (self.default or self.default_request):
            raise FieldError("default" if self.default else "defaultRequest", "is not allowed for a Pod")
        rising = {
            "min": self.min,
            "defaultRequest": self.default_request,
            "default": self.default,
            "max": self.max,
        }
        for (field, lower), (other, upper) in combinations(rising.items(), 2):
            for name in sorted(lower.keys() & upper.keys()):
                if lower[name] > upper[name]:
                    raise FieldError(f"{field}.{name}", f"must not be above {other}.{name}")
        return self


class LimitRangeSpec(Rule):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Manifest):
    spec: LimitRangeSpec

    def record(self) -> admission.LimitRange:
        requests: Thousandths = {}
        limits: Thousandths = {}
        for item in self.spec.limits:
            if item.type == "Container":
                # The API server fills in a missing default from max, and a defaultRequest from that or min.
                limits |= item.max | item.default
                requests |= item.min | item.max | item.default | item.default_request
        bounds = tuple(
            admission.Bounds(item.type == "Pod", item.min, item.max, item.max_limit_request_ratio)
            for item in self.spec.limits
            if item.type in ("Container", "Pod")
        )
        return admission.LimitRange(self.metadata.full_name, requests, limits, bounds)


class Overhead(Rule):
    pod_fixed: Requests


class Scheduling(Rule):
    node_selector: LabelMap
    tolerations: tuple[WrittenToleration, ...] = ()


class RuntimeClass(Manifest):
    strays = "warn"
    unread = names("apiVersion kind handler")
    overhead: Overhead | None = None
    scheduling: Scheduling | None = None

    def record(self) -> admission.RuntimeClass:
        rules = self.scheduling
        return admission.RuntimeClass(
            self.metadata.name,
            self.overhead.pod_fixed if self.overhead else {},
            rules.node_selector if rules else {},
            tuple(each.toleration() for each in rules.tolerations) if rules else (),
        )
