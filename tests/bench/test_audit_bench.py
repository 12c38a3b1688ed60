"""The audit benchmark runs at a tiny size. No time is asserted."""

import pytest

from tests.bench.running import bench


@pytest.mark.usefixtures("postgres_server", "redis_server")
def test_the_audit_benchmark_prints_a_row_for_each_measure_asked_for():
    options = ["lookups", "--events=1", "--job-pods=2", "--samples=1", "--only=pod"]
    finished, rows = bench("audit", *options)
    measures = ["Measure", "The two histories", "One pod's history", "`explain pod`"]
    assert [row[0] for row in rows] == measures, finished.stderr
    assert finished.returncode == any(row[-1] == "**no**" for row in rows)
