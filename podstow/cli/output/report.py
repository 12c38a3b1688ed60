"""A page of summary lines and tables. All text enters here, and none is read as markup or escapes."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from models.errors import printable
from podstow.cli.output.streams import write
from podstow.cli.output.words import some

Item = TypeVar("Item")

MOST_ROWS = 20
MOST_NAMES = 4
# In a pipe nothing wraps, so that grep finds a whole row.
PIPE_WIDTH = 100_000


class Report:
    def __init__(self, all_rows: bool) -> None:
        self.most_rows = None if all_rows else MOST_ROWS
        self._parts: list[RenderableType] = []
        self._abridged = False

    def line(self, text: str, style: str = "", indent: int = 0) -> None:
        self._parts.append(Padding(_text(text, style), (0, 0, 0, indent), expand=False))

    def fact(self, label: str, text: str, style: str = "bold") -> None:
        """One line of a summary."""
        grid = Table.grid()
        grid.add_column(width=11)
        grid.add_column(overflow="fold")
        grid.add_row(_text(label, style), _text(text))
        self._parts.append(grid)

    def gap(self) -> None:
        if self._parts:
            self._parts.append(Text())

    def heading(self, text: str, style: str = "bold") -> None:
        self.gap()
        self.line(text, style)

    def names(self, names: Sequence[str], most: int = MOST_NAMES) -> str:
        if self.most_rows is None:
            return some(names, None)
        self._abridged |= len(names) > most + 1
        return some(names, most)

    def first(self, items: Sequence[Item], most: int = MOST_ROWS) -> Sequence[Item]:
        return items if self.most_rows is None else items[:most]

    def left_out(self, number: int, which: str = "more") -> None:
        if number:
            self._abridged = True
            self.line(f"... and {number:,} {which}", "dim")

    def table(
        self, headers: Sequence[str], items: Sequence[Item], row: Callable[[Item], Iterable[str]]
    ) -> None:
        """A header that starts with ">" aligns its column right. A column with no text is dropped."""
        rows = [list(row(item)) for item in self.first(items)]
        if not rows:
            return
        kept = [index for index in range(len(headers)) if any(cells[index] for cells in rows)]
        self._grid([headers[index] for index in kept], [[cells[index] for index in kept] for cells in rows])
        self.left_out(len(items) - len(rows))

    def _grid(self, headers: list[str], rows: list[list[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        for header in headers:
            table.add_column(
                _text(header.removeprefix(">"), "cyan"),
                justify="right" if header.startswith(">") else "left",
                overflow="fold",
            )
        for cells in rows:
            table.add_row(*map(_text, cells))
        self._parts.append(table)

    def show(self) -> None:
        if self._abridged:
            self.heading("Abridged. Add --all for every row, or -o json for every field.", "dim")
        self._write()

    def _write(self) -> None:
        console = Console(width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else PIPE_WIDTH)
        with console.capture() as captured:
            for part in self._parts:
                console.print(part)
        write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")
