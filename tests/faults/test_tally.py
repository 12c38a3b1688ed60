"""The sum of several seeds, and what makes it fail."""

import msgspec
from typer.testing import CliRunner

from bench.__main__ import app
from bench.faults.tally import FEATURES, Tally


def test_seeds_add_up_and_every_shortfall_fails_the_sum(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def summed(wanted=3, **changes):
        first = Tally([1], 2, {"kill": [1.0]}, seconds=30, cpu_seconds=1)
        second = Tally(
            [2], 2, {"kill": [3.0], "drop": [2.0]}, features=dict.fromkeys(FEATURES, 1), seconds=30
        )
        for name, tally in (("a", first), ("b", msgspec.structs.replace(second, **changes))):
            (tmp_path / name).write_bytes(msgspec.json.encode(tally))
        done = CliRunner().invoke(
            app, ["faults-sum", f"--faults={wanted}", str(tmp_path / "a"), str(tmp_path / "b")]
        )
        return done.exit_code, done.output

    code, output = summed()
    assert code == 0
    assert "| Kill | 2 | 66.7% | 0 | 2.0 s | 3.0 s | 0 |" in output and "3 a minute at 0.33 CPU" in output
    for changes, expected, words in (
        ({"wanted": 4}, 1, "only 3 of 4 faults"),
        ({"breaches": ["a pod has two nodes"]}, 1, "a pod has two nodes"),
        ({"recoveries": {"kill": [1.0, 15.1]}}, 1, "1 recoveries took over 15 s"),
        ({"features": {}}, 1, "the load led to no moves"),
        ({"seeds": [1]}, 2, "a seed is there twice"),
        ({"lease_seconds": 8}, 2, "different leases"),
    ):
        code, output = summed(**changes)
        assert code == expected and words in output, output
