"""A plan's moves, for a person."""

from collections import Counter

from models.results import MovedNodeResult, MovesResult
from podstow.cli.output import sections
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, price


def moves_fact(report: Report, result: MovesResult) -> None:
    if not (moves := result["moves"]):
        report.fact("Moves", "none is both allowed and worth its evictions")
        return
    saving, evictions = sum(each["saving"] for each in moves), sum(len(each["pods"]) for each in moves)
    effect = f"{'saving' if saving >= 0 else 'costing'} {sections.spend(abs(saving))}"
    report.fact("Moves", f"{len(moves):,}, with {count(evictions, 'eviction')}, {effect}", "bold green")


def move_tables(report: Report, result: MovesResult) -> None:
    if result["moves"]:
        report.heading("Moves, in order")
        report.table(
            [">Step", "Reason", "Retire", "Buy", ">Evictions", ">Saving/h"],
            list(enumerate(result["moves"], 1)),
            lambda step: [
                str(step[0]),
                step[1]["reason"],
                report.names([node["name"] for node in step[1]["old"]]),
                _types(step[1]["new"]),
                f"{len(step[1]['pods']):,}",
                price(step[1]["saving"]),
            ],
        )
    if result["blocked"]:
        report.heading("Nodes that no move may empty")
        report.table(["Node", "Why"], list(result["blocked"].items()), list)


def _types(nodes: list[MovedNodeResult]) -> str:
    return ", ".join(f"{n} x {name}" for name, n in Counter(each["instance_type"] for each in nodes).items())
