"""The result of a plan or a request, for a person."""

from collections import defaultdict

from models.results import Evicted, Explanation, MovesResult, Result
from podstow.cli.output import sections
from podstow.cli.output.planned_moves import move_tables, moves_fact
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, price

MOST_EXPLAINED = 10
COMPARED_NODES = 3


def result_report(result: Result, all_rows: bool, form: type[Report] = Report) -> Report:
    report = form(all_rows)
    _summary(report, result)
    result_details(report, result)
    return report


def moves_report(result: MovesResult, all_rows: bool, form: type[Report] = Report) -> Report:
    report = form(all_rows)
    _summary(report, result)
    moves_fact(report, result)
    move_tables(report, result)
    result_details(report, result)
    return report


def result_details(report: Report, result: Result) -> None:
    if result["placements"]:
        pods = defaultdict(list)
        for placement in result["placements"]:
            pods[placement["node"]].append(placement["pod"])
        report.heading("Placements")
        report.table(["Node", "Pods"], sorted(pods), lambda node: [node, report.names(pods[node])])
    if victims := preempted(result):
        report.heading("Preempted")
        report.table(["Pod", "Node", "For"], victims, lambda each: [each["pod"], each["node"], each["for"]])
    if result["packings"]:
        report.heading("New nodes")
        sections.packing_tables(report, result["packings"], result["cost"])
    if headroom := result.get("headroom"):
        report.heading("Headroom")
        sections.headroom_table(report, headroom)
    if result["allocations"]:
        report.heading("Allocations")
        sections.allocation_table(report, result["allocations"])
    if result["unschedulable"]:
        report.heading("Waiting")
        sections.waiting_groups(report, result["unschedulable"])
    if result["warnings"]:
        report.heading("Warnings")
        # Never abridged: each may be a rule that was not honoured.
        for warning in result["warnings"]:
            report.line(f"- {warning}")
    explanations(report, result)


def preempted(result: Result) -> list[Evicted]:
    """A result that format 1 stored has no evictions."""
    return [each for each in result.get("evictions", ()) if each["reason"] == "Preemption"]


def preempted_fact(report: Report, result: Result) -> None:
    if victims := preempted(result):
        preemptors = count(len({each["for"] for each in victims}), "pod")
        report.fact("Preempted", f"{count(len(victims), 'pod')}, to make way for {preemptors}", "bold yellow")


def _summary(report: Report, result: Result) -> None:
    if result["placements"]:
        report.fact("Placed", sections.placed(result["placements"], "existing node"), "bold green")
    preempted_fact(report, result)
    if result["packings"]:
        report.fact("To buy", sections.bought(result["packings"]), "bold green")
        report.fact("Cost", sections.spend(result["cost"]["hourly"]), "bold green")
    if extra := result["cost"].get("preferences"):
        report.fact("Spread", f"{price(extra)} an hour of that is for soft spread and anti-affinity")
    if result["allocations"]:
        report.fact("Allocated", sections.allocated(result["allocations"]), "bold green")
    if result["unschedulable"]:
        report.fact("Waiting", sections.waiting(result["unschedulable"]), "bold yellow")
    if not (result["placements"] or result["packings"] or result["allocations"] or result["unschedulable"]):
        report.fact("Done", "no pod or sandbox here needed a decision", "bold green")
    if result["warnings"]:
        report.fact("Warnings", f"{len(result['warnings']):,}", "bold yellow")


def explanations(report: Report, result: Result) -> None:
    explained = result.get("explanations", {})
    fates = {each["pod"]: f"goes to {each['node']}" for each in result["placements"]}
    for packing in result["packings"]:
        for node in packing["nodes"]:
            fates |= dict.fromkeys(node["pods"], f"goes to the new node {node['name']}")
    chosen = {each["pod"]: each["node"] for each in result["placements"]}
    shown = report.first(sorted(explained, key=lambda pod: pod in fates), MOST_EXPLAINED)
    for pod in shown:
        report.heading(f"Why {pod} {fates.get(pod, 'waits')}")
        _explanation(report, explained[pod], chosen.get(pod))
    if len(shown) < len(explained):
        report.gap()
        report.left_out(len(explained) - len(shown), "more explained")


def _explanation(report: Report, explanation: Explanation, chosen: str | None) -> None:
    feasible, scores = explanation["feasible"], explanation["scores"]
    if feasible:
        report.line(f"Fits {count(len(feasible), 'node')}: {report.names(feasible)}", "green")
    elif not explanation["rejected"]:
        report.line("There was no node to try.")
    refusing = defaultdict(list)
    for node, reasons in explanation["rejected"].items():
        refusing[", ".join(reasons)].append(node)
    for reason, nodes in sorted(refusing.items(), key=lambda entry: -len(entry[1])):
        report.line(f"Not {report.names(nodes)}: {reason}")
    if len(scores) > 1:
        best = sorted(scores, key=lambda node: (node != chosen, -scores[node]["total"]))[:COMPARED_NODES]
        rules = dict.fromkeys(rule for node in best for rule in scores[node] if rule != "total")
        report.table(
            ["Score", *(f">{node}" for node in best)],
            [*rules, "total"],
            lambda rule: [
                "Weighted total" if rule == "total" else rule,
                *(f"{scores[node].get(rule, 0):,}" for node in best),
            ],
        )
