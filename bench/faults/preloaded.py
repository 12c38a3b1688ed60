"""What the campaign's processes fork from. Each would otherwise pay for these imports after every kill."""

import gc
import random
from importlib import import_module
from itertools import islice

import tests.preloaded  # noqa: F401
from bench.faults.load import bodies
from models.manifests import parse_changes
from scheduler.config import Config

for name in (
    "celery.app.amqp",
    "celery.app.events",
    "celery.backends.base",
    "celery.events",
    "numpy.ma",
    "scheduler.controllers.gangs.proposing",
    "scheduler.packing.proposal",
    "tasks.maintenance.verifying",
    "tasks.replay.replaying",
    "scheduler.packing.cost.packer",
    "scheduler.disruption.consolidation.search",
):
    import_module(name)
# pydantic builds each kind's validator at its first use.
for body in islice(bodies(random.Random(0)), 40):
    parse_changes([body], profiles=Config().profiles)
gc.freeze()
