"""`python -m bench.faults.traps ARGUMENTS` is `podstow ARGUMENTS` with traps at its commits and messages.

A trap is a file. The process that manages to rename it has sprung it, so it springs once.
"""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "FAULT_TRAPS"
MOMENTS = ("before", "during", "after")
MISHAPS = ("double", "drop", "delay")
DELAY_SECONDS = 1.5


class Trap:
    def __init__(self, folder: Path, cluster_id: int, name: str) -> None:
        self._armed = folder / f"{cluster_id}-{name}"

    def arm(self) -> None:
        for old in self._armed.parent.glob(f"{self._armed.name}.*"):
            old.unlink()
        self._armed.touch()

    def disarm(self) -> None:
        self._armed.unlink(missing_ok=True)

    def spring(self) -> bool:
        try:
            self._armed.rename(f"{self._armed}.pid.{os.getpid()}")
        except FileNotFoundError:
            return False
        return True

    def victim(self) -> int:
        """The process that sprang it, or 0."""
        return int(self._note("pid") or 0)

    def record(self, outcome: str) -> None:
        Path(f"{self._armed}.outcome.{outcome}").touch()

    def outcome(self) -> str:
        """What became of the commit or message after the trap, once that is known."""
        return self._note("outcome")

    def _note(self, kind: str) -> str:
        return next((path.suffix[1:] for path in self._armed.parent.glob(f"{self._armed.name}.{kind}.*")), "")


def _trap_commits(folder: Path) -> None:
    import ledger.commits

    commits: Any = ledger.commits
    commit_plan, write_outcomes = commits.commit_plan, commits._write_outcomes
    current = threading.local()

    def reach(moment: str) -> None:
        trap = Trap(folder, current.cluster_id, moment)
        if trap.spring():
            current.sprung = trap
            # Raised in this thread, so that it runs no further line before the process stops.
            signal.raise_signal(signal.SIGSTOP)

    def trapped_commit(database: Any, cluster_id: int, *arguments: Any, **options: Any) -> Any:
        current.cluster_id, current.sprung, outcome = cluster_id, None, "committed"
        reach("before")
        try:
            result = commit_plan(database, cluster_id, *arguments, **options)
        except Exception as error:
            outcome = type(error).__name__
            raise
        finally:
            if current.sprung:
                current.sprung.record(outcome)
        reach("after")
        return result

    def trapped_outcomes(*arguments: Any, **options: Any) -> None:
        write_outcomes(*arguments, **options)
        reach("during")

    commits._write_outcomes = trapped_outcomes
    # The tasks bind it as they are imported, which in a forked process has happened already.
    for module in list(sys.modules.values()):
        if (names := getattr(module, "__dict__", {})).get("commit_plan") is commit_plan:
            names["commit_plan"] = trapped_commit


def _trap_messages(folder: Path) -> None:
    import celery

    app_class: Any = celery.Celery
    send_task = app_class.send_task

    def trapped_send(app: Any, name: str, arguments: Any = None, **options: Any) -> Any:
        def send(trap: Trap, copies: int) -> None:
            try:
                for _ in range(copies):
                    send_task(app, name, arguments, **options)
            except Exception:
                trap.record("unsent")
                raise
            trap.record("done")

        for mishap in MISHAPS if name in ("podstow.decide", "podstow.pack") else ():
            if (trap := Trap(folder, arguments[0], mishap)).spring():
                if mishap == "delay":
                    return threading.Timer(DELAY_SECONDS, send, (trap, 1)).start()
                return send(trap, 2 if mishap == "double" else 0)
        return send_task(app, name, arguments, **options)

    app_class.send_task = trapped_send


if __name__ == "__main__":
    _trap_commits(Path(os.environ[FOLDER_VARIABLE]))
    _trap_messages(Path(os.environ[FOLDER_VARIABLE]))

    from podstow.cli import main

    main()
