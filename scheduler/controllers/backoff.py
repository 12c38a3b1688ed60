"""Pods whose placement could not be carried out wait a while, and are then placed afresh."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from models.records import Backoff, BindFailure, Pod, Waiting
from scheduler.controllers import Controller
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state.index import earliest

BIND_FAILED = "BindFailed"  # the reason in such a pod's Waiting
_LONGEST_SECONDS = 60


def fail_bind(cycle: Cycle, request: RequestState, failure: BindFailure) -> None:
    pod = cycle.state.all(Pod).get(failure.name)
    if pod is None or not _is_about(failure, pod):
        request.warnings.append(f"BindFailure {failure.name}: that placement no longer stands")
        return
    failures = pod.backoff.failures + 1 if pod.backoff else 1
    pause = timedelta(seconds=min(1 << min(failures - 1, 10), _LONGEST_SECONDS))
    what = f"Binding to {pod.node} failed" if failure.node else "It could not be started"
    cause = f"{what}: {failure.reason}" if failure.reason else what
    waiting = replace(
        pod,
        waiting=Waiting(cause, {BIND_FAILED: 1}),
        backoff=Backoff(failures, pod.node or "", failure.reason, cycle.now + pause),
    )
    cycle.state.unassign("pod.bind_failed", [waiting], request.id, {"cause": cause, "node": pod.node})
    request.pods[pod.name] = None


def _is_about(failure: BindFailure, pod: Pod) -> bool:
    if pod.bound or pod.phase or pod.is_parked or (failure.uid and pod.uid and failure.uid != pod.uid):
        return False
    # With no node, it tells of a pod of our making that could not be created.
    return failure.node == pod.node if failure.node else pod.node is not None or pod.maker is not None


class Backoffs(Controller):
    def step(self) -> None:
        state = self._state
        for name in self._cycle.due(state.index.backoffs):
            pod = state.all(Pod)[name]
            assert pod.backoff is not None
            due = replace(pod, waiting=None, backoff=replace(pod.backoff, until=None))
            state.put("pod.retrying", due, pod.request)

    def wake_at(self) -> datetime | None:
        return earliest(self._state.index.backoffs)
