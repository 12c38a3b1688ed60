"""Binds each of our pods to the node that the ledger gives it."""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass
from http import HTTPStatus

import msgspec

from bridge.actuators.binding.notices import Notices
from bridge.actuators.binding.states import (
    awaiting_volumes,
    awaits_us,
    bind_failed,
    bind_in_doubt,
    is_refusal,
    pod_path,
    record_of,
    takes_pods,
)
from bridge.actuators.binding.volumes import Progress, Unbindable, VolumeBinder, claim_names
from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import KubeError
from bridge.kube.kinds import Object
from bridge.service.ledger_view import LedgerEvent
from models.kinds import OUR_VERSION
from models.records import Pod

log = logging.getLogger("podstow.bridge")

_CONCURRENCY = 64
# An unanswered bind may still land until the API server gives up on it, by default after 60 s.
_DOUBT_SECONDS = 75.0
_DOUBT_POLL_SECONDS = 5.0
_REASON_LENGTH = 1000  # the ledger keeps that much, as one line

Attempt = tuple[str | None, int]  # a node, and how many binds had failed before


@dataclass(slots=True)
class Unbound:
    """One of our pods, until the watch shows it bound or gone."""

    uid: str
    settled: bool = False  # the API server has said that it is bound or gone
    reported: Attempt | None = None  # the attempt that we told the ledger had failed
    doubt_until: float = 0.0
    volumes: tuple[Attempt, Progress] | None = None


def _attempt(record: Pod) -> Attempt:
    return record.node, record.backoff.failures if record.backoff else 0


