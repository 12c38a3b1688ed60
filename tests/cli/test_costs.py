"""What the command line says about money."""

import json
import re

import pytest

from podstow.cli.output import listings
from podstow.cli.output.report import Report
from tests.builders import instance_type, pod, settings
from tests.cli.commands import documents, podstow, podstow_json
from tests.packing.test_repack import CATALOG, large
from tests.shared import ROOT

DUMP = documents(*CATALOG, large("n1"), large("n2"), pod("one", on="n1"), pod("two", on="n2"))


def test_a_packing_shows_its_fullness_and_runner_up_and_then_the_total():
    output = podstow("plan", "-", stdin=documents(*CATALOG, pod("one"))).stdout
    assert re.search(
        r"^small +on-demand +default +1 +1\.00 +1\.00 +cpu 50% +large at 5\.00\n"
        r"Total: 1\.00 an hour, about 730 a month \(0\.0% above the lower bound of 1\.00\)$",
        output,
        re.M,
    )


def test_the_json_of_a_repack_is_the_result_with_its_moves_and_costs():
    result = podstow_json("plan", "-", "--repack", "--strict", stdin=DUMP)
    assert list(result) == [*podstow_json("plan", "-", stdin=DUMP), "moves", "blocked", "repack"]
    assert result["repack"]["saving"] == 9


def test_an_unpriced_node_fails_strict():
    dump = DUMP.replace('instance-type": "large"', 'instance-type": "odd"', 1)
    output = podstow("plan", "-", "--repack", "--strict", stdin=dump, code=1).stdout
    assert re.search(r"^Unpriced +1 node, in neither cost: n1$", output, re.M)


def test_a_repack_of_no_dump_is_bad_input():
    assert "Nodes" in podstow("plan", "-", "--repack", stdin=documents(*CATALOG), code=2).stderr


def test_the_manual_shows_the_real_output_of_a_repack():
    command, shown = re.search(
        r"\$ podstow (.*?)\n(.*?)```", (ROOT / "docs/repack.md").read_text(), re.S
    ).groups()
    assert podstow(*command.split(), COLUMNS="100").stdout == shown


@pytest.mark.parametrize("effort", ["0.09", "21", "nan"])
def test_an_effort_out_of_range_is_refused(effort):
    assert "--effort" in podstow("plan", "examples", "--effort", effort, code=2).stderr


def test_effort_is_the_clusters_setting_and_the_solver_prints_nothing():
    types = [instance_type(f"t{n}", n, f"{40 - n}Gi", 1 + n / 9) for n in range(8, 33, 3)]
    tenants = [pod(f"p{n}", f"{3000 + 977 * n % 4000}m", f"{2000 + 613 * n % 5000}Mi") for n in range(40)]
    flagged = podstow("plan", "-", "-o", "json", "--effort", "0.1", stdin=documents(*types, *tenants))
    stated, usual = (
        podstow("plan", "-", "-o", "json", stdin=documents(*types, *tenants, settings(packEffort=effort)))
        for effort in (0.1, 1)
    )
    assert json.loads(flagged.stdout) == json.loads(stated.stdout) != json.loads(usual.stdout)
    assert usual.stdout.count("\n") == 1


def packing(name, plan_cost, lower_bound):
    nodes = [{"name": f"{name}-node", "labels": {}, "pods": ["a/b"]}]
    what = {"instance_type": "t", "node_pool": "p", "node_quantity": 1, "price": 2, "nodes": nodes}
    proof = {"plan_cost": plan_cost, "lower_bound": lower_bound}
    return {"name": name, "fullness": {}, "runner_up": {"instance_type": "u", "price": 3}} | what | proof


@pytest.mark.parametrize(
    ("packings", "pattern"),
    [
        pytest.param([packing("x", 2, 1.6)], r"a month \(25\.0% above", id="a whole plan has a gap"),
        pytest.param([packing("x", 4, 3.2)], r"4\.00 +3\.20 +25\.0% +x", id="a part shows its plan's gap"),
        pytest.param(
            [packing("x", 2, 2), packing("y", 2, 1.6)],
            r"2\.00 +1\.60 +25\.0% +y",
            id="two plans have one each",
        ),
    ],
)
def test_audit_gives_a_gap_only_for_a_whole_plan(capsys, packings, pattern):
    report = Report(all_rows=False)
    listings.packings(report, packings)
    report.show()
    output = capsys.readouterr().out
    assert re.search(pattern, output)
    assert "u at 3.00" in output
    assert ("above the lower bound" in output) != ("as they were bought" in output)
