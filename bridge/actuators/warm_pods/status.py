"""What OpenSandbox's server reads from a BatchSandbox: its annotations and status."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from bridge.actuators.warm_pods.manifest import annotations_of
from bridge.actuators.warm_pods.runs import FINISHED, Run
from bridge.kube.kinds import Object
from models.labels import ALLOC_RELEASE, ALLOC_RELEASED, ALLOC_STATUS, ENDPOINTS, TASKS
from models.records import BatchSandbox

# The annotations that only repeat what the ledger or the bridge knows.
WRITTEN = (ENDPOINTS, ALLOC_STATUS, ALLOC_RELEASED, TASKS)
# The one failure that a change to the sandbox mends.
INVALID = "Invalid"
NO_PAUSE = "Podstow cannot pause a sandbox, so it keeps running."
_FATAL_WAITS = ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "CreateContainerConfigError")


class Failure(NamedTuple):
    reason: str
    message: str


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _bare(names: Iterable[str]) -> list[str]:
    return [name.partition("/")[2] for name in names]


def annotations(
    copy: Object, record: BatchSandbox, pods: Mapping[str, Object], runs: Sequence[Run], kept: Iterable[str]
) -> dict[str, str | None]:
    """None for one that it must not have. The `kept` pods stay, though their tasks have ended."""
    ips = [_status_of(pods.get(name, {})).get("podIP") or "" for name in record.pods]
    wanted: dict[str, str | None] = dict.fromkeys(WRITTEN) | {ENDPOINTS: _json(ips)}
    if record.pool:
        received = list(record.pods)
        for slot, name in zip(record.released_slots, record.released, strict=True):
            received.insert(slot, name)
        wanted[ALLOC_STATUS] = _json({"pods": _bare(received), "poolRef": record.pool.partition("/")[2]})
    if record.released:
        wanted[ALLOC_RELEASED] = _json({"pods": _bare(record.released)})
    if runs:
        wanted[TASKS] = _json(runs)
    if copy["spec"].get("taskResourcePolicyWhenCompleted") == "Release":
        asked, held = _asked_back(copy), set(record.pods).difference(kept)
        done = _bare(run.pod for run in runs if run.state in FINISHED and run.pod in held)
        if not set(asked).issuperset(done):
            wanted[ALLOC_RELEASE] = _json({"pods": list(dict.fromkeys(asked + done))})
    return wanted


def _asked_back(copy: Object) -> list[str]:
    try:
        written = annotations_of(copy).get(ALLOC_RELEASE, "{}")
        return msgspec.json.decode(written, type=dict[str, list[str]]).get("pods", [])
    except msgspec.DecodeError:
        return []


def _status_of(manifest: Object) -> Object:
    return manifest.get("status") or {}


def _is_ready(pod: Object) -> bool:
    status = _status_of(pod)
    return status.get("phase") == "Running" and any(
        (each.get("type"), each.get("status")) == ("Ready", "True") for each in status.get("conditions") or ()
    )


def lasting_failure(copy: Object) -> Failure | None:
    for each in _status_of(copy).get("conditions") or ():
        if (each["type"], each["status"]) == ("PodFailed", "True") and each.get("reason") != INVALID:
            return Failure(each.get("reason", ""), each.get("message", ""))
    return None


def pod_failure(pods: Mapping[str, Object]) -> Failure | None:
    for name, pod in pods.items():
        for key in ("initContainerStatuses", "containerStatuses"):
            for container in _status_of(pod).get(key) or ():
                reason = ((container.get("state") or {}).get("waiting") or {}).get("reason", "")
                if reason in _FATAL_WAITS:
                    return Failure(reason, f"Container {container['name']} of pod {name} waits in {reason}.")
    return None


def without_pods(copy: Object, failure: Failure | None, waiting: str = "") -> Object:
    return _status(copy, {}, [], False, failure, waiting) | _generation(copy)


def of_sandbox(
    copy: Object,
    record: BatchSandbox,
    pods: Mapping[str, Object],
    runs: Sequence[Run],
    failure: Failure | None,
    *,
    is_current: bool,
) -> Object:
    """`pods` are the real ones that it holds, and those that are being made for it alone."""
    ready = {name for name in record.pods if name in pods and _is_ready(pods[name])}
    waiting = record.waiting.message if record.waiting else "It holds no ready pod."
    if copy["spec"].get("taskTemplate") is not None:
        # Unlike upstream, we do not call it running before the caller's command has been handed over.
        waiting = "Its task is starting." if ready else waiting
        ready &= {run.pod for run in runs if run.state != "Pending"}
    status = _status(copy, pods, runs, bool(ready), failure, waiting)
    return status | _generation(copy) if is_current else status


def must_precede_endpoints(copy: Object, record: BatchSandbox, status: Object) -> bool:
    """The server takes a sandbox with an endpoint and no phase for a running one."""
    return bool(record.pods) and status["phase"] != "Succeed" and not _status_of(copy).get("phase")


def _generation(copy: Object) -> Object:
    return dict.fromkeys(("observedGeneration", "pauseObservedGeneration"), copy["metadata"]["generation"])


def _status(
    copy: Object,
    pods: Mapping[str, Object],
    runs: Sequence[Run],
    is_usable: bool,
    failure: Failure | None,
    waiting: str,
) -> Object:
    spec = copy.get("spec") or {}
    if failure:
        phase, conditions = "Failed", [_condition(copy, "PodFailed", *failure)]
    elif is_usable:
        phase, conditions = "Succeed", [_condition(copy, "Ready", "PodsReady", "Sandbox is running")]
    else:
        phase, conditions = "Pending", [_condition(copy, "Progressing", "Creating", waiting)]
    if spec.get("pause"):
        conditions.append(_condition(copy, "PauseFailed", "NotSupported", NO_PAUSE))
    # Nobody follows the task of a pod that was given back.
    states = Counter(
        run.state if run.pod in pods or run.state in FINISHED or not run.pod else "Unknown" for run in runs
    )
    tasks = {f"task{state}": states[state] for state in ("Running", "Succeed", "Failed", "Unknown")}
    wanted = spec.get("replicas", 1) if spec.get("taskTemplate") is not None else 0
    return tasks | {
        "taskPending": max(0, wanted - sum(tasks.values())),
        "replicas": len(pods),
        "allocated": sum(bool((pod.get("spec") or {}).get("nodeName")) for pod in pods.values()),
        "ready": sum(map(_is_ready, pods.values())),
        "phase": phase,
        "conditions": conditions,
    }


def _condition(copy: Object, kind: str, reason: str, message: str) -> Object:
    earlier = (each for each in _status_of(copy).get("conditions") or () if each["type"] == kind)
    since = next((each.get("lastTransitionTime") for each in earlier if each["status"] == "True"), None)
    since = since or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": since}
