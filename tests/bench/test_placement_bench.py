"""The benchmark runs at tiny sizes and judges by its targets. No time is asserted."""

import pytest

from bench.baseline import on_kube_scheduler
from bench.report import Target
from bench.workloads import Workload
from tests.bench.running import bench


@pytest.mark.usefixtures("postgres_server", "redis_server")
def test_the_placement_benchmark_prints_a_row_for_each_measure():
    options = ["place-anti", "--no-baseline", "--runs=1", "--pods=20"]
    finished, rows = bench("placement", *options)
    assert len(rows) == 3, finished.stderr
    assert rows[1][1].endswith("(20 placed)")
    assert rows[1][2] == "not run"
    assert finished.returncode == 0


@pytest.mark.usefixtures("postgres_server")
def test_a_row_that_lacks_public_data_says_where_to_get_it(tmp_path):
    finished, _ = bench("placement", "place-openb", "--no-baseline", PUBLIC_DATA_DIR=str(tmp_path), CI="")
    assert f"not run: openb_node_list_all_node.csv is not in {tmp_path}" in finished.stdout, finished.stderr
    assert "github.com/alibaba/clusterdata" in finished.stdout
    assert finished.returncode == 0


def test_the_baseline_ends_when_kube_scheduler_has_tried_every_pod():
    whole = Workload.named("place-anti", 5)
    run = on_kube_scheduler(Workload(whole.pods, whole.setting[:3]))
    assert run.bound == 3
    assert run.algorithm_seconds > 0


def test_a_result_that_loses_a_pod_stops_the_benchmark():
    nothing = {"placements": [], "packings": [], "unschedulable": [], "cost": {"hourly": 0, "lower_bound": 0}}
    with pytest.raises(AssertionError, match="has 0 outcomes"):
        Workload.named("place-anti", 1).check(nothing)


@pytest.mark.parametrize(
    ("target", "value", "met"),
    [
        pytest.param(Target(20, at_least=True), 20.0, True, id="a floor may be reached exactly"),
        pytest.param(Target(20, at_least=True), 19.9, False, id="below a floor is a miss"),
        pytest.param(Target(1.5), 1.51, False, id="above a ceiling is a miss"),
        pytest.param(Target(1.5), None, None, id="without a baseline there is no verdict"),
    ],
)
def test_a_figure_is_held_to_its_target(target, value, met):
    assert target.row("measure", "ours", "theirs", value).met is met
