import csv
import json

import pytest
from markdown_it import MarkdownIt

from models.errors import InputError
from models.manifests import Source, read_changes
from podstow.cli.files import read_sources
from podstow.cli.output.markdown import MarkdownReport
from tests.builders import node, pod, workload
from tests.cli.commands import documents, podstow, podstow_json

CATALOG = b"name,price,cpu,memory,pods\nsmall,0.1,4,8Gi,20\n"


def test_the_gate_passes_at_the_limit_and_reports_above_it(tmp_path):
    (tmp_path / "types.csv").write_bytes(CATALOG)
    (tmp_path / "old.json").write_text(documents(workload("Deployment", "old", "3", replicas=2)))
    command = ("plan", "-", "--base", "old.json", "--catalog", "types.csv", "--max-increase", "0.1")
    given = {"stdin": documents(workload("Deployment", "new", "3", replicas=3)), "cwd": tmp_path}

    assert podstow_json(*command, "--replace", **given)["diff"] == {
        "before": 0.2,
        "after": 0.3,
        "change": 0.1,
    }
    over = podstow(*command, "-o", "markdown", code=1, **given)
    assert over.stdout.startswith("- **Change:** +0.30 an hour, about +219 a month (+150.0%)\n")
    assert "| small | 2 to 5 | 0.20 | 0.50 | +0.30 |" in over.stdout
    assert "--max-increase allows 0.1" in over.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--replace"], "needs --base"),
        (["--base", "examples/release.yaml", "--max-increase", "1"], "needs prices"),
    ],
)
def test_a_gate_that_could_not_fail_is_refused(flags, cause):
    assert cause in podstow("plan", "examples/release.yaml", *flags, code=2).stderr


def test_csv_has_a_row_for_each_pod():
    given = documents(node("n"), pod("fits", "4"), pod("packed", "3"), pod("waits", "999"))
    table = podstow("plan", "-", "--catalog", "examples/catalog.csv", "-o", "csv", stdin=given).stdout
    rows = [
        (row["name"], row["outcome"], bool(row["node_price"])) for row in csv.DictReader(table.splitlines())
    ]
    assert rows == [
        ("default/fits", "placed", False),
        ("default/packed", "packed", True),
        ("default/waits", "waiting", False),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a|b",
        "`a``",
        "<img src=x>",
        "[a](b)",
        "**a**",
        "@team",
        "#1",
        "www.a.b",
        ":x:",
        "1. a",
        "---",
        "&lt;",
        "a\\",
    ],
)
def test_markdown_keeps_text_as_text(text, capsys):
    report = MarkdownReport(False)
    report.fact("Fact", text)
    report.heading(text)
    report.table(["A", "B"], [text], lambda each: [each, "last"])
    report.line(text)
    report.line(f"- {text}")
    report.show()
    blocks = MarkdownIt().enable("table").parse(capsys.readouterr().out)
    parts = [part for block in blocks for part in block.children or ()]
    assert [part.content for part in parts if part.type == "code_inline"] == [text] * 5
    assert "last" in [part.content for part in parts]


def test_markdown_fits_a_comment(capsys):
    report = MarkdownReport(False)
    for _ in range(100):
        report.line("x" * 1000)
    report.show()
    assert 50_000 < len(capsys.readouterr().out) < 65_536


@pytest.mark.parametrize(
    ("marker", "cure"), [("kustomization.yaml", "kubectl kustomize"), ("Chart.yaml", "helm template")]
)
def test_a_folder_that_needs_rendering_names_the_cure(marker, cure, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / marker).touch()
    with pytest.raises(InputError, match=f"{cure} {tmp_path}/app"):
        read_sources([str(tmp_path)], None)


def test_a_catalog_does_not_hide_an_empty_manifest():
    sources = [Source("types", CATALOG, catalog=True), Source("empty.yaml", b""), Source("more.csv", CATALOG)]
    assert read_changes(sources, profiles=()).warnings == ("Source empty.yaml: holds no objects",)
    assert read_changes(sources[:1], profiles=()).warnings == ()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_cluster_info_dump_is_read_without_its_logs(line_end):
    def listing(item):
        kind, version = item.pop("kind"), item.pop("apiVersion")
        return json.dumps({"kind": f"{kind}List", "apiVersion": version, "items": [item]}, indent=4).encode()

    log = b'\n==== START logs for container c of pod a/b ====\n{"kind": "Pod"}\n\xff no line end'
    end = b"==== END logs for container c of pod a/b ====\n"
    data = (listing(node("n")) + log + end + listing(pod("p")) + log + end).replace(b"\n", line_end)
    assert [each.name for each in read_changes([Source("d.json", data)], profiles=()).apply] == [
        "n",
        "default/p",
    ]
    with pytest.raises(InputError, match="cut short"):
        read_changes([Source("d.json", data[:-20])], profiles=())


def test_the_url_flag_wins_over_the_variable(url):
    assert podstow_json("status", "--url", url, PODSTOW_URL="not a URL")
    assert "it is empty" in podstow("status", "--url", "", code=2, PODSTOW_URL=url).stderr
