"""The README and the manual lead where they say, and their generated lists are current."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from docs.generate import refreshed
from models.manifests import Source, read_changes
from tests.shared import ROOT

README = ROOT / "README.md"
MANUAL = [*sorted((ROOT / "docs").glob("*.md")), ROOT / "bench/README.md"]
PACKAGES = ("api", "bridge", "ledger", "models", "podstow", "scheduler", "tasks", "worker")


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """The ids that GitHub gives the page's headings."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def local_links(page):
    """The file and the anchor of each link and image that stays in the repository."""
    for token in tokens(page):
        for part in token.children or []:
            if address := part.attrGet("href") or part.attrGet("src"):
                url = urlsplit(address)
                if not url.scheme:
                    yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        (file.name, anchor)
        for file, anchor in local_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_heading(page):
    assert broken_links(page) == []


def test_the_readme_leads_to_every_page():
    assert set(MANUAL) - {file for file, _ in local_links(README)} == set()


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `pod`'s node\n\n[a](#a-pods-node) [b](#gone) ![c](gone.png)\n\n```\n# gone\n```\n")
    assert broken_links(page) == [("page.md", "gone"), ("gone.png", "")]


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_generated_lists_are_current(page):
    assert page.read_text() == refreshed(page.read_text()), "run `make docs`"


@pytest.mark.parametrize(
    ("page", "line"),
    [
        ("cli.md", "- `--packer cost|classic`: "),
        ("cli.md", "- `PODSTOW_LOG_LEVEL`: "),
        ("cli.md", "| `PODSTOW_MAX_BODY_MIB` | 4,096 | 65,536 | "),
        ("api.md", "- `DELETE /v1/clusters/{cluster}`: "),
    ],
)
def test_an_edit_to_a_generated_list_is_undone(page, line):
    text = (ROOT / "docs" / page).read_text()
    assert line in text
    assert refreshed(text.replace(line, "")) == text


def named_in_source(pattern):
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def test_every_variable_that_the_source_names_is_described():
    described = re.findall(r"`(PODSTOW_\w+)`(?:: \w|: `| \|)", (ROOT / "docs/cli.md").read_text())
    assert named_in_source(r"PODSTOW_[A-Z_]+") <= set(described)


def test_every_page_that_the_source_names_exists():
    assert {ROOT / page for page in named_in_source(r"docs/[\w-]+\.md")} <= set(MANUAL)


@pytest.mark.parametrize(
    "page", ["consolidation.md", "gangs.md", "input.md", "nodes.md", "quotas.md", "sandboxes.md"]
)
def test_the_manifests_that_a_page_shows_are_valid(page):
    blocks = re.findall(r"```(yaml|csv)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert blocks
    for language, text in blocks:
        changes = read_changes([Source(f"block.{language}", text.encode())], profiles=("default",))
        assert changes.apply and not changes.warnings
