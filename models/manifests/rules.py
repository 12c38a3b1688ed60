"""Selectors, affinity, taints, tolerations and topology spread."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from models.manifests.fields import FieldError, Key, LabelMap, Positive, Text, Value, Weight
from models.manifests.shapes import Rule, names
from models.selectors import decimal_integer
from models.specs import Labels, NodeTerm, Operator, PodTerm, Requirement, Selector, Spread, Taint, Toleration

_COMPARISONS: dict[str, Literal["Gt", "Lt"]] = {"Gt": "Gt", "Lt": "Lt"}
_REQUIRED = Field(alias="requiredDuringSchedulingIgnoredDuringExecution")
_PREFERRED = Field(alias="preferredDuringSchedulingIgnoredDuringExecution")


def equalities(labels: Labels) -> Selector:
    return tuple([Requirement(key, "In", (labels[key],)) for key in sorted(labels)])


class Expression(Rule):
    key: Key
    operator: Operator
    values: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if self.operator in ("In", "NotIn"):
            if not self.values:
                raise FieldError("values", f"{self.operator} needs at least one value")
        elif self.operator in ("Exists", "DoesNotExist"):
            if self.values:
                raise FieldError("values", f"{self.operator} takes no values")
        elif len(self.values) != 1:
            raise FieldError("values", f"{self.operator} needs exactly one value")
        return self

    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values)


class LabelExpression(Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class NodeExpression(Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class FieldExpression(Expression):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]

    @model_validator(mode="after")
    def _names_one_node(self) -> Self:
        if len(self.values) != 1:
            raise FieldError("values", "matchFields needs exactly one value")
        return self


class LabelSelector(Rule):
    match_labels: LabelMap
    match_expressions: tuple[LabelExpression, ...] = ()


def selector(written: LabelSelector | None) -> Selector | None:
    if written is None:
        return None
    return (*equalities(written.match_labels), *[each.requirement() for each in written.match_expressions])


class NodeSelectorTerm(Rule):
    match_expressions: tuple[NodeExpression, ...] = ()
    match_fields: tuple[FieldExpression, ...] = ()

    def term(self, weight: int = 0) -> NodeTerm:
        labels = tuple(each.requirement() for each in self.match_expressions)
        return NodeTerm(labels, tuple(each.requirement() for each in self.match_fields), weight)


class NodeSelector(Rule):
    node_selector_terms: tuple[NodeSelectorTerm, ...]

    def terms(self) -> tuple[NodeTerm, ...]:
        return tuple(each.term() for each in self.node_selector_terms)


class PreferredNodeTerm(Rule):
    weight: Weight
    preference: NodeSelectorTerm


class NodeAffinity(Rule):
    required: Annotated[NodeSelector | None, _REQUIRED] = None
    preferred: Annotated[tuple[PreferredNodeTerm, ...], _PREFERRED] = ()


class PodAffinityTerm(Rule):
    topology_key: Key
    label_selector: LabelSelector | None = None
    namespaces: tuple[Text, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[Key, ...] = ()
    mismatch_label_keys: tuple[Key, ...] = ()

    @model_validator(mode="after")
    def _keys_need_a_selector(self) -> Self:
        if self.label_selector is None and (self.match_label_keys or self.mismatch_label_keys):
            raise FieldError("labelSelector", "is required with matchLabelKeys or mismatchLabelKeys")
        return self

    def term(self, weight: int = 0) -> PodTerm:
        return PodTerm(
            key=self.topology_key,
            selector=selector(self.label_selector),
            namespaces=self.namespaces,
            namespace_selector=selector(self.namespace_selector),
            match_label_keys=self.match_label_keys,
            mismatch_label_keys=self.mismatch_label_keys,
            weight=weight,
        )


class PreferredPodTerm(Rule):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Rule):
    required: Annotated[tuple[PodAffinityTerm, ...], _REQUIRED] = ()
    preferred: Annotated[tuple[PreferredPodTerm, ...], _PREFERRED] = ()


class Affinity(Rule):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class WrittenTaint(Rule):
    unread = names("timeAdded")
    key: Key
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: Value = ""


def taints(written: tuple[WrittenTaint, ...]) -> tuple[Taint, ...]:
    return tuple([Taint(each.key, each.effect, each.value) for each in written])


class WrittenToleration(Rule):
    unread = names("tolerationSeconds")
    key: Text = ""
    operator: Literal["Equal", "Exists", "Gt", "Lt", ""] = ""
    value: Value = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] = ""

    @model_validator(mode="after")
    def _operator_suits_key_and_value(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise FieldError("value", "must be empty when the operator is Exists")
        if self.operator != "Exists" and not self.key:
            raise FieldError("operator", "must be Exists when there is no key")
        if self.operator in _COMPARISONS and decimal_integer(self.value) is None:
            raise FieldError("value", f"must be a whole number with no leading zero for {self.operator}")
        return self

    def toleration(self) -> Toleration:
        comparison = _COMPARISONS.get(self.operator)
        return Toleration(self.key, self.value, self.effect, self.operator == "Exists", comparison)


class SpreadConstraint(Rule):
    topology_key: Key
    max_skew: Positive
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[Key, ...] = ()
    min_domains: Positive | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.min_domains is not None and self.when_unsatisfiable != "DoNotSchedule":
            raise FieldError("minDomains", "is allowed only with DoNotSchedule")
        if self.match_label_keys and self.label_selector is None:
            raise FieldError("labelSelector", "is required with matchLabelKeys")
        return self

    def spread(self) -> Spread:
        return Spread(
            key=self.topology_key,
            max_skew=self.max_skew,
            hard=self.when_unsatisfiable == "DoNotSchedule",
            selector=selector(self.label_selector),
            match_label_keys=self.match_label_keys,
            min_domains=self.min_domains or 1,
            honor_affinity=self.node_affinity_policy == "Honor",
            honor_taints=self.node_taints_policy == "Honor",
        )
