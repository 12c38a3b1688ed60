"""Writes on the cluster's copy of a BatchSandbox what the ledger gave it, and keeps an ended one ended."""

import asyncio
from datetime import UTC, datetime

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.actuators.warm_pods import status, writes
from bridge.actuators.warm_pods.alerts import Alerts
from bridge.actuators.warm_pods.manifest import annotations_of, labels_of, short_digest, without_labels
from bridge.actuators.warm_pods.pod_index import PodIndex
from bridge.actuators.warm_pods.reporting import write_status
from bridge.actuators.warm_pods.runs import assigned, written_runs
from bridge.actuators.warm_pods.status import Failure
from bridge.actuators.warm_pods.tasks import Tasks
from bridge.kube.kinds import Object
from models.labels import ALLOC_STATUS
from models.moments import instant
from models.records import BatchSandbox

# Says that a ledger has had this very object, and under which arrival number. A copy has another uid.
SERVED = "podstow.io/served"
_KIND = "BatchSandbox"
_LONG_AGO = "2000-01-01T00:00:00Z"
# Nobody is left to remove them, so they would hold up a deletion for ever.
_OLD_FINALIZERS = (
    "batch-sandbox.sandbox.opensandbox.io/task-cleanup",
    "pool.sandbox.opensandbox.io/pool-allocation",
)
_NAME_TAKEN = "It waits, since a sandbox of this name came through the Podstow API."
_ENDED = "It expired or was deleted in Podstow, and gets no more pods. Delete it and make it again."


