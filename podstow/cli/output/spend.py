"""Spend over a period, for people, programs and spreadsheets."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from models.rounding import apportion
from models.spend import DECIMALS
from podstow.cli.output.exports import write_csv
from podstow.cli.output.report import Report
from podstow.cli.output.streams import note, write_json
from podstow.cli.output.words import count, moment, some

Reply = Mapping[str, Any]  # in the shapes of models.spend

_CSV_COLUMNS = ("since", "until", "by", "kind", "name", "cost", "node_cost")
_OWN_LINES = {"daemonsets": "(DaemonSets)", "idle": "(idle room)"}
_PLAIN_NAME = re.compile(r"\w[\w./:-]*")


def show_spend(spend: Reply, output: str, all_rows: bool = False) -> None:
    if output == "json":
        write_json(spend)
    elif output == "csv":
        # No row for the total, which a sum over the column would count twice.
        several = spend["by"].split(",") if "," in spend["by"] else []
        rows = ({**spend, **line, **line.get("groups", {})} for line in spend["lines"])
        write_csv([*_CSV_COLUMNS, *several], rows)
        note_unpriced(spend)
    else:
        report = Report(all_rows)
        _draw(report, spend)
        report.show()


def note_unpriced(spend: Reply) -> None:
    if unpriced := [_node_name(spend, node) for node in spend["unpriced"]]:
        note(f"Left out for want of a price: {count(len(unpriced), 'node')} ({some(unpriced, 4)}).")


def _node_name(spend: Reply, node: Reply) -> str:
    return f"{node['cluster']}/{node['name']}" if "," in spend["cluster"] else str(node["name"])


def _draw(report: Report, spend: Reply) -> None:
    decimals = 2 if spend["total"] >= 10 or not spend["total"] else 4 if spend["total"] >= 0.1 else DECIMALS
    total = round(spend["total"] * 10**decimals)

    def money(units: float) -> str:
        return f"{units / 10**decimals:,.{decimals}f}"

    if "," in spend["cluster"]:
        report.fact("Clusters", report.names(spend["cluster"].split(",")))
    report.fact("Period", f"{moment(spend['since'])} to {moment(spend['until'])} UTC")
    report.fact("Total", money(total))
    if spend["estimated"]:
        part = money(spend["estimated"] * 10**decimals)
        report.fact("Estimated", f"{part} of that, from the catalog, for nodes that Podstow did not buy")
    if spend["awaited_hours"]:
        report.fact("Awaited", f"{_hours(spend['awaited_hours'])} node hours before arrival, not charged")
    if spend["unpriced"]:
        report.fact(
            "Unpriced", f"{count(len(spend['unpriced']), 'node')}, left out of the total", "bold yellow"
        )
    if spend["lines"]:
        by = spend["by"].split(",")
        names, costs, node_costs = _columns(report, spend["lines"], by)
        rounded = zip(apportion(total, costs), apportion(1000, costs), strict=True)
        wholes = apportion(total, [each or 0 for each in node_costs])
        rows = [
            (
                *name,
                money(cost),
                f"{share / 1000:.1%}" if any(costs) else "",
                "" if had is None else money(whole),
            )
            for name, (cost, share), had, whole in zip(names, rounded, node_costs, wholes, strict=True)
        ]
        rows.append(
            (
                *_padded("(total)", by),
                money(total),
                "100.0%" if any(costs) else "",
                money(total) if any(wholes) else "",
            )
        )
        report.gap()
        # The groups are cut to length already, and the lines below them must always show.
        most_rows, report.most_rows = report.most_rows, None
        headings = [text[0].upper() + text[1:] for text in map(_heading, by)]
        report.table([*headings, ">Cost", ">Share", ">Whole nodes"], rows, tuple)
        report.most_rows = most_rows
    if spend["unpriced"]:
        report.gap()
        report.table(
            ["Unpriced node", ">Hours", "Why"],
            spend["unpriced"],
            lambda node: (_node_name(spend, node), _hours(node["hours"]), node["reason"]),
        )


def _heading(grouping: str) -> str:
    return grouping.replace(":", " ") if ":" in grouping else grouping.replace("_", " ")


def _padded(text: str, by: Sequence[str]) -> list[str]:
    return [text, *[""] * (len(by) - 1)]


def _names(line: Reply, by: Sequence[str]) -> list[str]:
    # A service of version 1 gives no `groups`.
    names = [line["name"]] if len(by) == 1 else [line["groups"][each] for each in by]
    own = _OWN_LINES.get(line["kind"])
    cells = [
        _quoted(name) if name is not None else "" if own else f"(no {_heading(each)})"
        for each, name in zip(by, names, strict=True)
    ]
    if own:
        cells[cells.index("")] = own
    return cells


def _columns(
    report: Report, lines: Sequence[Reply], by: Sequence[str]
) -> tuple[list[list[str]], list[float], list[float | None]]:
    """Lines that there is no room for share a row for each kind, so that the column still adds up."""
    rows: list[tuple[list[str], Sequence[Reply]]] = []
    for kind, alike in groupby(lines, itemgetter("kind")):
        part = list(alike)
        # A month of days is shown whole.
        shown = report.first(part, 31) if by == ["day"] else report.first(part)
        rows += [(_names(line, by), [line]) for line in shown]
        if rest := part[len(shown) :]:
            which = "" if kind == "group" else f" {kind}"
            rows.append((_padded(f"({len(rest):,} more{which}; see --all)", by), rest))
    return (
        [name for name, _ in rows],
        [sum(line["cost"] for line in part) for _, part in rows],
        [
            None if part[0]["node_cost"] is None else sum(line["node_cost"] for line in part)
            for _, part in rows
        ],
    )


def _quoted(name: str) -> str:
    """So that a user's name never looks like a line of ours, or like none."""
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.01 else "under 0.01"
