"""A CSV catalog, as a spreadsheet saves it, to InstanceType manifests."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from models.kinds import OUR_VERSION
from models.manifests.fields import STANDARD_RESOURCES
from models.manifests.quantities import thousandths
from models.manifests.yaml_documents import Unreadable
from models.spelling import meant, shorten

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_LABEL = "label:"
_CAPACITY = "capacity:"
_OFFERING_COLUMNS = ("price", "zone", "capacityType", "count")
_RESPELT = {"TRUE": "true", "FALSE": "false"}  # a spreadsheet takes these for its own, and saves capitals
_COLUMNS = ("name", *_OFFERING_COLUMNS, *STANDARD_RESOURCES)
_NOTES = re.compile(r"(note|remark|comment|description)s?", re.IGNORECASE)
_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")
_BY_LETTERS = {column.lower().replace("-", ""): column for column in _COLUMNS}
_CURRENCY = re.compile(r"US\$|USD|EUR|GBP|[$€£¥₹]")
_SIGNS = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£"}
_NUMBER = re.compile(r"([0-9.,]*[0-9][.,]?)([A-Za-z]*|[eE][-+]?[0-9]+)")
_GROUPED = {mark: re.compile(rf"[1-9][0-9]{{0,2}}(?:\{mark}[0-9]{{3}})+") for mark in ".,"}
_FORMATTED_WHOLE = re.compile(r"([0-9]+)[.,]0{1,2}|([1-9][0-9]{0,2}(?:[.,\s][0-9]{3})+)")
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True, slots=True)
class _Row:
    line: int
    cells: dict[str, str]  # those that are not empty


def _column(heading: str) -> str:
    heading = heading.strip()
    prefix, colon, key = heading.partition(":")
    if colon and prefix.strip().lower() == "label":
        domain, slash, name = key.strip().rpartition("/")
        # A label's name may have capitals, but a heading all in capitals or in title case is only styled.
        styled = heading.isupper() or (heading.istitle() and domain != domain.lower())
        return _LABEL + domain.lower() + slash + (name.lower() if styled else name)
    if colon and prefix.strip().lower() == "capacity" and ":" not in key:
        return _CAPACITY + _column(key)
    if pages := re.fullmatch(r"hugepages[-_ ](.*)", heading, re.IGNORECASE):
        return "hugepages-" + pages[1].title()
    if "/" in heading and not heading.partition("/")[0].islower():
        return heading.lower()
    return _BY_LETTERS.get(re.sub(r"[-_\s]", "", heading.lower()), heading)


def _is_resource(column: str) -> bool:
    qualified = re.match(r"[a-z0-9.-]+\.[a-z0-9-]+/|hugepages-", column)
    return column in STANDARD_RESOURCES or qualified is not None


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise Unreadable(f"not valid CSV: {error}", reader.line_num) from None


def _find_header(text: str) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    for separator in _SEPARATORS:
        records = _records(text, separator)
        for _, (line, cells) in zip(range(_MOST_TITLE_ROWS), records, strict=False):
            columns = [_column(cell) for cell in cells]
            if "name" in columns and "price" in columns:
                _check_header(columns, line)
                return separator, columns, records
    raise Unreadable(
        "a catalog needs a header row with the columns name and price, and one for each resource"
    )


def _check_header(columns: list[str], line: int) -> None:
    seen = set()
    for column in filter(None, columns):
        if column in seen:
            raise Unreadable(f"the column {shorten(column)!r} is given twice", line)
        seen.add(column)
        if column.startswith(_CAPACITY):
            resource = column.removeprefix(_CAPACITY)
            if not (_is_resource(resource) and resource in columns):
                message = (
                    f"the column {shorten(column)!r} needs a column for that resource's allocatable size"
                )
                raise Unreadable(message, line)
            continue
        if not (
            column in _COLUMNS
            or column.startswith(_LABEL)
            or _is_resource(column)
            or _NOTES.fullmatch(column)
        ):
            likely = meant(column, _COLUMNS)
            advice = f"did you mean {likely}?" if likely else "use a resource's full name, label:KEY or notes"
            raise Unreadable(f"the column {shorten(column)!r} is not known; {advice}", line)
    if not any(map(_is_resource, seen)):
        raise Unreadable("a catalog needs a column for each resource, such as cpu and memory", line)


def _rows(columns: list[str], records: Iterator[tuple[int, list[str]]]) -> Iterator[_Row]:
    width = max(index for index, column in enumerate(columns) if column) + 1
    for line, cells in records:
        if "name" in map(str.lower, cells) and [_column(cell) for cell in cells] == columns:
            continue  # the header again, where two files were joined
        if cells[0].startswith("#") or cells[0].lower().removesuffix(":") in _TOTALS:
            continue
        if cut := [column for column in columns[len(cells) :] if column in STANDARD_RESOURCES]:
            raise Unreadable(f"has {len(cells)} cells, and so none for {cut[0]}", line)
        filled = {column: cell for column, cell in zip(columns, cells, strict=False) if cell}
        if any(cells[width:]) or "" in filled:
            raise Unreadable(
                "has a cell under no heading; put a value that holds the separator in quotes", line
            )
        for column in ("name", "price"):
            if column not in filled:
                raise Unreadable(f"{column}: is required", line)
        yield _Row(line, filled)


def _split_number(column: str, cell: str) -> tuple[str, str] | None:
    """The digits with their marks, and the suffix."""
    bare = _CURRENCY.sub("", cell) if column == "price" else cell
    number = _NUMBER.fullmatch(re.sub(r"(?<![0-9])\s|\s(?![0-9])|[\s'](?=[0-9]{3}(?![0-9]))", "", bare))
    return (number[1], number[2]) if number else None


def _decimal_marks(digits: str) -> set[str]:
    """The decimal marks under which these digits make sense."""
    possible = set()
    for mark, other in _OTHER_MARK.items():
        whole, _, fraction = digits.partition(mark)
        if not re.search("[.,]", fraction) and (other not in whole or _GROUPED[other].fullmatch(whole)):
            possible.add(mark)
    return possible


def _shown_mark(rows: list[_Row], column: str) -> str | None:
    shown: dict[str, int] = {}
    for row in rows:
        cell = row.cells.get(column, "")
        number = _split_number(column, cell) if "." in cell or "," in cell else None
        if number and len(marks := _decimal_marks(number[0])) == 1:
            shown.setdefault(marks.pop(), row.line)
    if len(shown) > 1:
        raise Unreadable(
            f"{column}: has a decimal comma, but line {shown['.']} has a decimal point", shown[","]
        )
    return next(iter(shown), None)


def _column_marks(rows: list[_Row], numeric: list[str], separator: str) -> dict[str, str | None]:
    """Each column's decimal mark, if its own numbers or the rest of the file show it."""
    shown = {column: _shown_mark(rows, column) for column in numeric}
    in_file = set(filter(None, shown.values()))
    commas = any("," in row.cells.get(column, "") for row in rows for column in numeric)
    if separator != ";" and not commas:
        in_file.add(".")
    usual = in_file.pop() if len(in_file) == 1 else None
    return {column: mark or usual for column, mark in shown.items()}


