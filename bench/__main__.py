"""`python -m bench`."""

import os
import signal
import sys

import pytest
import typer

from bench.async_claims import async_claims
from bench.audit import audit
from bench.backlog import backlog
from bench.bill import bill
from bench.faults.command import faults, faults_sum
from bench.growth import growth
from bench.kube import kube
from bench.packing import packing
from bench.placement import placement
from bench.preemption import preemption
from bench.sandboxes import sandboxes
from bench.scaling import scaling
from bench.sizing import sizing
from bench.soak.command import soak
from bench.timeline import timeline
from bench.workloads import workload

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
app.command()(placement)
app.command()(backlog)
app.command()(preemption)
app.command()(packing)
app.command()(bill)
app.command()(sandboxes)
app.command()(async_claims)
app.command()(sizing)
app.command()(scaling)
app.command()(faults)
app.command()(faults_sum)
app.command()(audit)
app.command()(growth)
app.command()(kube)
app.command()(soak)
app.command()(workload)
app.command()(timeline)


@app.callback()
def bench() -> None:
    """Measure Podstow against its targets and print a Markdown table. Exits 1 if a target is missed."""
    # So that the servers are stopped as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith("PODSTOW_")]:
        del os.environ[name]


if __name__ == "__main__":
    try:
        app(prog_name="python -m bench")
    except pytest.skip.Exception as lacking:  # how the tests' helpers say that something is missing
        sys.exit(f"The benchmark cannot run: {lacking}")
