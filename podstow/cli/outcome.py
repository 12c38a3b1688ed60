"""How a command ends once it has a result, or only a receipt."""

from typing import TYPE_CHECKING

from models.results import DiffResult, MovesResult, RepackResult, Result
from podstow.cli.exits import Failure
from podstow.cli.output.streams import note, write, write_json
from podstow.cli.output.words import count

if TYPE_CHECKING:
    from podstow.cli.output.report import Report
    from podstow.client.replies import Receipt


def show_result(result: Result, output: str, *, all_rows: bool, strict: bool) -> None:
    if not _export(result, output):
        from podstow.cli.output.result import result_report

        result_report(result, all_rows, _form(output)).show()
    _enforce(result, strict)


def show_moves(result: MovesResult, output: str, *, all_rows: bool, strict: bool) -> None:
    if not _export(result, output):
        from podstow.cli.output.result import moves_report

        moves_report(result, all_rows, _form(output)).show()
    _enforce(result, strict)


def show_repack(result: RepackResult, output: str, *, all_rows: bool, strict: bool) -> None:
    if not _export(result, output):
        from podstow.cli.output.repack import repack_report

        repack_report(result, all_rows, _form(output)).show()
    _enforce(result, strict)


def show_diff(
    result: DiffResult, output: str, *, all_rows: bool, strict: bool, max_increase: float | None
) -> None:
    change, excess = result["diff"]["change"], None
    if max_increase is not None and change > max_increase:
        excess = f"The price changes by {change:+.9g} an hour, and --max-increase allows {max_increase:.9g}."
    if output == "csv":
        from podstow.cli.output.result_rows import write_diff

        write_diff(result)
        _note_warnings(result)
    elif not _export(result, output):
        from podstow.cli.output.diff import diff_report

        report = diff_report(result, all_rows, _form(output))
        if excess and output == "markdown":
            report.heading("Over the limit")
            report.line(excess)
        report.show()
    if excess:
        raise Failure(excess)
    _enforce(result, strict)


def _export(result: Result, output: str) -> bool:
    """Writes the result if the format is one for programs."""
    if output == "json":
        write_json(result)
    elif output == "csv":
        from podstow.cli.output.result_rows import write_outcomes

        write_outcomes(result)
        _note_warnings(result)
    return output in ("json", "csv")


def _note_warnings(result: Result) -> None:
    for warning in result["warnings"]:
        note(f"Warning: {warning}")


def _form(output: str) -> "type[Report]":
    from podstow.cli.output.markdown import MarkdownReport
    from podstow.cli.output.report import Report

    return MarkdownReport if output == "markdown" else Report


def _enforce(result: Result, strict: bool) -> None:
    if strict and (faults := _strict_faults(result)):
        raise Failure(f"--strict: {', '.join(faults)}.")


def show_receipt(receipt: "Receipt", output: str) -> None:
    from podstow.cli.remote import later

    if output == "json":
        write_json(receipt)
    else:
        write(f"Request {receipt['id']} is {receipt['status']}. {later(receipt['id'])}\n")


def _strict_faults(result: Result) -> list[str]:
    from models.manifests import fails_strict

    faults = [
        (len(result["unschedulable"]), "object", "left waiting"),
        (sum(each["missing"] for each in result["allocations"]), "sandbox pod", "missing"),
        (sum(map(fails_strict, result["warnings"])), "warning", "about rules that were not honoured"),
    ]
    return [f"{count(number, noun)} {state}" for number, noun, state in faults if number]
