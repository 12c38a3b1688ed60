"""The benchmark runs at a tiny size, and quotes its source rightly. No time is asserted."""

from bench.packing import CASES
from tests.bench.running import bench
from tests.shared import public_data, shared_path


def test_the_packing_benchmark_prints_a_row_for_each_measure():
    public_data("ec2-us-east-1.csv")
    options = ["pack-web", "--no-baseline", "--most-pods=50", "--seeds=0"]
    finished, rows = bench("packing", *options)
    measures = [row[0].partition(": ")[2] for row in rows[1:]]
    assert measures == ["cost", "against Karpenter", "against `classic`", "gap", "time"], finished.stderr
    assert "buying step alone" in finished.stdout
    assert finished.returncode == 0


def test_every_row_of_the_packing_table_is_a_case():
    def cost(cell):
        return None if "left out" in cell else float(cell.split()[0].replace(",", ""))

    lines = shared_path("benchmarks.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| `pack-")]
    assert [(row[0].strip("`"), cost(row[5]), cost(row[2]), cost(row[4])) for row in rows] == [
        (case.workload + (f" --pods {case.pods}" if case.pods else ""), *case[2:5]) for case in CASES
    ]
