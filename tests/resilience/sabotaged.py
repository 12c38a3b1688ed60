"""`podstow`, but it dies or freezes at the points named by files in its folder."""

import os
import signal
import sys
from pathlib import Path

from ledger import commits
from podstow.cli import main
from scheduler import engine

_decide, _propose, _write_outcomes = engine.decide, engine.propose, commits._write_outcomes


def _strike(point):
    order = Path(f"{point}.order")
    if order.exists():
        name = order.read_text()
        with Path("struck").open("a") as struck:
            struck.write(f"{os.getpid()}\n")
        if name == "exit":
            sys.exit(1)
        os.kill(os.getpid(), signal.Signals[name])


def decide(state, batch, config):
    for request in batch.requests:
        _strike(request.id)
    if batch.proposal:
        _strike("buy" if batch.proposal.nodes else "refuse")
    return _decide(state, batch, config)


def propose(*arguments):
    _strike("pack")
    return _propose(*arguments)


def write_outcomes(*arguments):
    _strike("commit")
    return _write_outcomes(*arguments)


if __name__ == "__main__":
    engine.decide, engine.propose, commits._write_outcomes = decide, propose, write_outcomes
    main()