def _number(row: _Row, column: str, mark: str | None) -> str:
    cell = row.cells[column]
    text = cell
    if not cell.isalnum() or column == "price":
        digits, suffix = _split_number(column, cell) or ("", "")
        marks = _decimal_marks(digits)
        if mark is None and len(marks) == 2 and re.search("[.,]", digits):
            message = f"{column}: {shorten(cell)!r} may be a fraction or thousands; add a 0 or drop the mark"
            raise Unreadable(message, row.line)
        if digits and marks:
            mark = mark or min(marks)
            text = digits.replace(_OTHER_MARK[mark], "").replace(mark, ".") + suffix
    try:
        if column != "price":
            thousandths(text)
        elif not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", shorten(text)):
            raise ValueError(f"{shorten(cell)!r} is not a price, such as 0.096")
    except ValueError as error:
        raise Unreadable(f"{column}: {error}", row.line) from None
    return text


def _check_one_currency(rows: list[_Row]) -> None:
    seen = set()
    for row in rows:
        seen |= {_SIGNS.get(sign, sign) for sign in _CURRENCY.findall(row.cells["price"])}
        if len(seen) > 1:
            raise Unreadable("price: is in another currency than an earlier price", row.line)


def _count(row: _Row) -> int:
    cell = row.cells["count"]
    formatted = _FORMATTED_WHOLE.fullmatch(cell)
    digits = formatted[1] or re.sub("[^0-9]", "", formatted[2]) if formatted else cell
    if not re.fullmatch("[0-9]{1,9}", digits):
        raise Unreadable(f"count: {shorten(cell)!r} is not a whole number of nodes, such as 10", row.line)
    return int(digits)


