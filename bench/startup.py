"""`podstow plan` on a small file, against importing the libraries that it cannot do without."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml

from bench.report import Row, Target
from bench.workloads import Workload
from tests.cli.commands import podstow_json
from tests.services import COMMAND

_IMPORTS = "import numpy, pydantic, yaml, typer, rich"


def startup_row(runs: int) -> Row:
    large = Workload.named("place-unique", 10)
    workload = Workload(large.pods, large.setting[:3])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pods.yaml")
        file.write_text(yaml.safe_dump_all(workload.items))
        # Both sides run with their bytecode cached, as after `pip install`.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        workload.check(podstow_json("plan", file, **environment))
        commands = [[*COMMAND, "plan", str(file)], [sys.executable, "-c", _IMPORTS]]
        _warming, *pairs = [[_seconds(each, environment) for each in commands] for _ in range(runs + 1)]
    ours, imports = map(median, zip(*pairs, strict=True))
    return Target(2).row(
        "`podstow plan`, ten pods",
        f"{ours * 1000:.0f} ms",
        f"{imports * 1000:.0f} ms to import",
        ours / imports,
    )


def _seconds(command: list[str], environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started
