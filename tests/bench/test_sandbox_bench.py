"""The sandbox benchmark runs at tiny sizes and notices a shared pod. No time is asserted."""

import pytest

from bench.claims import Claim, check_unshared
from tests.bench.running import bench


@pytest.mark.usefixtures("postgres_server", "redis_server")
def test_the_sandbox_benchmark_prints_a_row_for_each_measure():
    options = ["--rounds=1", "--large-pool=200", "--claims=20", "--clients=5", "--no-packing"]
    finished, rows = bench("sandboxes", *options)
    assert len(rows) == 7, finished.stderr
    assert rows[-1][0] == "20 single claims from 5 clients"
    assert finished.returncode == any(row[-1] == "**no**" for row in rows)


def test_a_shared_pod_stops_the_benchmark():
    with pytest.raises(RuntimeError, match="Pod q was given to a and to b"):
        check_unshared([Claim("a", ["p", "q"], 0.0), Claim("b", ["q"], 0.0)])
