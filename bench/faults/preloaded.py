"""What the campaign's processes fork from. Each would otherwise pay for this after every kill."""

import gc
import random
from itertools import islice

import tests.preloaded  # noqa: F401
from bench.faults.load import bodies
from models.manifests import parse_changes
from scheduler.config import Config

# pydantic builds each kind's validator at its first use.
for body in islice(bodies(random.Random(0)), 40):
    parse_changes([body], profiles=Config().profiles)
gc.freeze()