def _offering(row: _Row, mark: str | None) -> dict[str, Any]:
    written = re.sub(r"[-_\s]", "", row.cells.get("capacityType", "").lower())
    offering: dict[str, Any] = {
        "price": _number(row, "price", mark),
        "capacityType": "on-demand" if written in ("", "ondemand") else written,
    }
    if "count" in row.cells:
        offering["count"] = _count(row)
    return offering | {"zone": row.cells["zone"]} if "zone" in row.cells else offering


def _label_value(row: _Row, column: str) -> str:
    """Undoes a spreadsheet's formatting, after which no selector would match."""
    cell = row.cells[column]
    if number := _FORMATTED_WHOLE.fullmatch(cell):
        if column.startswith(_LABEL + "karpenter.k8s.aws/"):  # these hold no fractions or versions
            return number[1] or re.sub("[^0-9]", "", number[2])
        if number[1] and re.search(r"[.,]0+$", row.cells.get("pods", "")):
            message = (
                f"{column}: {shorten(cell)!r} may be a whole number, as pods is; save those without decimals"
            )
            raise Unreadable(message, row.line)
    return _RESPELT.get(cell, cell)


def _manifest(row: _Row, marks: dict[str, str | None]) -> dict[str, Any]:
    """The row's type, with no offerings yet."""
    labels, allocatable, capacity = {}, {}, {}
    for column in row.cells:
        if column.startswith(_LABEL):
            labels[column.removeprefix(_LABEL)] = _label_value(row, column)
        elif column.startswith(_CAPACITY):
            capacity[column.removeprefix(_CAPACITY)] = _number(row, column, marks[column])
        elif _is_resource(column):
            allocatable[column] = _number(row, column, marks[column])
    return {
        "apiVersion": OUR_VERSION,
        "kind": "InstanceType",
        "metadata": {"name": row.cells["name"], "labels": labels},
        "spec": {"allocatable": allocatable} | ({"capacity": capacity} if capacity else {}),
    }


def _type_cells(row: _Row) -> dict[str, str]:
    return {column: cell for column, cell in row.cells.items() if column not in _OFFERING_COLUMNS}


def catalog_documents(data: bytes) -> list[dict[str, Any]]:
    """One manifest a name, with one offering a row. Raises Unreadable."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable('not UTF-8 text; save it as "CSV UTF-8"') from None
    separator, columns, records = _find_header(text)
    rows = list(_rows(columns, records))
    if not rows:
        raise Unreadable("the catalog has no rows under its header")
    _check_one_currency(rows)
    sizes = [column for column in columns if _is_resource(column.removeprefix(_CAPACITY))]
    marks = _column_marks(rows, ["price", *sizes], separator)
    types: dict[str, tuple[dict[str, str], dict[str, Any]]] = {}
    offerings: dict[str, dict[tuple[str | None, str], dict[str, Any]]] = {}
    for row in rows:
        name, cells = row.cells["name"], _type_cells(row)
        if name not in types:
            types[name], offerings[name] = (cells, _manifest(row, marks)), {}
        # Most rows repeat a type for another offering, and their numbers need not be read again.
        if cells != types[name][0] and _manifest(row, marks) != types[name][1]:
            raise Unreadable(f"{shorten(name)} has other resources or labels on an earlier line", row.line)
        offering = _offering(row, marks["price"])
        earlier = offerings[name].setdefault((offering.get("zone"), offering["capacityType"]), offering)
        if float(earlier["price"]) != float(offering["price"]):
            raise Unreadable(f"{shorten(name)} has another price on an earlier line", row.line)
        if earlier.get("count") != offering.get("count"):
            raise Unreadable(f"{shorten(name)} has another count on an earlier line", row.line)
    for name, (_, manifest) in types.items():
        manifest["spec"]["offerings"] = list(offerings[name].values())
    return [manifest for _, manifest in types.values()]
