"""The benchmark runs at a tiny size, and quotes the figures that its README does. No time is asserted."""

from bench.packing import CASES
from tests.bench.running import bench
from tests.shared import ROOT, public_data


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
        return float(cell.split()[0].replace(",", "")) if cell else None

    page = (ROOT / "bench/README.md").read_text()
    table = page[page.index("| Workload | Pods | Podstow | Gap to bound |") :].partition("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    quoted = [
        header.index(name) for name in ("Best known", "Karpenter (Podstow against it)", "Tuned Karpenter")
    ]
    assert [(row[0].strip("`"), *(cost(row[column]) for column in quoted)) for row in rows] == [
        (case.workload, case.best_known, case.karpenter, case.tuned) for case in CASES
    ]
