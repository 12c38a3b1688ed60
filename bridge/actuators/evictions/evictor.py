"""Ends each pod that the ledger has asked to leave: through the Eviction API, unless it is preempted."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus

from bridge.actuators.binding.notices import clipped
from bridge.actuators.binding.states import condition_of, is_refusal, pod_path
from bridge.actuators.context import Context
from bridge.actuators.evictions.marks import is_tainted
from bridge.actuators.evictions.rights import Rights
from bridge.actuators.evictions.telling import Teller
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import STRATEGIC_PATCH, KubeError
from bridge.kube.kinds import Object
from models.disruption import Eviction
from models.errors import printable
from models.kinds import OUR_VERSION
from models.records import Pod

log = logging.getLogger("podstow.bridge")

_CONCURRENCY = 16
_REASON_BYTES = 253
_TAINT_POLL_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_RECHECK_SECONDS = 30  # a report may be lost with a restored ledger


def _is_final(error: KubeError) -> bool:
    """The API server answers 500 for a pod that two budgets cover."""
    return is_refusal(error) or "more than one PodDisruptionBudget" in error.message


class Evictor:
    def __init__(self, context: Context, rights: Rights, teller: Teller) -> None:
        self._context = context
        self._rights = rights
        self._teller = teller
        self._queue = WorkQueue(self._evict, _CONCURRENCY)
        context.ledger.on_change("Pod", self._note)

    async def run(self) -> None:
        await self._queue.run()

    def _note(self, name: str) -> None:
        if (record := self._context.ledger.get(Pod, name)) and record.evicting:
            self._queue.add(name)

    def _due(self, name: str) -> tuple[Pod, Object] | None:
        record, pod = self._context.ledger.get(Pod, name), self._context.cluster.get("Pod", name)
        if not (record and record.evicting and pod) or record.phase:
            return None
        is_same = (pod["metadata"]["uid"], pod["spec"].get("nodeName")) == (record.uid, record.node)
        return (record, pod) if is_same and not pod["metadata"].get("deletionTimestamp") else None

    async def _evict(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        if self._due(name):
            # A mark, a budget or another scheduler's pod that we have seen may yet call it off.
            await context.sender.flush()
        if (due := self._due(name)) is None:
            return
        record, pod = due
        eviction, node = context.ledger.get(Eviction, name), context.cluster.get("Node", record.node or "")
        is_victim = eviction is not None and eviction.reason == "Preemption"
        if not is_victim and node and not is_tainted(node):
            self._queue.add_after(name, _TAINT_POLL_SECONDS)
            return
        metadata = {key: pod["metadata"][key] for key in ("namespace", "name")}
        try:
            await (self._preempt(record, pod) if is_victim else self._ask(record, metadata))
        except KubeError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                self._teller.waits(pod, record.evicting, error.message)
                self._queue.add_after(name, _RETRY_SECONDS)
            elif error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                self._queue.add_after(name, _RETRY_SECONDS)  # by when the watch has shown what became of it
            elif _is_final(error):
                self._give_up(name, metadata, error)
            else:
                raise

    async def _ask(self, record: Pod, metadata: Object) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": metadata,
            "deleteOptions": {"preconditions": {"uid": record.uid}},
        }
        path = f"{pod_path(record.name)}/eviction"
        await self._context.kube.request("POST", path, body, still_wanted=lambda: False)
        log.info("Evicted %s from node %s for move %s", record.name, record.node, record.evicting)

    async def _preempt(self, record: Pod, pod: Object) -> None:
        """As kube-scheduler does, but never to a later pod of the same name. No budget can refuse it."""
        context, path = self._context, pod_path(record.name)
        wanted = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{context.options.scheduler_name}: preempting to accommodate a higher priority pod",
        }
        if not wanted.items() <= condition_of(pod, wanted["type"]).items():
            condition = wanted | {"lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
            version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "status": {"conditions": [condition]}}
            await context.kube.request("PATCH", f"{path}/status", patch, content_type=STRATEGIC_PATCH)
        if self._due(record.name):
            options = {"preconditions": {"uid": record.uid}}
            await context.kube.request("DELETE", path, options, still_wanted=lambda: False)
            self._teller.preempted(pod, record)
            log.info("Preempted %s on node %s for %s", record.name, record.node, record.evicting)

    def _give_up(self, name: str, metadata: Object, error: KubeError) -> None:
        log.warning("%s could not be evicted: %s", name, error)
        spec = {"reason": clipped(printable(str(error)), _REASON_BYTES)}
        self._context.sender.report(
            {"apiVersion": OUR_VERSION, "kind": "EvictionFailure", "metadata": metadata, "spec": spec}
        )
        self._queue.add_after(name, _RECHECK_SECONDS)
        if error.status == HTTPStatus.FORBIDDEN:
            self._rights.doubt()