class SandboxCopies:
    def __init__(self, context: Context, alerts: Alerts) -> None:
        self._context = context
        self._alerts = alerts
        self._queue = WorkQueue(self._tend, concurrency=32)
        self._index = PodIndex(context, self._note)
        self.tasks = Tasks(context, alerts, self._note)
        self._awaiting_name: set[str] = set()
        context.cluster.on_change(_KIND, self._note)
        context.ledger.on_change(_KIND, self._note)
        context.sender.on_skipped(_KIND, self._note)
        context.sender.add_rewriter(_KIND, self._rewrite)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as parts:
            parts.create_task(self.tasks.run())
            await self._queue.run()

    def _note(self, name: str) -> None:
        if self._context.cluster.get(_KIND, name) or name in self._awaiting_name:
            self._queue.add(name)

    def _prefix(self, copy: Object) -> str:
        return short_digest(f"{self._context.service.cluster}/{copy['metadata']['uid']}") + "."

    def _was_served(self, copy: Object) -> bool:
        return labels_of(copy).get(SERVED, "").startswith(self._prefix(copy))

    def _has_ended(self, copy: Object, record: BatchSandbox | None) -> bool:
        """Another arrival number means that an update in flight brought it back."""
        if copy["metadata"].get("deletionTimestamp"):
            return True
        return self._was_served(copy) and (
            record is None
            or record.uid != copy["metadata"]["uid"]
            or labels_of(copy)[SERVED] != f"{self._prefix(copy)}{record.arrival}"
        )

    def _rewrite(self, name: str, copy: Object) -> Object | None:
        record = self._context.ledger.get(BatchSandbox, name)
        if record and not record.uid:
            self._awaiting_name.add(name)  # from one that came through the API
            self._queue.add(name)
            return None
        sent = without_labels(copy, SERVED)
        if self._was_served(copy):
            # Our own writes are no news, and a list of pods that lags would be taken for one to inherit.
            kept = {key: value for key, value in annotations_of(copy).items() if key not in status.WRITTEN}
            sent = sent | {"metadata": sent["metadata"] | {"annotations": kept}}
        if not self._has_ended(copy, record):
            return sent
        if record is None:
            if self._was_served(copy) or ALLOC_STATUS not in annotations_of(copy):
                return None
            # The old controller never got to clean up after it, so its used pods must not pass for spare.
            return sent | {"spec": (copy.get("spec") or {}) | {"expireTime": _LONG_AGO}}
        # Ended this way, the end keeps its place among the other changes to this name.
        metadata = {key: copy["metadata"][key] for key in ("namespace", "name", "uid")}
        spec = {"replicas": 0, "poolRef": record.pool_ref, "expireTime": _LONG_AGO}
        return sent | {"metadata": metadata, "spec": (copy.get("spec") or {}) | spec}

    async def _tend(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        copy, record = context.cluster.get(_KIND, name), context.ledger.get(BatchSandbox, name)
        if name in self._awaiting_name and (copy is None or record is None):
            self._awaiting_name.remove(name)
            context.sender.touch(_KIND, name)
        if copy is None:
            return
        ended, finalizers = self._has_ended(copy, record), copy["metadata"].get("finalizers") or []
        if (kept := [each for each in finalizers if each not in _OLD_FINALIZERS]) != finalizers:
            await writes.amend(context.kube, copy, {"metadata": {"finalizers": kept}})
        elif record and not record.uid:
            await self._alerts.warn(_KIND, name, "NameTaken", _NAME_TAKEN)
            await self._report_no_pods(copy, status.lasting_failure(copy), _NAME_TAKEN)
        elif record is None:
            await self._tend_unheld(name, copy, ended)
        elif ended:
            context.sender.touch(_KIND, name)
        elif record.uid == copy["metadata"]["uid"]:
            await self._report(copy, record)

    async def _tend_unheld(self, name: str, copy: Object, ended: bool) -> None:
        expiry = _expiry(copy)
        left = (expiry - datetime.now(UTC)).total_seconds() if expiry else None
        if left is not None and left <= 0:
            await writes.delete(self._context.kube, _KIND, copy, only_unchanged=True)
        elif copy["metadata"].get("deletionTimestamp"):
            await self._report_no_pods(copy, Failure("Ended", "It is being deleted."))
        elif ended:
            await self._alerts.warn(_KIND, name, "Ended", _ENDED)
            await self._report_no_pods(copy, status.lasting_failure(copy) or Failure("Ended", _ENDED))
        elif fault := self._context.sender.fault(_KIND, name, copy["metadata"]["uid"]):
            await self._report_no_pods(copy, Failure(status.INVALID, fault))
        if left is not None and left > 0:
            self._queue.add_after(name, left)

    async def _report_no_pods(self, copy: Object, failure: Failure | None, waiting: str = "") -> None:
        """The addresses that it had may be another sandbox's by now."""
        if self._was_served(copy) and (stale := annotations_of(copy).keys() & status.WRITTEN):
            await writes.amend(self._context.kube, copy, {"metadata": {"annotations": dict.fromkeys(stale)}})
        else:
            await self._write_status(copy, status.without_pods(copy, failure, waiting))

    async def _report(self, copy: Object, record: BatchSandbox) -> None:
        """Succeed comes last, since the server then looks for an endpoint at once."""
        name, spec, pods = record.name, copy["spec"], self._index.pods_of(record)
        runs = []
        if record.has_task and spec.get("taskTemplate") is not None:
            earlier = written_runs(copy) if self._was_served(copy) else []
            runs = assigned([self.tasks.latest(run) for run in earlier], record)
        unstarted = {pod: failure for pod in record.pods if (failure := self.tasks.failure(pod))}
        failure = (
            status.lasting_failure(copy) or status.pod_failure(pods) or next(iter(unstarted.values()), None)
        )
        is_current = (record.replicas, record.expire_time) == (spec.get("replicas", 1), _expiry(copy))
        wanted = status.of_sandbox(copy, record, pods, runs, failure, is_current=is_current)
        if status.must_precede_endpoints(copy, record, wanted):
            # If this takes effect, the next write conflicts, and the watch brings us back.
            await self._write_status(copy, wanted)
        # Releasing such a pod before the status gives the cause would lose that cause.
        kept = () if status.lasting_failure(copy) else unstarted
        if patch := self._patch(copy, record, status.annotations(copy, record, pods, runs, kept)):
            await writes.amend(self._context.kube, copy, patch)
            return
        self.tasks.follow(record, runs)
        await self._write_status(copy, wanted)
        if spec.get("pause"):
            await self._alerts.warn(_KIND, name, "PauseNotHonoured", status.NO_PAUSE)
        if fault := self._context.sender.fault(_KIND, name, record.uid):
            await self._alerts.warn(_KIND, name, status.INVALID, f"Its latest form is not in force: {fault}")

    def _patch(self, copy: Object, record: BatchSandbox, annotations: dict[str, str | None]) -> Object | None:
        """None if it lacks nothing."""
        served = {SERVED: f"{self._prefix(copy)}{record.arrival}"}
        patch: Object = {"metadata": {"labels": served, "annotations": annotations}}
        if record.pool and copy["spec"].get("poolRef") == "*":
            return patch | {"spec": {"poolRef": record.pool.partition("/")[2]}}
        differs = any(annotations_of(copy).get(key) != value for key, value in annotations.items())
        return patch if differs or not self._was_served(copy) else None

    async def _write_status(self, copy: Object, wanted: Object) -> None:
        await write_status(self._context, self._alerts, self._queue, copy, wanted)


def _expiry(copy: Object) -> datetime | None:
    written = (copy.get("spec") or {}).get("expireTime")
    try:
        return instant(written) if written else None
    except ValueError:
        return None  # the ledger refuses it, and says why
