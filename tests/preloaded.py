"""What is imported once, in the process that `tests/processes.py` forks."""

import gc
import os
from importlib import import_module

# As `podstow` sets them before its imports.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")

for name in (
    "podstow.cli",
    "podstow.client",
    "api.server",
    "worker.processes",
    "bridge.running",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "psycopg",
    "rich.table",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tests.processes",
):
    import_module(name)
gc.freeze()
