"""Keeps a BatchSandbox that has ended in the ledger from coming back out of the cluster's copy."""

from datetime import UTC, datetime

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.actuators.warm_pods import writes
from bridge.actuators.warm_pods.alerts import Alerts
from bridge.actuators.warm_pods.manifest import labels_of, short_digest, without_labels
from bridge.kube.kinds import Object
from models.moments import instant
from models.records import BatchSandbox

# Says that a ledger has had this very object, and under which arrival number. A copy has another uid.
SERVED = "podstow.io/served"
_KIND = "BatchSandbox"
_LONG_AGO = "2000-01-01T00:00:00Z"


class SandboxCopies:
    def __init__(self, context: Context, alerts: Alerts) -> None:
        self._context = context
        self._alerts = alerts
        self._queue = WorkQueue(self._tend, concurrency=8)
        self._awaiting_name: set[str] = set()
        context.cluster.on_change(_KIND, self._note)
        context.ledger.on_change(_KIND, self._note)
        context.sender.add_rewriter(_KIND, self._rewrite)

    async def run(self) -> None:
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
        if not self._has_ended(copy, record):
            return sent
        if record is None:
            return None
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
        ended = self._has_ended(copy, record)
        if record and not record.uid:
            note = "It waits, since a sandbox of this name came through the Podstow API."
            await self._alerts.warn(_KIND, name, "NameTaken", note)
        elif record is None:
            await self._tend_unheld(name, copy, ended)
        elif ended:
            context.sender.touch(_KIND, name)
        elif record.uid == copy["metadata"]["uid"] and not self._was_served(copy):
            await writes.label(context.kube, _KIND, copy, {SERVED: f"{self._prefix(copy)}{record.arrival}"})

    async def _tend_unheld(self, name: str, copy: Object, ended: bool) -> None:
        left = _seconds_left(copy)
        if left is not None and left <= 0:
            await writes.delete(self._context.kube, _KIND, copy, only_unchanged=True)
        elif ended and not copy["metadata"].get("deletionTimestamp"):
            note = "It expired or was deleted in Podstow, and gets no more pods. Delete it and make it again."
            await self._alerts.warn(_KIND, name, "Ended", note)
            if left is not None:
                self._queue.add_after(name, left)


def _seconds_left(copy: Object) -> float | None:
    written = (copy.get("spec") or {}).get("expireTime")
    try:
        return (instant(written) - datetime.now(UTC)).total_seconds() if written else None
    except ValueError:
        return None  # the ledger refuses it, and says why
