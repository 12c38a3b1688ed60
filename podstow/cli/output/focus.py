"""Spend in the columns of FOCUS 1.2, the FinOps Open Cost and Usage Specification."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from models.spend import DECIMALS
from podstow.cli.output.exports import write_csv
from podstow.cli.output.spend import Reply, note_unpriced

GROUPINGS = (
    *("day", "cluster", "node", "node_pool", "instance_type", "zone", "capacity_type"),
    *("namespace", "workload"),
)
# The specification's own columns come first, and then ours, which it has begin with "x_".
COLUMNS = (
    *("AvailabilityZone", "BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency"),
    *("BillingPeriodEnd", "BillingPeriodStart", "ChargeCategory", "ChargeClass", "ChargeDescription"),
    *("ChargeFrequency", "ChargePeriodEnd", "ChargePeriodStart", "ContractedCost", "EffectiveCost"),
    *("InvoiceIssuerName", "ListCost", "PricingCategory", "PricingQuantity", "PricingUnit", "ProviderName"),
    *("PublisherName", "ResourceId", "ResourceName", "ResourceType", "ServiceCategory", "ServiceName"),
    *("ServiceSubcategory", "SubAccountId", "SubAccountName", "Tags"),
    *("x_CapacityType", "x_InstanceType", "x_Kind", "x_NodePool", "x_Sandbox", "x_Submitter"),
    "x_Workload",
)
_FIXED = {
    "ChargeCategory": "Usage",
    "ChargeFrequency": "Usage-Based",
    "PricingUnit": "Hours",
    "ResourceType": "Node",
    "ServiceCategory": "Compute",
    "ServiceName": "Kubernetes nodes",
    "ServiceSubcategory": "Containers",
    **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), "Podstow"),
}
_DESCRIPTIONS = {"daemonsets": "The DaemonSets' share of a node", "idle": "Idle room on a node"}
# Not "Committed" for a reservation, which would need the id of a commitment discount.
_PRICING = {"on-demand": "Standard", "spot": "Dynamic"}


def write_focus(spend: Reply, currency: str) -> None:
    """`spend` is grouped by `GROUPINGS` at least."""
    since, until = (datetime.fromisoformat(spend[end]) for end in ("since", "until"))
    # FOCUS has no fractions of a second, so the period is widened to whole ones.
    until += timedelta(microseconds=-until.microsecond % 10**6)
    lines = sorted((line for line in spend["lines"] if line["cost"]), key=lambda line: line["groups"]["day"])
    write_csv(COLUMNS, (_row(line, since, until) | {"BillingCurrency": currency} for line in lines))
    note_unpriced(spend)


def _row(line: Reply, since: datetime, until: datetime) -> dict[str, Any]:
    groups = line["groups"]
    day = datetime.fromisoformat(groups["day"]).replace(tzinfo=UTC)
    month = day.replace(day=1)
    labels = {name[6:]: value for name, value in groups.items() if name[:6] == "label:" and value is not None}
    times = {
        "BillingPeriodStart": month,
        "BillingPeriodEnd": (month + timedelta(days=31)).replace(day=1),
        "ChargePeriodStart": max(day, since),
        "ChargePeriodEnd": min(day + timedelta(days=1), until),
    }
    return {
        **_FIXED,
        **{column: f"{time:%Y-%m-%dT%H:%M:%SZ}" for column, time in times.items()},
        **dict.fromkeys(("BilledCost", "ContractedCost", "EffectiveCost", "ListCost"), _plain(line["cost"])),
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), groups["cluster"]),
        **dict.fromkeys(("SubAccountId", "SubAccountName"), groups["namespace"]),
        "AvailabilityZone": groups["zone"],
        "ChargeDescription": _DESCRIPTIONS.get(line["kind"], "Pods' share of a node"),
        "PricingCategory": _PRICING.get(groups["capacity_type"], "Other"),
        "PricingQuantity": _plain(line["node_hours"]),
        "ResourceId": f"{groups['cluster']}/{groups['node']}",
        "ResourceName": groups["node"],
        "Tags": labels or None,
        "x_CapacityType": groups["capacity_type"],
        "x_InstanceType": groups["instance_type"],
        "x_Kind": line["kind"] if line["kind"] in _DESCRIPTIONS else "pods",
        "x_NodePool": groups["node_pool"],
        "x_Sandbox": groups.get("sandbox"),
        "x_Submitter": groups.get("submitter"),
        "x_Workload": groups["workload"],
    }


def _plain(amount: float) -> Decimal:
    """A float could be written as 1e-06, and FOCUS allows only a capital E."""
    return Decimal(f"{amount:.{DECIMALS}f}")
