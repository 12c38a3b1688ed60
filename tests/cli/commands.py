"""Runs the real command in a process of its own."""

import json
import os
import re
import sys
import time
import uuid
from contextlib import contextmanager

from tests import processes
from tests.shared import ROOT

PODSTOW = (sys.executable, "-m", "podstow")


def environment(**settings):
    ignored = ("PODSTOW_", "PYTHONPATH", "COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE")
    return {name: value for name, value in os.environ.items() if not name.startswith(ignored)} | settings


def podstow(*arguments, code=0, stdin="", cwd=ROOT, program=PODSTOW, **settings):
    done = processes.run([*program, *map(str, arguments)], cwd=cwd, env=environment(**settings), stdin=stdin)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def podstow_json(*arguments, **options):
    return json.loads(podstow(*arguments, "-o", "json", **options).stdout)


def documents(*manifests):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})


@contextmanager
def running(*arguments, cwd, program=PODSTOW, **settings):
    """A command in the background. Gives its process and the path of its log."""
    log = cwd / f"{uuid.uuid4().hex}.log"
    process = processes.start([*program, *arguments], log, cwd=cwd, env=environment(**settings))
    try:
        yield process, log
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


@contextmanager
def serving(*arguments, **options):
    """Gives the URL that `podstow serve` announces."""
    with running(*arguments, **options) as (process, log):
        deadline = time.monotonic() + 120
        while not (announced := re.search(r"serving (http://\S+) ", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield announced[1]