class Binder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unbound: dict[str, Unbound] = {}
        self._held: defaultdict[str, set[str]] = defaultdict(set)  # pods, by the node that they wait for
        self._queue = WorkQueue(self._handle, _CONCURRENCY)
        self._notices = Notices(context, self._queue)
        self._volumes = VolumeBinder(context, self._decision_changed)
        context.cluster.on_change("Pod", self._pod_changed)
        context.ledger.on_change("Pod", self._decision_changed)
        context.cluster.on_change("Node", self._node_changed)
        context.ledger.on_change("Node", self._node_changed)
        context.ledger.on_event("Node", self._tell_if_given_up)
        context.ledger.on_relist(self._ledger_listed)

    async def run(self) -> None:
        for name in self._context.cluster.names("Pod"):
            self._pod_changed(name)
        await (
            self._context.sender.in_step()
        )  # or the queue would grow its workers for a line that stands still
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run())
            group.create_task(self._notices.run())

    def _pod_changed(self, name: str) -> None:
        pod, known = self._context.cluster.get("Pod", name), self._unbound.get(name)
        ours = pod is not None and awaits_us(pod, self._context.options.scheduler_name)
        if known and not (pod and ours and pod["metadata"]["uid"] == known.uid):
            del self._unbound[name]
            self._notices.forget(name)
            if known.doubt_until and not known.settled and pod:
                self._confirm(name, known, pod)
        if pod and ours:
            if name not in self._unbound:
                self._unbound[name] = Unbound(pod["metadata"]["uid"])
            self._queue.add(name)

    def _decision_changed(self, name: str) -> None:
        if unbound := self._unbound.get(name):
            # The pod may have left its node and come back by the time that it is handled.
            if unbound.reported and not self._stands(name, unbound, unbound.reported):
                unbound.reported = None
            self._queue.add(name)

    def _stands(self, name: str, unbound: Unbound, attempt: Attempt) -> bool:
        record = record_of(self._context, name, unbound.uid)
        return record is not None and _attempt(record) == attempt

    def _node_changed(self, node: str) -> None:
        for name in sorted(self._held.pop(node, ())):
            self._decision_changed(name)

    def _tell_if_given_up(self, event: LedgerEvent, *_: object) -> None:
        if event.type in ("node.launch_failed", "node.expired"):
            cause = (event.detail or {}).get("cause", "its launch failed")
            for name in self._held.get(event.name, ()):
                if unbound := self._unbound.get(name):
                    self._notices.not_launched(name, unbound.uid, event.name, cause)

    def _ledger_listed(self) -> None:
        """A restored ledger may have lost our reports."""
        for name, unbound in self._unbound.items():
            unbound.reported = None
            self._queue.add(name)

    async def _handle(self, name: str) -> None:
        await self._context.sender.in_step()
        unbound = self._unbound.get(name)
        if unbound is None or unbound.settled:
            return
        record = record_of(self._context, name, unbound.uid)
        if record is None:
            return
        if unbound.reported:
            return  # the ledger is about to free that room, so the pod may not take it
        if record.node is None:
            self._notices.waits(name)
        elif not takes_pods(self._context, record.node):
            self._held[record.node].add(name)
            self._notices.waits(name)
        elif name in self._context.ledger.held_for:
            self._notices.waits(name)
        elif await self._has_volumes(name, unbound, record, record.node):
            await self._bind(name, unbound, record, record.node)

    async def _has_volumes(self, name: str, unbound: Unbound, record: Pod, node: str) -> bool:
        """Nothing is awaited on the way to a yes, so the bind follows from the very view that allowed it."""
        pod = self._context.cluster.get("Pod", name)
        if pod is None or not claim_names(pod):
            return True
        if unbound.volumes is None or unbound.volumes[0] != _attempt(record):
            unbound.volumes = _attempt(record), Progress()
        progress = unbound.volumes[1]
        try:
            awaited = await self._volumes.prepare(name, pod, node, progress)
        except Unbindable as cause:
            if time.monotonic() < unbound.doubt_until:  # an earlier bind may yet land
                self._queue.add_after(name, _DOUBT_POLL_SECONDS)
            else:
                self._report(name, unbound, record, node, str(cause))
            return False
        if awaited and self._unbound.get(name) is unbound:
            self._notices.failed(name, awaiting_volumes(node, awaited))
            self._queue.add_after(name, progress.deadline - time.monotonic())
        return not awaited

    async def _bind(self, name: str, unbound: Unbound, record: Pod, node: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name.partition("/")[2], "uid": unbound.uid},
            "target": {"kind": "Node", "name": node},
        }
        try:
            await self._context.kube.request(
                "POST",
                f"{pod_path(name)}/binding",
                binding,
                # While a bind is throttled, the ledger may give its room to another pod.
                still_wanted=lambda: self._stands(name, unbound, _attempt(record)),
            )
        except KubeError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return  # the new decision has queued the pod again
            if is_refusal(error):
                await self._refused(name, unbound, record, node, error)
                return
            unbound.doubt_until = time.monotonic() + _DOUBT_SECONDS
            if self._unbound.get(name) is unbound:
                self._notices.failed(name, bind_in_doubt(node))
            elif pod := self._context.cluster.get("Pod", name):
                self._confirm(name, unbound, pod)
            raise
        if not unbound.settled:  # as the watch may have confirmed it first
            unbound.settled = True
            self._notices.bound(name, unbound.uid, node)

    async def _refused(self, name: str, unbound: Unbound, record: Pod, node: str, error: KubeError) -> None:
        """The pod itself says whether the room is taken: a conflict may be with an earlier bind of ours."""
        pod = await self._read(name)
        if pod is None or pod["metadata"]["uid"] != unbound.uid:
            unbound.settled = True
            return
        if self._confirm(name, unbound, pod):
            return
        reason = " ".join((error.message or str(error))[:_REASON_LENGTH].split())
        if not pod["spec"].get("nodeName") and self._unbound.get(name) is unbound:
            self._notices.failed(name, bind_failed(node, reason))
            if time.monotonic() < unbound.doubt_until:
                self._queue.add_after(name, _DOUBT_POLL_SECONDS)
                return
        self._report(name, unbound, record, node, reason)

    def _report(self, name: str, unbound: Unbound, record: Pod, node: str, reason: str) -> None:
        log.warning("%s could not be bound to %s: %s", name, node, reason)
        if not self._stands(name, unbound, _attempt(record)):
            return
        unbound.reported = _attempt(record)
        namespace, _, bare_name = name.partition("/")
        self._context.sender.report(
            {
                "apiVersion": OUR_VERSION,
                "kind": "BindFailure",
                "metadata": {"namespace": namespace, "name": bare_name},
                "spec": {"uid": unbound.uid, "node": node, "reason": reason},
            }
        )

    def _confirm(self, name: str, unbound: Unbound, pod: Object) -> bool:
        """Whether the pod is where the ledger has it, though no bind of ours was answered with success."""
        record, node = record_of(self._context, name, unbound.uid), pod["spec"].get("nodeName")
        if not (node and record and record.node == node and pod["metadata"]["uid"] == unbound.uid):
            return False
        if unbound.doubt_until and not unbound.settled:
            self._notices.bound(name, unbound.uid, node)
        unbound.settled = True
        return True

    async def _read(self, name: str) -> Object | None:
        try:
            pod: Object = msgspec.json.decode(await self._context.kube.request("GET", pod_path(name)))
        except KubeError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return pod
