"""The reports of `podstow replay`."""

from collections.abc import Sequence

from models.replays import Difference, Figures, Replayed, WhatIf
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, price, profile


def show_replays(replays: Sequence[Replayed], all_rows: bool) -> None:
    report = Report(all_rows)
    for each in replays:
        total, listed = each["difference_count"], each["differences"]
        done = count(each["batches"], "batch")
        pruned = f" (pruned up to revision {each['oldest_revision']})" if each["oldest_revision"] else ""
        verdict = count(total, "difference") if total else "no difference"
        report.line(
            f"{each['cluster']}: {verdict} in {done} and {count(each['packings'], 'packing')}{pruned}",
            "bold red" if total else "",
        )
        if older := each["older_batches"]:
            broken = each["breach_count"]
            verdict = count(broken, "breach") if broken else "no breach"
            report.line(
                f"{each['cluster']}: {verdict} of the invariants in {count(older, 'batch')} "
                "of another engine version",
                "bold red" if broken else "",
            )
        for resolved in each["profiles"]:
            report.line(f"Profile {profile(resolved)}", indent=2)
        for note in report.first(each["notes"]):
            first, last = note["first"], note["last"]
            which = f"Batch {first}" if first == last else f"Batches {first} to {last}"
            report.line(f"{which}: {note['message']}.", "yellow", indent=2)
        report.left_out(len(each["notes"]) - len(report.first(each["notes"])), "more notes")
        report.table([">Batch", "Table", "Object", "Field", "Recorded", "Replayed"], listed, _difference)
        report.table([">Batch", "Breach"], each["breaches"], lambda one: [str(one["batch"]), one["message"]])
        if unlisted := total - len(listed) + each["breach_count"] - len(each["breaches"]):
            report.line(f"{unlisted:,} more are counted and not listed.", "dim")
    report.show()


def _difference(each: Difference) -> list[str]:
    return [
        str(each["batch"]),
        each["table"],
        each["object"],
        each["field"],
        each["recorded"],
        each["replayed"],
    ]


def show_what_if(answer: WhatIf, all_rows: bool) -> None:
    report = Report(all_rows)
    report.line(f"Cluster {answer['cluster']} after batch {answer['batch']}", "bold")
    columns = {">Recorded": _cells(answer["recorded_settings"], answer["recorded"])}
    if answer["packed"]:
        columns[">Then packed"] = _cells(answer["recorded_settings"], answer["packed"])
    columns[">What if"] = _cells(answer["what_if_settings"], answer["what_if"])
    labels = list(columns[">Recorded"])
    report.table(["", *columns], labels, lambda label: [label, *(each[label] for each in columns.values())])
    if answer["packed"]:
        report.line(
            'The batch left pods for the packer. "Then packed" and "What if" buy their nodes at once.', "dim"
        )
    for note in answer["notes"]:
        report.line(note, "yellow")
    moves = answer["moves"]
    report.heading(
        f"{count(len(moves), 'pod')} would be elsewhere" if moves else "No pod would be elsewhere."
    )
    report.table(
        ["Pod", "Then packed" if answer["packed"] else "Recorded", "What if"],
        moves,
        lambda move: [move["pod"], move["recorded"] or "no node", move["what_if"] or "no node"],
    )
    report.show()


def _cells(settings: dict[str, str], figures: Figures) -> dict[str, str]:
    return {
        "Profile": settings["profile"],
        "Packer": settings["packer"],
        "Nodes used": f"{figures['nodes_used']:,} of {figures['nodes']:,}",
        "Pods waiting": f"{figures['pods_waiting']:,}",
        "Hourly cost": price(figures["hourly_cost"]),
        "Bought": ", ".join(f"{number} x {name}" for name, number in figures["bought"].items()) or "nothing",
    }
