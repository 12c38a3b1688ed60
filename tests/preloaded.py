"""What is imported once, in the process that `tests/processes.py` forks."""

import gc
import os
import random
from importlib import import_module
from itertools import islice

# As `podstow` sets them before its imports.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")

for name in (
    "podstow.cli",
    "podstow.client",
    "api.server",
    "worker.processes",
    "bridge.running",
    "alembic.command",
    "celery.app.amqp",
    "celery.app.events",
    "celery.apps.worker",
    "celery.backends.base",
    "celery.concurrency.prefork",
    "celery.events",
    "numpy.ma",
    "psycopg",
    "rich.table",
    "scheduler.controllers.gangs.proposing",
    "scheduler.disruption.consolidation.search",
    "scheduler.packing.cost.packer",
    "scheduler.packing.proposal",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tasks.maintenance.verifying",
    "tasks.replay.replaying",
    "tests.processes",
):
    import_module(name)


def build_validators():
    """pydantic builds each kind's at its first use, which every fork would otherwise pay for."""
    from bench.faults.load import bodies
    from models.manifests import parse_changes
    from scheduler.config import Config

    for body in islice(bodies(random.Random(0)), 40):
        parse_changes([body], profiles=Config().profiles)


build_validators()
gc.freeze()
