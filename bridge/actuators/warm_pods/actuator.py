"""Creates and deletes the pods of pools and sandboxes, as the ledger says."""

import asyncio
import logging
import time
import uuid
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.actuators.warm_pods import writes
from bridge.actuators.warm_pods.alerts import Alerts
from bridge.actuators.warm_pods.manifest import (
    LEDGER,
    MADE_AT,
    cluster_mark,
    labels_of,
    made_at,
    pod_manifest,
    without_labels,
)
from bridge.actuators.warm_pods.reporting import PoolCopies
from bridge.actuators.warm_pods.sandboxes import SandboxCopies
from bridge.kube.client import UNREACHABLE, KubeError
from bridge.kube.kinds import RESOURCES, Object
from models.labels import MADE, POOL_NAME
from models.moments import instant
from models.records import RAN_TASK, SETTINGS_NAME, Bridge, Pod, Pool, Template

log = logging.getLogger("podstow.bridge")

_MAKERS = ("Pool/", "BatchSandbox/")
# How long a creation, or the report of its refusal, may take to show in the views.
_SETTLE_SECONDS = 15
_LONGEST_REASON = 500
_TEMPLATES_KEPT = 256


def is_unborn(record: Pod) -> bool:
    """The ledger made it, and has not heard the uid of a real one."""
    return not record.uid and (record.maker or "").startswith(_MAKERS)


