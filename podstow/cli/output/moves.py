"""Moves and what they save, for a person."""

from collections import Counter

from models.items import MovedNodeItem, MoveFigures, MoveItem, Obstacle
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, moment, price

HEADERS = ["Move", "Started (UTC)", "Reason", "Phase", "From", "To", ">Pods", ">Saving/h", "Why it failed"]


def move_row(report: Report, move: MoveItem) -> list[str]:
    return [
        move["name"],
        moment(move["started"]),
        move["reason"],
        move["phase"],
        report.names([node["name"] or "" for node in move["old"]], 2),
        _types(move["new"]) or "free room",
        f"{move['pods']:,}",
        price(move["saving"]),
        move["cause"] or "",
    ]


def _types(nodes: list[MovedNodeItem]) -> str:
    kinds = Counter(node["instance_type"] for node in nodes)
    return ", ".join(f"{number:,} x {name}" for name, number in kinds.most_common())


def savings_report(figures: MoveFigures, all_rows: bool) -> Report:
    report = Report(all_rows)
    report.line(" ")  # a gap is dropped at the top, and this follows the table
    report.fact("Under way", _standing(figures["under_way"], figures["under_way_saving"]))
    report.fact("Done", f"{count(figures['done'], 'move')}, with {count(figures['evictions'], 'eviction')}")
    if figures["saved"]:
        report.fact(
            "Cuts",
            f"{price(figures['saved'])} an hour in all. A fleet that grows back is cut again, "
            "so this is not what you save now.",
        )
    report.fact("Advised", _standing(figures["advised"], figures["advised_saving"]))
    if (search := figures["search"]) is None:
        report.fact(
            "Floor", "unknown: it takes bought nodes, and a search under consolidation: Advise or Act"
        )
        return report
    report.fact(
        "Floor",
        f"{price(search['floor'])} an hour against {price(search['hourly'])}, so at most "
        f"{price(search['above_floor'])} more could be saved (found {moment(search['time'])} UTC)",
    )
    if search["blocked"]:
        report.heading("What keeps nodes from moving")
        report.table(
            ["Obstacle", ">Nodes", ">Waste/h", "Worst node", "Why it stays"], search["blocked"], _obstacle
        )
    return report


def _standing(moves: int, saving: float) -> str:
    if not moves:
        return "none"
    return f"{count(moves, 'move')}, to {'save' if saving >= 0 else 'add'} {price(abs(saving))} an hour"


def _obstacle(each: Obstacle) -> list[str]:
    return [each["obstacle"], f"{each['nodes']:,}", price(each["waste"]), each["node"], each["message"]]
