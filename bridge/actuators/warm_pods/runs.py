"""Which pod runs each replica's task. It is kept in an annotation, to outlast the bridge and the pods."""

from typing import Literal, NamedTuple

import msgspec

from bridge.actuators.warm_pods.manifest import annotations_of
from bridge.kube.kinds import Object
from models.labels import TASKS
from models.records import BatchSandbox

# As in the names of the status's counts, such as taskSucceed.
State = Literal["Pending", "Running", "Succeed", "Failed", "Unknown"]
FINISHED = ("Succeed", "Failed")


class Run(NamedTuple):
    pod: str
    state: State = "Pending"


def written_runs(copy: Object) -> list[Run]:
    """By the index of the replica. If they cannot be read, the executors still know their tasks."""
    try:
        return msgspec.json.decode(annotations_of(copy).get(TASKS, "[]"), type=list[Run])
    except msgspec.DecodeError:
        return []


def assigned(runs: list[Run], sandbox: BatchSandbox) -> list[Run]:
    """A new pod takes a lost one's index, and its task unless that has ended. No other pod's changes."""
    had, named = {*sandbox.pods, *sandbox.released}, {run.pod for run in runs}
    new = (pod for pod in (*sandbox.released, *sandbox.pods) if pod not in named)
    filled = [
        run if run.pod in had else Run(next(new, ""), run.state if run.state in FINISHED else "Pending")
        for run in runs
    ]
    return [*filled, *map(Run, new)]