class WarmPods:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._mark = cluster_mark(context.service.cluster)
        self._started = datetime.now(UTC).replace(microsecond=0)  # as a creationTimestamp is
        self._alerts = Alerts(context)
        self._copies = SandboxCopies(context, self._alerts)
        self._pool_copies = PoolCopies(context, self._alerts)
        self._pods = WorkQueue(self._tend_pod, concurrency=16)
        self._pools = WorkQueue(self._tend_pool, concurrency=1)
        self._templates: dict[str, Template] = {}  # by maker
        self._fetching = asyncio.Lock()
        # Each unborn pod's last try: the failures that the ledger had counted, and the time.
        self._tries: dict[str, tuple[int, float]] = {}
        self._withheld: set[str] = set()
        self._other_ledgers: set[str] = set()  # whose pods the log has told of
        context.cluster.on_change("Pod", self._note_pod)
        context.ledger.on_change("Pod", self._note_pod)
        context.ledger.on_change("Pool", self._pools.add)
        context.sender.add_rewriter("Pod", self._rewrite)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as parts:
            for part in (self._pods, self._pools, self._copies, self._pool_copies):
                parts.create_task(part.run())

    def _note_pod(self, name: str) -> None:
        record, real = self._context.ledger.get(Pod, name), self._context.cluster.get("Pod", name)
        if (
            (record and (record.maker or record.pool or record.condemned))
            or (real and MADE in labels_of(real))
            or name in self._tries
            or name in self._withheld
        ):
            self._pods.add(name)

    def _is_made_for(self, real: Object, record: Pod) -> bool:
        labels = labels_of(real)
        if MADE not in labels:
            # Another reader of the events made it, before the bridge came. It keeps its holder.
            return record.pool is not None and labels.get(POOL_NAME) == record.pool.partition("/")[2]
        return labels[MADE] == self._mark and labels.get(MADE_AT) == made_at(record)

    def _rewrite(self, name: str, real: Object) -> Object | None:
        """A pod that merely has the name of an unborn one would be taken for it, however used it is."""
        record = self._context.ledger.get(Pod, name)
        if record and is_unborn(record) and not self._is_made_for(real, record):
            self._withheld.add(name)
            self._pods.add(name)
            return None
        return without_labels(real, MADE_AT, LEDGER)

    async def _tend_pod(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        record, real = context.ledger.get(Pod, name), context.cluster.get("Pod", name)
        if record and is_unborn(record):
            if real is None and not record.bound and not record.ready:
                await self._create(record)
            elif real is None or not self._is_made_for(real, record):
                await self._withdraw(name)
            return
        self._tries.pop(name, None)
        if name in self._withheld:
            self._withheld.remove(name)
            context.sender.touch("Pod", name)
        if real is None:
            return
        if record and record.uid != real["metadata"]["uid"]:
            record = None
        if record and record.pool and MADE not in labels_of(real):
            await self._warn_of_rival(real, record.pool)
        if self._must_go(real, record):
            if record and record.condemned == RAN_TASK:
                self._copies.tasks.retire(name)
            else:
                await writes.delete(context.kube, "Pod", real)
        elif record and record.pool and MADE not in labels_of(real):
            await self._adopt(real, record.pool)
        elif record and record.stray:
            self._tell_of_other_ledger(labels_of(real).get(LEDGER))

    def _marks(self) -> dict[str, str]:
        bridge = self._context.ledger.get(Bridge, SETTINGS_NAME)
        return {MADE: self._mark, LEDGER: bridge.ledger_id if bridge else ""}

    def _tell_of_other_ledger(self, other: str | None) -> None:
        if other and other != self._marks()[LEDGER] and other not in self._other_ledgers:
            self._other_ledgers.add(other)
            log.warning(
                "Warm pods of another ledger, or of this one before it was cleared, are left running and "
                "given to nobody. Once they are not in use: kubectl delete pods -A -l %s",
                f"{LEDGER}={other}",
            )

    def _must_go(self, real: Object, record: Pod | None) -> bool:
        """We label a pod only after the ledger has it. So if that ledger lacks it now, it has deleted it."""
        labels = labels_of(real)
        if labels.get(MADE, self._mark) != self._mark:
            return False
        if record and not record.stray:
            return bool(record.condemned)
        return self._marks().items() <= labels.items() and (MADE_AT in labels or POOL_NAME in labels)

    async def _create(self, record: Pod) -> None:
        """After a refusal the ledger sets the pace, and shows the reason meanwhile."""
        context, name = self._context, record.name
        failures = record.backoff.failures if record.backoff else 0
        if record.is_refused_by_quota or (record.backoff and record.backoff.until):
            return
        tried_with, tried_at = self._tries.get(name, (None, 0.0))
        if tried_with == failures and (left := tried_at + _SETTLE_SECONDS - time.monotonic()) > 0:
            self._pods.add_after(name, left)
            return
        kind, _, maker = (record.maker or "").partition("/")
        template = await self._template(kind, maker, record.pool_revision)
        if template is None:
            await self._withdraw(name)
            return
        if (now := context.ledger.get(Pod, name)) is None or not is_unborn(now):
            return
        manifest = pod_manifest(record, template.manifest, self._marks(), context.options.scheduler_name)
        path = RESOURCES["Pod"].path(namespace=name.partition("/")[0])
        try:
            # Strict, or the API server would drop a misspelt field, be it one that confines the sandbox.
            await context.kube.request("POST", path, manifest, params={"fieldValidation": "Strict"})
        except KubeError as error:
            if error.reason != "AlreadyExists":
                if error.status in (UNREACHABLE, HTTPStatus.CONFLICT):
                    raise
                await self._report_refusal(name, kind, maker, error)
        self._tries[name] = failures, time.monotonic()
        self._pods.add_after(name, _SETTLE_SECONDS)

    async def _template(self, kind: str, maker: str, revision: str | None) -> Template | None:
        """None if the maker is gone, or has another template by now."""
        key = f"{kind}/{maker}"
        async with self._fetching:
            template = self._templates.pop(key, None)
            if template is None or template.revision != revision:
                template = await self._context.service.template(kind, maker)
            if template is None:
                return None
            self._templates[key] = template
            if len(self._templates) > _TEMPLATES_KEPT:
                del self._templates[next(iter(self._templates))]
        return template if template.revision == revision else None

    async def _report_refusal(self, name: str, kind: str, maker: str, error: KubeError) -> None:
        reason = f"The API server refused to create the pod: {error.message[:_LONGEST_REASON]}"
        namespace, _, bare = name.partition("/")
        self._context.sender.report(
            {
                "apiVersion": "podstow.io/v1",
                "kind": "BindFailure",
                "metadata": {"namespace": namespace, "name": bare},
                "spec": {"reason": reason},
            }
        )
        await self._alerts.warn(kind, maker, "FailedCreate", reason)

    async def _withdraw(self, name: str) -> None:
        """Delete an unborn pod that cannot be made as the ledger knows it. Its maker makes another."""
        if self._context.ledger.get(Pod, name) is None:
            return
        body = msgspec.json.encode({"delete": [{"kind": "Pod", "name": name}]})
        reply = await self._context.service.submit(body, uuid.uuid4().hex)
        if reply.revision is None or reply.error:
            raise RuntimeError(f"the ledger did not delete it: {reply.error}")
        await self._context.ledger.caught_up(reply.revision)

    async def _adopt(self, real: Object, pool: str) -> None:
        """Labelled, a used pod cannot pass for a new one, even with a ledger that has forgotten it."""
        if self._context.ledger.get(Pool, pool) and not real["metadata"].get("deletionTimestamp"):
            await writes.label(self._context.kube, "Pod", real, self._marks())

    async def _warn_of_rival(self, real: Object, pool: str) -> None:
        metadata = real["metadata"]
        owned = any(owner["kind"] == "Pool" for owner in metadata.get("ownerReferences") or ())
        if owned and instant(metadata["creationTimestamp"]) >= self._started:
            note = (
                "Another controller makes pods for it. Stop OpenSandbox's controller, "
                "or both may hand out the same pod."
            )
            await self._alerts.warn("Pool", pool, "RunTwice", note)

    async def _tend_pool(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        if (pool := context.ledger.get(Pool, name)) is None:
            return
        for pod in context.ledger.all(Pod).values():
            if pod.pool == name and not pod.maker:
                self._pods.add(pod.name)  # it may have come before its pool
        if pool.recycle == "Restart":
            note = "recycleStrategy Restart is not honoured, so used pods are deleted and replaced."
            await self._alerts.warn("Pool", name, "RestartNotHonoured", note)
