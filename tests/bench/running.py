import os
import sys

from tests import processes
from tests.shared import ROOT


def bench(*arguments, **variables):
    """`python -m bench`, once it has finished, and the cells of each line of its table."""
    command = [sys.executable, "-m", "tests.bench.forking", *arguments]
    finished = processes.run(command, cwd=ROOT, env=os.environ | variables, seconds=900)
    lines = finished.stdout.splitlines()
    return finished, [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
