"""What limits moves, and the reports that start and end them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from models import disruption
from models.manifests.fields import (
    Duration,
    DurationOrNever,
    FieldError,
    Message,
    PoolLimits,
    Text,
    Word,
    pace,
)
from models.manifests.metadata import Manifest, Metadata
from models.manifests.rules import LabelSelector, selector
from models.manifests.shapes import Notes, Own, Rule
from models.specs import Pace

_MOST_BUDGETS = 50  # as in Karpenter


def _share(value: object) -> Pace:
    if (share := pace(value)).percent and share.amount > 100:
        raise ValueError("must be at most 100%")
    return share


Share = Annotated[Pace, PlainValidator(_share)]


class PodBudgetSpec(Rule):
    selector: LabelSelector | None = None
    min_available: Share | None = None
    max_unavailable: Share | None = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"

    @model_validator(mode="after")
    def _has_one_bound(self, info: ValidationInfo) -> Self:
        if self.min_available and self.max_unavailable:
            raise FieldError("maxUnavailable", "cannot be given together with minAvailable")
        if self.selector is None and isinstance(info.context, Notes):
            info.context.warnings.append("spec.selector is missing, so the budget covers no pod")
        return self


class PodDisruptionBudget(Manifest):
    spec: PodBudgetSpec | None = None

    def record(self) -> disruption.PodDisruptionBudget:
        spec = self.spec or PodBudgetSpec()
        return disruption.PodDisruptionBudget(
            self.metadata.full_name,
            selector(spec.selector),
            spec.min_available,
            spec.max_unavailable,
            spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        )


def _cron(schedule: str) -> str:
    from croniter import CroniterError, croniter  # slow to import, and few NodePools have a schedule

    fields = 1 if schedule.strip().startswith("@") else 5
    try:
        # To croniter an R is a random value, and the engine must decide the same each time.
        if len(schedule.split()) == fields and not re.search(r"\b[Rr]\b", schedule):
            croniter(schedule, datetime(2000, 1, 1, tzinfo=UTC)).get_next()
            return schedule.strip()
    except CroniterError:
        pass
    raise ValueError(
        "must be a cron schedule of five fields, such as 0 9 * * mon-fri, or a macro like @daily"
    )


class NodeBudget(Rule):
    nodes: Share = Pace(10)
    reasons: tuple[disruption.BudgetReason, ...] = ()
    schedule: Annotated[Text, AfterValidator(_cron)] | None = None
    duration: Duration | None = None

    @model_validator(mode="after")
    def _has_a_whole_window(self) -> Self:
        if (self.schedule is None) != (self.duration is None):
            raise FieldError(
                "duration" if self.schedule else "schedule", "is required: the two come together"
            )
        return self


class Disruption(Rule):
    unhonoured: ClassVar[dict[str, str]] = {"expireAfter": "only spec.template.spec.expireAfter is read"}
    consolidate_after: DurationOrNever = timedelta(0)
    consolidation_policy: Literal[
        "WhenEmpty", "WhenEmptyOrUnderutilized", "WhenUnderutilized", "Balanced"
    ] = "WhenEmptyOrUnderutilized"
    budgets: Annotated[tuple[NodeBudget, ...], Field(max_length=_MOST_BUDGETS)] = ()

    @model_validator(mode="after")
    def _note_balanced(self, info: ValidationInfo) -> Self:
        if self.consolidation_policy == "Balanced" and isinstance(info.context, Notes):
            info.context.warnings.append(
                "consolidationPolicy: Balanced is read as WhenEmptyOrUnderutilized, so evictionCost alone"
                " weighs a move against its evictions"
            )
        return self

    def stated(self) -> dict[str, Any]:
        """What it states, under the names of a NodePool record's fields."""
        budgets = tuple(
            disruption.Budget(each.nodes, each.reasons, each.schedule or "", each.duration)
            for each in self.budgets
        )
        fields = {
            "consolidate_after": ("consolidate_after", self.consolidate_after),
            "consolidation_policy": ("only_when_empty", self.consolidation_policy == "WhenEmpty"),
            "budgets": ("budgets", budgets),
        }
        return dict(field for name, field in fields.items() if name in self.model_fields_set)


class PolicyBudget(NodeBudget):
    strays: ClassVar[Any] = "refuse"


class PolicyDisruption(Disruption):
    strays: ClassVar[Any] = "refuse"
    unhonoured: ClassVar[dict[str, str]] = {}
    budgets: Annotated[tuple[PolicyBudget, ...], Field(max_length=_MOST_BUDGETS)] = ()


class PolicySpec(Own):
    limits: PoolLimits
    disruption: PolicyDisruption | None = None
    expire_after: DurationOrNever = None


class PolicyMetadata(Metadata):
    name: Word


class NodePoolPolicy(Manifest):
    strays = "refuse"
    metadata: PolicyMetadata
    spec: PolicySpec

    def record(self) -> disruption.NodePoolPolicy:
        spec = self.spec
        stated = {name: getattr(spec, name) for name in spec.model_fields_set - {"disruption"}}
        stated |= spec.disruption.stated() if spec.disruption else {}
        return disruption.NodePoolPolicy(self.metadata.name, tuple(sorted(stated)), **stated)


class ReportSpec(Own):
    reason: Message = ""


class InterruptionSpec(ReportSpec):
    drain: disruption.Drain | None = None


class Interruption(Manifest):
    strays = "refuse"
    spec: InterruptionSpec | None = None

    def record(self) -> disruption.Interruption:
        spec = self.spec or InterruptionSpec()
        return disruption.Interruption(self.metadata.name, spec.reason, spec.drain)


class EvictionFailure(Manifest):
    strays = "refuse"
    spec: ReportSpec | None = None

    def record(self) -> disruption.EvictionFailure:
        return disruption.EvictionFailure(self.metadata.full_name, self.spec.reason if self.spec else "")
