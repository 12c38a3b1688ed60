"""Whole lists for programs and spreadsheets, written as they arrive.

Nothing is written before the first page has come, so a refused call leaves standard output empty.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from models.errors import printable
from podstow.cli.output.streams import write

ROWS_A_WRITE = 1000
# Some spreadsheets also take the full-width and small forms of these signs, and a true minus.
_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20\ufe66\ufe62\ufe63\ufe6b\u2212"
# Where the list separator is a semicolon, a spreadsheet also starts a new cell after one.
FORMULA_START = re.compile(rf"""(^|;)(?=[ "]*[{_SIGNS}])""")


def write_page(items: Iterator[Mapping[str, Any]]) -> None:
    """All the items as one last page, so that a script reads a route and a command alike."""
    opening, separator = '{"items": [', "\n"
    while batch := list(islice(items, ROWS_A_WRITE)):
        write(opening + separator + ",\n".join(map(json.dumps, batch)))
        opening, separator = "", ",\n"
    write(opening + '\n], "next": null}\n')


def write_csv(columns: Sequence[str], items: Iterator[Mapping[str, Any]]) -> None:
    rows: list[Iterable[object]] = [columns]
    while rows := rows + [map(item.get, columns) for item in islice(items, ROWS_A_WRITE)]:
        write_rows(rows)
        rows = []


def write_rows(rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    write(text.getvalue())


def cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        # With tabs, line ends and unusual spaces spelt out, only plain spaces and quotes can hide a sign.
        return FORMULA_START.sub(r"\1'", printable(value))
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, int | float):
        return json.dumps(value)
    # A list or map starts with a bracket, and JSON's own escapes keep the rest harmless without changing it.
    text = json.dumps(value, ensure_ascii=False)
    return (text if text.isprintable() else json.dumps(value)).replace(";", "\\u003b")
