"""The forks that stand in for new processes in other tests."""

import os
import signal
import sys

import pytest

from tests import processes
from tests.servers import eventually
from tests.services import COMMAND
from tests.shared import ROOT


def test_every_preloaded_module_exists():
    """multiprocessing passes over a failed import, and the tests would only get slower."""
    done = processes.run([sys.executable, "-m", "tests.preloaded"], cwd=ROOT, env=os.environ)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("variables", "forked"), [({"PODSTOW_LOG_LEVEL": "info"}, True), ({"PYTHONHASHSEED": "7"}, False)]
)
def test_a_process_is_forked_unless_its_start_might_differ(tmp_path, variables, forked):
    log, env = tmp_path / "log", os.environ | variables
    process = processes.start(
        [*COMMAND, "serve", "--port", "0"], log, cwd=tmp_path, env=env, own_session=True
    )
    try:
        assert isinstance(process, processes.Fork) == forked
        assert os.getsid(process.pid) == process.pid
        eventually(lambda: "serving http" in log.read_text(), 120)
        assert (tmp_path / "podstow.db").exists()
    finally:
        process.kill()
    assert process.wait(30) == -signal.SIGKILL
