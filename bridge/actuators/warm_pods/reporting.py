"""Writes the status of Pools and BatchSandboxes."""

from http import HTTPStatus

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.actuators.warm_pods import writes
from bridge.actuators.warm_pods.alerts import Alerts
from bridge.kube.client import KubeError
from bridge.kube.kinds import RESOURCES, Object, name_of
from models.records import Pool, PoolStatus

# Every claim changes its pool's counts, so they are written at most this often.
_GATHER_SECONDS = 0.25
_RETRY_FORBIDDEN_SECONDS = 60
_COUNTS = ("revision", "total", "allocated", "available", "updated")


async def write_status(
    context: Context, alerts: Alerts, queue: WorkQueue, copy: Object, status: Object
) -> None:
    """The role of an earlier release lacks the right, and all else works without it."""
    if status.items() <= (copy.get("status") or {}).items():
        return
    try:
        await writes.amend(context.kube, copy, {"status": status}, "status")
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        kind, name = copy["kind"], name_of(copy)
        note = (
            f"Its status is not written, since this user may not patch {RESOURCES[kind].plural}/status. "
            "The role in deploy/components/warm-pods grants that."
        )
        await alerts.warn(kind, name, "StatusNotWritten", note)
        queue.add_after(name, _RETRY_FORBIDDEN_SECONDS)


class PoolCopies:
    def __init__(self, context: Context, alerts: Alerts) -> None:
        self._context = context
        self._alerts = alerts
        self._queue = WorkQueue(self._tend, concurrency=8)
        context.cluster.on_change("Pool", self._note)
        for kind in ("Pool", "PoolStatus"):
            context.ledger.on_change(kind, self._note)

    async def run(self) -> None:
        await self._queue.run()

    def _note(self, name: str) -> None:
        if self._context.cluster.get("Pool", name):
            self._queue.add_after(name, _GATHER_SECONDS)

    async def _tend(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        if (copy := context.cluster.get("Pool", name)) is None:
            return
        uid, generation = copy["metadata"]["uid"], copy["metadata"]["generation"]
        if (copy.get("status") or {}).get("observedGeneration") != generation:
            await context.sender.flush()
        pool, counts = context.ledger.get(Pool, name), context.ledger.get(PoolStatus, name)
        if pool and counts and pool.uid == uid:
            status = {field: getattr(counts, field) for field in _COUNTS}
            if not context.sender.fault("Pool", name, uid):
                status["observedGeneration"] = generation
            await write_status(context, self._alerts, self._queue, copy, status)
