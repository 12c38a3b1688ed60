"""How a command ends once it has a result, or only a receipt."""

from typing import TYPE_CHECKING

from models.results import MovesResult, RepackResult, Result
from podstow.cli.exits import Failure
from podstow.cli.output.streams import write, write_json
from podstow.cli.output.words import count

if TYPE_CHECKING:
    from podstow.client.replies import Receipt


def show_result(result: Result, output: str, *, all_rows: bool, strict: bool) -> None:
    if output == "json":
        write_json(result)
    else:
        from podstow.cli.output.result import result_report

        result_report(result, all_rows).show()
    _enforce(result, strict)


def show_moves(result: MovesResult, output: str, *, all_rows: bool, strict: bool) -> None:
    if output == "json":
        write_json(result)
    else:
        from podstow.cli.output.result import moves_report

        moves_report(result, all_rows).show()
    _enforce(result, strict)


def show_repack(result: RepackResult, output: str, *, all_rows: bool, strict: bool) -> None:
    if output == "json":
        write_json(result)
    else:
        from podstow.cli.output.repack import repack_report

        repack_report(result, all_rows).show()
    _enforce(result, strict)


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
