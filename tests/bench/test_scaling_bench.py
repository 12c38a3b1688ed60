"""The scaling benchmark runs at tiny sizes. No time is asserted."""

import pytest

from tests.bench.running import bench


@pytest.mark.usefixtures("postgres_server", "redis_server")
def test_the_scaling_benchmark_prints_a_row_for_each_measure():
    options = ["--runs=1", "--nodes=100", "--pods=10", "--batches=8"]
    finished, rows = bench("scaling", *options)
    assert len(rows) == 12, finished.stderr
    assert rows[-1][0] == "A batch of 10 pods: busy workers that 8 cores carry"
    assert finished.returncode == any(row[-1] == "**no**" for row in rows)
