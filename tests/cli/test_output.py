import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podstow.cli.output import exports, progress, words
from podstow.cli.output.result import result_report

EMPTY = {
    "placements": [],
    "packings": [],
    "allocations": [],
    "unschedulable": [],
    "cost": {"hourly": 0, "lower_bound": None},
    "warnings": [],
}


@pytest.fixture
def shown(capsys, monkeypatch):
    for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def show(all_rows=False, **parts):
        result_report(EMPTY | parts, all_rows).show()
        return capsys.readouterr().out

    return show


def waiting(name, message):
    return {"kind": "Pod", "name": name, "message": message, "reasons": {}}


def test_a_users_text_is_neither_markup_nor_an_escape(shown):
    text = "[/red]:smile:\x1b[2J\x9b\nx"
    output = shown(
        placements=[{"pod": text, "node": text}], unschedulable=[waiting(text, text)], warnings=[text]
    )
    assert output.count(r"[/red]:smile:\x1b[2J\x9b\nx") == 5
    assert "\x1b" not in output


def test_a_long_table_is_abridged_but_its_summary_is_whole(shown):
    placements = [{"pod": f"a/pod-{n}", "node": f"node-{n:04}"} for n in range(1200)]
    output = shown(placements=placements)
    assert "1,200 pods on 1,200 existing nodes" in output
    assert output.count("a/pod-") == 20
    assert "and 1,180 more" in output
    assert "--all" in output


def test_all_shows_every_name_and_no_hint(shown):
    output = shown(True, placements=[{"pod": f"a/pod-{n}", "node": f"node-{n % 30}"} for n in range(300)])
    assert output.count("a/pod-") == 300
    assert "--all" not in output


def test_waiting_pods_are_grouped_by_reason_whatever_the_counts(shown):
    output = shown(
        unschedulable=[
            waiting("a/x", "0/9 nodes are available: 9 Insufficient memory."),
            waiting("a/y", "0/9 nodes are available: 9 Insufficient cpu."),
            waiting("a/z", "0/10 nodes are available: 10 Insufficient cpu."),
        ]
    )
    assert output.index("2 pods: a/y, a/z\n  For a/y: 0/9") < output.index("1 pod: a/x\n  0/9")


@pytest.mark.parametrize(
    ("resource", "units", "text"),
    [
        ("cpu", 250, "0.25"),
        ("cpu", 1, "0.001"),
        ("cpu", 100_000, "100"),
        ("memory", 0, "0 B"),
        ("memory", 1536 * 2**20, "1.5 GiB"),
        ("memory", 2**63 - 1, "8 EiB"),
        ("nvidia.com/gpu", 1000, "1,000"),
    ],
)
def test_amounts_are_in_readable_units(resource, units, text):
    assert words.amount(resource, units) == text


@pytest.mark.parametrize(
    ("amount", "text"), [(0.0864, "0.0864"), (0.5, "0.50"), (1200, "1,200.00"), (-1e-9, "0.00")]
)
def test_a_price_keeps_its_small_decimals(amount, text):
    assert words.price(amount) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        pytest.param("=1+1", "'=1+1", id="a formula becomes text"),
        pytest.param(" @SUM(A1)", "' @SUM(A1)", id="spaces do not hide one"),
        pytest.param("a;-1", "a;'-1", id="nor does a semicolon"),
        pytest.param("\t=1", "\\t=1", id="a tab is spelt out"),
        pytest.param("\r=1", "\\r=1", id="so is a carriage return"),
        pytest.param("\u3000=1", "\\u3000=1", id="and a wide space"),
        pytest.param("\uff1d1+1", "'\uff1d1+1", id="a full-width sign counts as a sign"),
        pytest.param({"a": "b;=1"}, '{"a": "b\\u003b=1"}', id="a semicolon in a map is escaped as JSON"),
        pytest.param(-5, "-5", id="a negative number stays a number"),
        pytest.param(None, "", id="null is empty"),
        pytest.param(["a-b"], '["a-b"]', id="a list is JSON"),
    ],
)
def test_csv_cells(value, text):
    assert exports.cell(value) == text


SIGNS = "=+-@\uff1d\uff0b\uff0d\uff20"
RISKY_TEXT = st.text(SIGNS + ';," \t\r\n\x85\u3000a')
NESTED = st.lists(RISKY_TEXT, max_size=2) | st.dictionaries(RISKY_TEXT, RISKY_TEXT, max_size=2)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(NESTED)
def test_a_nested_cell_reads_back_as_the_same_value(value):
    assert json.loads(exports.cell(value)) == value


@settings(derandomize=True, max_examples=200, deadline=None)
@given(RISKY_TEXT | NESTED, st.sampled_from(",;\t"))
def test_no_separator_lets_a_cell_start_a_formula(text, separator):
    file = io.StringIO()
    csv.writer(file).writerow(["first", exports.cell(text)])
    (row,) = csv.reader(io.StringIO(file.getvalue()), delimiter=separator)
    assert not [cell for cell in row if cell.lstrip().startswith(tuple(SIGNS))]


@pytest.mark.parametrize("number", [0, 1, 1000, 2001])
def test_exports_hold_every_item_once(capsys, number):
    items = [{"n": n} for n in range(number)]
    exports.write_page(iter(items))
    assert json.loads(capsys.readouterr().out) == {"items": items, "next": None}
    exports.write_csv(["n"], iter(items))
    assert capsys.readouterr().out.split() == ["n", *map(str, range(number))]


@pytest.mark.parametrize("export", [exports.write_page, lambda items: exports.write_csv(["n"], items)])
def test_an_export_writes_as_it_reads(capsys, export):
    def items():
        written = 0
        for number in range(3 * exports.ROWS_A_WRITE):
            written += capsys.readouterr().out.count("\n")
            assert number - written <= exports.ROWS_A_WRITE
            yield {"n": number}

    export(items())


def test_long_work_reports_its_stage_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_DELAY_SECONDS", 0.001)
    with progress.Progress("Planning") as display:
        display._over.wait(0.5)
    assert tuple(capsys.readouterr()) == ("", "Planning...\n")
