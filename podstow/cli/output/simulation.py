"""The figures of one simulation, or of several side by side, for a person."""

from collections.abc import Iterator, Sequence

from models.simulations import Simulation
from podstow.cli.output.report import Report
from podstow.cli.output.words import count, moment, price


def simulation_report(runs: Sequence[Simulation]) -> Report:
    report = Report(all_rows=True)
    report.line(headline(runs[0]), "bold")
    report.gap()
    headers, *rows = figures(runs)
    report.table([headers[0], *(f">{each}" for each in headers[1:])], rows, list)
    if found := warnings(runs):
        report.heading("Warnings")
        for warning in found:
            report.line(f"- {warning}")
    return report


def headline(run: Simulation) -> str:
    since = f" from {moment(run['since'])} UTC" if "since" in run else ""
    return f"{span(run['seconds'])}{since}, with consolidation: {run['consolidation']}"


def figures(runs: Sequence[Simulation]) -> list[list[str]]:
    """A row for each figure, with its name and a column for each run. The first row is the header."""
    columns = [dict(_figures(run)) for run in runs]
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, "") for column in columns)] for name in names]


def warnings(runs: Sequence[Simulation]) -> list[str]:
    found = [warning for run in runs for warning in run["warnings"]]
    if stuck := max(run["never_ran"] for run in runs):
        found.insert(
            0, f"{count(stuck, 'pod')} had still never run at the end. The bill does not cover waiting pods."
        )
    return list(dict.fromkeys(found))


def span(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds / length:,.1f}".removesuffix(".0") + f" {name}"


def _figures(run: Simulation) -> Iterator[tuple[str, str]]:
    bill, floor = run["bill"], run["lower_bound"]
    yield "Eviction cost", price(run["eviction_cost"])
    yield "Bill", _money(bill)
    if (actual := run.get("actual_bill")) is not None:
        yield "Actual bill", _money(actual)
        yield "Saving", f"{_money(actual - bill)} ({1 - bill / actual:z.1%})" if actual else "unknown"
    yield "Floor", _money(floor)
    yield "Above the floor", f"{bill / floor - 1:z.1%}" if floor else "unknown"
    yield "Moves", f"{run['moves']:,}"
    yield "Evictions", f"{run['evictions']:,}"
    yield "Evictions per pod per day", f"{run['evictions_per_pod_day']:,.2f}"
    yield "Nodes launched", f"{run['nodes_launched']:,}"
    yield "Pod time running", f"{run['pod_time_running']:.2%}"
    yield "Mean wait", span(run["mean_wait"])
    yield "Longest wait", span(run["longest_wait"])
    for pool in run["pools"]:
        name, claims = pool["name"], pool["claims"]
        yield f"{name}: claims", f"{claims:,}"
        yield f"{name}: warm", f"{pool['warm_claims'] / claims:.2%}" if claims else "unknown"
        yield f"{name}: never served", f"{pool['unserved_claims']:,}"
        yield f"{name}: mean wait", span(pool["mean_wait"])
        yield f"{name}: longest wait", span(pool["longest_wait"])
        yield f"{name}: idle pod hours", f"{pool['idle_pod_hours']:,.1f}"
        yield f"{name}: idle cost", _money(pool["idle_cost"])


def _money(amount: float) -> str:
    return price(amount if abs(amount) < 1 else round(amount, 2))
