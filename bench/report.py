"""Figures against their targets, as a Markdown table."""

import os
import platform
import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

import pytest
import typer

_HEADINGS = ("Measure", "Podstow", "Against", "Result", "Target", "Met")


@dataclass(frozen=True, slots=True)
class Target:
    limit: float
    at_least: bool = False
    unit: str = "x"

    def __str__(self) -> str:
        return f"at {'least' if self.at_least else 'most'} {self.limit:,g}{self.unit}"

    def row(self, measure: str, ours: str, against: str, value: float | None) -> "Row":
        """No value means that the baseline was not run."""
        if value is None:
            return Row(measure, ours, "not run", "", str(self), None)
        met = value >= self.limit if self.at_least else value <= self.limit
        shown = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        return Row(measure, ours, against, shown + self.unit, str(self), met)


@dataclass(frozen=True, slots=True)
class Row:
    measure: str
    ours: str
    against: str
    result: str
    target: str
    met: bool | None

    def __str__(self) -> str:
        return _line([*astuple(self)[:-1], {True: "yes", False: "**no**", None: ""}[self.met]])


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def unless_lacking(measure: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Those rows, or one that says what this machine lacks for them, so that the others are still taken."""
    try:
        yield from rows
    except pytest.skip.Exception as lacking:
        yield Row(measure, f"not run: {lacking}", "", "", "", None)


def report(rows: Iterable[Row], method: str) -> None:
    """Take each measure in turn, print the table, and exit 1 if a target is missed."""
    taken = []
    for row in rows:
        progress(str(row))
        taken.append(row)
    print(_line(_HEADINGS), "|---" * len(_HEADINGS) + "|", *taken, "", f"{method} {hardware()}", sep="\n")
    if any(row.met is False for row in taken):
        raise typer.Exit(1)


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"{memory_gib:.0f} GiB, {platform.system()}, Python {platform.python_version()}."
    )


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
