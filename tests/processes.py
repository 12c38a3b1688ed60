"""Starts Podstow's processes for the tests, by forking one that has done the imports already.

Importing is most of what a short-lived `podstow` costs. A fork still has its own id, folder, environment,
signals and exit status. The benchmarks that measure whole processes never call `allow_forks`.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from tests.shared import ROOT

_forks = multiprocessing.get_context("forkserver")
# The variables that no import reads. With any other set anew, a process starts from nothing.
_READ_LATE = ("PODSTOW_", "PYTEST_", "FAULT_TRAPS", "HOME", "PGPASSWORD")
_usual: dict[str, str] = {}  # the environment in which forks were allowed, if they were
_lock = threading.Lock()  # an exit status can be read only once, and each start looks for those of the others
Arguments = Sequence[str | Path]


def allow_forks() -> None:
    _usual.update(os.environ)
    _forks.set_forkserver_preload(["tests.preloaded"])


class Fork:
    """What the tests use of `subprocess.Popen`."""

    def __init__(self, command: Arguments, *arguments: object) -> None:
        self.args = list(map(str, command))
        self._process = _forks.Process(target=_run_module, args=(self.args[2:], *arguments))
        with _lock:
            self._process.start()
        self.pid: int = self._process.pid

    @property
    def returncode(self) -> int | None:
        with _lock:
            return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


Process = Fork | subprocess.Popen[bytes]


def _run_module(
    argv: list[str], cwd: Path, env: dict[str, str], streams: list[Path], own_session: bool
) -> None:
    if own_session:
        os.setsid()
    for number, path in enumerate(streams):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115 - multiprocessing has put the null device there
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    sys.path[:0] = [str(cwd), *_python_path(env)]  # as `python -m` does
    try:
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()


def _python_path(env: Mapping[str, str]) -> list[str]:
    return list(filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))


def _holds_only_plugins(folder: Path) -> bool:
    """Those are looked up after the imports, unlike a sitecustomize or a copy of one of our packages."""
    return not (folder / "sitecustomize.py").exists() and not any(folder.glob("*/__init__.py"))


def _can_fork(command: Arguments, cwd: Path, env: Mapping[str, str]) -> bool:
    """Not if its imports might go otherwise, as with another build on its path or a module in its folder."""
    changed = {name for name, value in env.items() if value != _usual.get(name)}
    if all(folder == str(ROOT) or _holds_only_plugins(Path(folder)) for folder in _python_path(env)):
        changed.discard("PYTHONPATH")
    return (
        bool(_usual)
        and list(command[:2]) == [sys.executable, "-m"]
        and all(name.startswith(_READ_LATE) for name in changed)
        and (cwd == ROOT or not any(cwd.glob("*.py")))
    )


def start(
    command: Arguments,
    log: Path,
    *,
    cwd: Path,
    env: Mapping[str, str],
    own_session: bool = False,
    stdin: Path = Path(os.devnull),
    stdout: Path | None = None,
) -> Process:
    """Its output is added to the log, but for what has a file of its own."""
    with stdin.open("rb") as source, (stdout or log).open("ab") as out, log.open("ab") as errors:
        if _can_fork(command, cwd, env):
            fork = Fork(command, cwd, dict(env), [stdin, stdout or log, log], own_session)
            with suppress(ProcessLookupError):  # its group may be signalled as soon as we return
                while own_session and os.getsid(fork.pid) != fork.pid:
                    time.sleep(0.002)
            return fork
        return subprocess.Popen(
            command, cwd=cwd, env=env, stdin=source, stdout=out, stderr=errors, start_new_session=own_session
        )


def run(
    command: Arguments,
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: str = "",
    seconds: float = 120,
    own_session: bool = False,
) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, out, errors = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        source.write_text(stdin)
        process = start(command, errors, cwd=cwd, env=env, own_session=own_session, stdin=source, stdout=out)
        try:
            return subprocess.CompletedProcess(
                command, process.wait(seconds), out.read_text(), errors.read_text()
            )
        finally:
            process.kill()
