"""A report in GitHub's Markdown, to post on a pull request."""

import re

from models.errors import printable
from podstow.cli.output.report import Report
from podstow.cli.output.streams import write

# GitHub takes a comment of up to 65,536 characters.
MOST_CHARACTERS = 60_000
_PLAIN = re.compile(r"(?:[A-Za-z0-9(]|[+-][0-9]|\.\.\. )(?:[A-Za-z0-9 ,.;'%()+/=-]|: )*")
# Plain characters that still make a list, or a link to a site, an issue or a commit.
_ACTIVE = re.compile(r"^\d+[.)](?: |$)|www\.|\bgh-\d|\b[0-9a-f]{7,40}\b", re.IGNORECASE)


def literal(text: str) -> str:
    """A backslash does not stop a mention or a bare link, so all but plain words go in a code span."""
    text = printable(text).strip()
    if not text or (_PLAIN.fullmatch(text) and not _ACTIVE.search(text)):
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _row(cells: list[str]) -> str:
    # Parsers disagree on whether a bar after two backslashes ends the cell, so the text's own is kept apart.
    escaped = (literal(cell.replace("\\|", "\\ |")).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


class MarkdownReport(Report):
    def __init__(self, all_rows: bool) -> None:
        super().__init__(all_rows)
        self._blocks: list[str] = []

    def line(self, text: str, style: str = "", indent: int = 0) -> None:
        if text.startswith("- "):
            self._item(literal(text[2:]))
        else:
            self._blocks.append(f"\n{literal(text)}\n")

    def fact(self, label: str, text: str, style: str = "bold") -> None:
        self._item(f"**{literal(label)}:** {literal(text)}")

    def heading(self, text: str, style: str = "bold") -> None:
        self._blocks.append(f"\n{'' if style == 'dim' else '### '}{literal(text)}\n\n")

    def _item(self, markdown: str) -> None:
        self._blocks.append(f"- {markdown}\n")

    def _grid(self, headers: list[str], rows: list[list[str]]) -> None:
        rule = "|".join("--:" if header.startswith(">") else "---" for header in headers)
        lines = [_row([header.removeprefix(">") for header in headers]), f"|{rule}|", *map(_row, rows)]
        self._blocks.append("\n" + "\n".join(lines) + "\n")

    def _write(self) -> None:
        page = ""
        for block in self._blocks:
            if self.most_rows is not None and len(page) + len(block) > MOST_CHARACTERS:
                page += "\nThe rest is too long for a comment. Add --all to see it.\n"
                break
            page += block
        write(re.sub(r"\n{3,}", "\n\n", page).strip() + "\n")
