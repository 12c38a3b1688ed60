"""A running cluster's cost beside that of its pods packed afresh, for a person."""

from collections import defaultdict

from models.results import Repack, RepackResult, RunningNode
from podstow.cli.output import sections
from podstow.cli.output.planned_moves import move_tables, moves_fact
from podstow.cli.output.report import Report
from podstow.cli.output.result import result_details
from podstow.cli.output.words import count, price


def repack_report(result: RepackResult, all_rows: bool, form: type[Report] = Report) -> Report:
    report, repack = form(all_rows), result["repack"]
    kept = [node for node in repack["nodes"] if node["kept"]]
    retired = [node for node in repack["nodes"] if not node["kept"]]
    _costs(report, repack, kept, sum(each["node_quantity"] for each in result["packings"]))
    moves_fact(report, result)
    if unpriced := repack["unpriced"]:
        text = f"{count(len(unpriced), 'node')}, in neither cost: {report.names(unpriced)}"
        report.fact("Unpriced", text, "bold yellow")
    if pending := repack["pending"]:
        report.fact(
            "Pending", f"{count(len(pending), 'pod')} with no node now, in neither cost", "bold yellow"
        )
    if result["warnings"]:
        report.fact("Warnings", f"{len(result['warnings']):,}", "bold yellow")
    if retired:
        report.heading("Nodes to retire")
        _retired_table(report, retired)
    if kept:
        report.heading("Nodes to keep")
        report.table(
            ["Node", "Type", ">Each/h", "Why"],
            sorted(kept, key=lambda node: -(node["price"] or 0)),
            lambda node: [
                node["name"],
                node["instance_type"] or "",
                _price(node["price"]),
                node["kept"] or "",
            ],
        )
    result_details(report, result)
    move_tables(report, result)
    return report


def _costs(report: Report, repack: Repack, kept: list[RunningNode], new: int) -> None:
    now, afresh, saving, bound = repack["now"], repack["afresh"], repack["saving"], repack["lower_bound"]
    priced = len(repack["nodes"]) - len(repack["unpriced"])
    if now is None:
        report.fact("Now", "unknown, since no worker node has a price", "bold yellow")
    else:
        report.fact("Now", f"{sections.spend(now)}, for {count(priced, 'node')}")
    staying = sum(node["price"] is not None for node in kept)
    nodes = count(new, "new node") + (f" and {staying:,} kept" if staying else "")
    report.fact("Afresh", f"{sections.spend(afresh)}, for {nodes}")
    if now is None or saving is None:
        report.fact("Saving", "unknown", "bold yellow")
    elif saving > 0:
        report.fact("Saving", f"{sections.spend(saving)} ({saving / now:.1%})", "bold green")
    else:
        report.fact("Saving", "none" + (f": afresh costs {price(-saving)} an hour more" if saving else ""))
    above = f"; afresh is {sections.gap(afresh, bound)} above it" if bound else ""
    report.fact(
        "Bound",
        "none is known" if bound is None else f"{price(bound)} an hour if the same nodes are retired{above}",
    )


def _retired_table(report: Report, nodes: list[RunningNode]) -> None:
    alike = defaultdict(list)
    for node in nodes:
        alike[node["instance_type"], node["price"]].append(node)

    def row(group: list[RunningNode]) -> list[str]:
        each = group[0]["price"]
        return [
            group[0]["instance_type"] or "",
            f"{len(group):,}",
            _price(each),
            _price(each and each * len(group)),
            f"{sum(node['pods'] for node in group):,}",
            report.names([node["name"] for node in group]),
        ]

    dearest_first = sorted(alike.values(), key=lambda group: -(group[0]["price"] or 0) * len(group))
    report.table(["Type", ">Nodes", ">Each/h", ">Total/h", ">Pods", "Names"], dearest_first, row)


def _price(amount: float | None) -> str:
    return "unknown" if amount is None else price(amount)
