"""What a change costs, for a person."""

from models.results import Diff, DiffResult, DiffRow
from podstow.cli.output import sections
from podstow.cli.output.report import Report
from podstow.cli.output.result import explanations, preempted_fact, result_details
from podstow.cli.output.words import count, price


def diff_report(result: DiffResult, all_rows: bool, form: type[Report] = Report) -> Report:
    report, diff, parts = form(all_rows), result["diff"], result["breakdown"]
    report.fact("Change", _change(diff), "bold yellow" if diff["change"] > 0 else "bold green")
    report.fact("Before", sections.spend(diff["before"]))
    report.fact("After", sections.spend(diff["after"]))
    if result["unschedulable"]:
        text = f"{sections.waiting(result['unschedulable'])}, which the price leaves out"
        report.fact("Waiting", text, "bold yellow")
    preempted_fact(report, result)
    for label, names, meaning in (
        ("Released", parts["released"], "left empty, and no longer paid for"),
        ("Emptied", parts["emptied"], "left empty, but still paid for"),
        ("Unpriced", parts["unpriced"], "with no price in the catalog"),
    ):
        if names:
            report.fact(label, f"{count(len(names), 'node')} {meaning}: {report.names(names)}")
    if misfits := parts["no_longer_fits"]:
        report.heading("No longer fits")
        report.table(
            ["Workload", ">Pods", "Why"],
            misfits,
            lambda each: [each["workload"], f"{each['count']:,}", each["message"]],
        )
    _changed_rows(report, "Workload", "Pods", parts["workloads"])
    _changed_rows(report, "Instance type", "Nodes", parts["instance_types"])
    _warnings(report, "Warnings of the base", parts["base_warnings"])
    if form is Report:
        result_details(report, result)
    else:
        # A reviewer has no use for each pod's node.
        _warnings(report, "Warnings", result["warnings"])
        explanations(report, result)
    return report


def _warnings(report: Report, heading: str, warnings: list[str]) -> None:
    if warnings:
        report.heading(heading)
    for warning in warnings:
        report.line(f"- {warning}")


def _signed(amount: float) -> str:
    return price(0) if not round(amount, 4) else f"{'+' if amount > 0 else '-'}{price(abs(amount))}"


def _change(diff: Diff) -> str:
    if not (change := diff["change"]):
        return "none"
    share = f" ({change / diff['before']:+.1%})" if diff["before"] else ""
    return f"{_signed(change)} an hour, about {change * sections.HOURS_A_MONTH:+,.0f} a month{share}"


def _changed_rows(report: Report, what: str, counted: str, rows: list[DiffRow]) -> None:
    def cells(row: DiffRow) -> list[str]:
        before, after = row["count_before"], row["count_after"]
        counts = f"{before:,} to {after:,}" if before != after else f"{after:,}" if after else ""
        return [row["name"], counts, price(row["before"]), price(row["after"]), _signed(row["change"])]

    if changed := [
        row for row in rows if round(row["change"], 4) or row["count_before"] != row["count_after"]
    ]:
        report.heading(f"By {what.lower()}")
        report.table([what, f">{counted}", ">Before/h", ">After/h", ">Change/h"], changed, cells)
