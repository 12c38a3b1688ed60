"""The parts that a result and the audit lists have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from models.labels import CAPACITY_TYPE, ZONE
from models.results import Allocation, Cost, KeptHeadroom, PackedNode, PackingResult, Placement, Unschedulable
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, percentages, price

HOURS_A_MONTH = 730
MOST_REASONS = 8


def placed(placements: Sequence[Placement], noun: str = "node") -> str:
    return f"{count(len(placements), 'pod')} on {count(len({each['node'] for each in placements}), noun)}"


def spend(hourly: float) -> str:
    rounded = hourly if hourly < 10 else round(hourly, 2)
    return f"{price(rounded)} an hour, about {hourly * HOURS_A_MONTH:,.0f} a month"


def gap(hourly: float, bound: float) -> str:
    return f"{max(0, hourly / bound - 1):.1%}"


def bought(packings: Sequence[PackingResult]) -> str:
    nodes = [node for packing in packings for node in packing["nodes"]]
    return f"{count(len(nodes), 'node')} for {count(sum(len(node['pods']) for node in nodes), 'pod')}"


def allocated(allocations: Sequence[Allocation]) -> str:
    held = sum(len(each["pods"]) for each in allocations)
    missing = sum(each["missing"] for each in allocations)
    shortfall = f", {missing:,} missing" if missing else ""
    return f"{count(held, 'warm pod')} to {count(len(allocations), 'sandbox')}{shortfall}"


def waiting(objects: Sequence[Unschedulable]) -> str:
    kinds = Counter("pod" if each["kind"] == "Pod" else "sandbox" for each in objects)
    return " and ".join(count(number, noun) for noun, number in kinds.items())


def capacity_type(packing: PackingResult) -> str:
    return ", ".join(sorted({node["labels"].get(CAPACITY_TYPE, "on-demand") for node in packing["nodes"]}))


def packing_tables(report: Report, packings: Sequence[PackingResult], cost: Cost) -> None:
    def packing_row(packing: PackingResult) -> list[str]:
        second = packing["runner_up"]
        return [
            packing["instance_type"],
            capacity_type(packing),
            packing["node_pool"],
            f"{packing['node_quantity']:,}",
            price(packing["price"]),
            price(packing["price"] * packing["node_quantity"]),
            percentages(packing["fullness"]),
            f"{second['instance_type']} at {price(second['price'])}" if second else "",
        ]

    def node_row(entry: tuple[PackingResult, PackedNode]) -> list[str]:
        packing, node = entry
        return [
            node["name"],
            packing["instance_type"],
            node["labels"].get(ZONE, ""),
            report.names(node["pods"]),
        ]

    dearest_first = sorted(packings, key=lambda each: -each["price"] * each["node_quantity"])
    headers = ["Type", "Capacity", "Node pool", ">Nodes", ">Each/h", ">Total/h", "Full", "Runner-up"]
    report.table(headers, dearest_first, packing_row)
    hourly, bound = cost["hourly"], cost["lower_bound"]
    above = f" ({gap(hourly, bound)} above the lower bound of {price(bound)})" if bound else ""
    report.line(f"Total: {spend(hourly)}{above}", "bold")
    report.gap()
    nodes = [(packing, node) for packing in dearest_first for node in packing["nodes"]]
    report.table(["Node", "Type", "Zone", "Pods"], nodes, node_row)


def headroom_table(report: Report, headroom: Sequence[KeptHeadroom]) -> None:
    def row(each: KeptHeadroom) -> list[str]:
        missing = f"{each['missing']:,}" if each["missing"] else ""
        return [each["buffer"], f"{each['units']:,}", missing, report.names(sorted(each["nodes"]))]

    report.table(["Buffer", ">Units", ">Missing", "Nodes"], headroom, row)


def allocation_table(report: Report, allocations: Sequence[Allocation]) -> None:
    def row(each: Allocation) -> list[str]:
        missing = f"{each['missing']:,}" if each["missing"] else ""
        return [
            each["sandbox"],
            each["pool"] or "",
            report.names(each["pods"]),
            missing,
            each["message"] or "",
        ]

    short_first = sorted(allocations, key=lambda each: not each["missing"])
    report.table(["Sandbox", "Pool", "Pods", ">Missing", "Why"], short_first, row)


def waiting_groups(report: Report, objects: Sequence[Unschedulable]) -> None:
    """One paragraph for each reason. Messages that differ only in their numbers give the same reason."""
    groups = defaultdict(list)
    for each in objects:
        groups[each["kind"], tuple(sorted(re.findall(r"[^\W\d]+", each["message"])))].append(each)
    shown = report.first(sorted(groups.values(), key=len, reverse=True), MOST_REASONS)
    for group in shown:
        example = group[0]
        alike = all(each["message"] == example["message"] for each in group)
        report.line(f"{waiting(group)}: {report.names([each['name'] for each in group])}", "yellow")
        report.line(example["message"] if alike else f"For {example['name']}: {example['message']}", indent=2)
    report.left_out(len(objects) - sum(map(len, shown)), "for other reasons")
    if any(map(_lacks_a_catalog, objects)):
        report.gap()
        report.line(
            "Hint: nodes are bought only from a catalog. Try --catalog aws:us-east-1, or your own CSV."
        )


def _lacks_a_catalog(waiting: Unschedulable) -> bool:
    """Where there is one, a pod that fits no node is with the packer or has been told why none is bought."""
    message = waiting["message"]
    fits_nowhere = "nodes are available" in message or message.startswith("no nodes available")
    is_asked = dict(waiting).get("packing") or re.search("No node (can be|was) bought", message)
    return waiting["kind"] == "Pod" and fits_nowhere and not is_asked
