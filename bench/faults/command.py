"""`python -m bench faults`, and `faults-sum`, which adds up the results of several seeds."""

import ctypes
import multiprocessing.forkserver
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from bench.faults.campaign import LEASE_SECONDS, Campaign
from bench.faults.tally import Tally, added
from bench.report import hardware, progress
from tests.processes import allow_forks

_PROGRESS_SECONDS = 15
_SET_CHILD_SUBREAPER = 36  # of Linux's prctl


def faults(
    faults: Annotated[int, typer.Option(min=0, help="Go on until this many have landed.")] = 1000,
    seed: Annotated[int, typer.Option(help="Chooses the faults and the requests.")] = 1,
    stacks: Annotated[int, typer.Option(min=2, help="Deployments on Redis, beside an embedded one.")] = 4,
    seconds: Annotated[int | None, typer.Option(min=1, help="Begin no fault after this long.")] = None,
    lease: Annotated[int, typer.Option(min=1, max=3600, help="PODSTOW_LEASE_SECONDS.")] = LEASE_SECONDS,
    out: Annotated[
        typer.FileBinaryWrite | None, typer.Option(lazy=False, help="Write the result here, for faults-sum.")
    ] = None,
) -> None:
    """Kill, freeze, starve and fail over real processes under load, then verify the ledger."""
    # The children of a killed worker come to us, so that their CPU time is counted.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    allow_forks()
    folder = Path(tempfile.mkdtemp(prefix="podstow-faults-"))
    campaign = Campaign(folder, faults, seed, stacks, lease_seconds=lease)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: campaign.stopping.set())
    started = reported = time.monotonic()
    told_of_stop = False
    campaign.start()
    while campaign.running:
        time.sleep(0.2)
        now = time.monotonic()
        if seconds and now - started > seconds:
            campaign.stopping.set()
        if campaign.stopping.is_set() and not told_of_stop:
            told_of_stop = True
            progress(
                f"Stopping after the faults in hand. {campaign.landed} have landed, and are not yet verified."
            )
        if now - reported > _PROGRESS_SECONDS:
            reported = now
            progress(f"{now - started:.0f} s: {campaign.landed} faults, {len(campaign.breaches)} breaches")
    campaign.join()

    tally = campaign.tally()
    tally.seconds, tally.cpu_seconds = time.monotonic() - started, _cpu_seconds()
    if out:
        out.write(msgspec.json.encode(tally))
    if tally.failures(wanted=0):
        progress(f"The logs are kept in {folder}")
    else:
        shutil.rmtree(folder)
    _report(tally, 0 if seconds else faults)


def faults_sum(
    results: Annotated[list[Path], typer.Argument(help="Files that `faults --out` wrote.")],
    faults: Annotated[int, typer.Option(min=0, help="How many must have landed in all.")] = 10_000,
) -> None:
    """Add up runs of `faults` with different seeds."""
    try:
        total = added([_read(path) for path in results])
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    _report(total, faults)


def _read(path: Path) -> Tally:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Tally)
    except (OSError, msgspec.MsgspecError) as error:
        raise ValueError(f"{path}: {error}") from None


def _report(tally: Tally, wanted: int) -> None:
    failures = tally.failures(wanted)
    print(tally.table(), *failures, f"{tally.summary()} {hardware()}", sep="\n")
    raise typer.Exit(bool(failures))


def _cpu_seconds() -> float:
    """Of this process and all that it started. A child counts only once it has been waited for."""
    forks: Any = multiprocessing.forkserver
    forks._forkserver._stop()
    return sum(os.times()[:4])
