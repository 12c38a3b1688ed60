"""Warnings about a Pool or BatchSandbox: in the log and, if the cluster has the object, as its events."""

import logging
import time
import uuid
from datetime import UTC, datetime

from bridge.actuators.binding.notices import clipped
from bridge.actuators.context import Context
from bridge.kube.client import KubeError
from bridge.kube.kinds import RESOURCES

log = logging.getLogger("podstow.bridge")

_QUIET_SECONDS = 600
_LONGEST_NOTE_BYTES = 1024


class Alerts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._said: dict[tuple[str, str, str], float] = {}  # oldest first

    async def warn(self, kind: str, name: str, reason: str, note: str) -> None:
        """Each reason is given once in a while for an object, however many pods it concerns."""
        now = time.monotonic()
        while self._said and self._said[oldest := next(iter(self._said))] < now - _QUIET_SECONDS:
            del self._said[oldest]
        if (kind, name, reason) in self._said:
            return
        self._said[kind, name, reason] = now
        log.warning("%s %s: %s", kind, name, note)
        if (found := self._context.cluster.get(kind, name)) is None:
            return
        namespace, _, bare = name.partition("/")
        regarding = {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "uid": found["metadata"]["uid"]}
        event = {
            "metadata": {"name": f"podstow.{uuid.uuid4().hex}"},
            "eventTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "reportingController": self._context.options.scheduler_name,
            "reportingInstance": self._context.options.scheduler_name,
            "type": "Warning",
            "action": "Reconciling",
            "reason": reason,
            "note": clipped(note, _LONGEST_NOTE_BYTES),
            "regarding": regarding | {"namespace": namespace, "name": bare},
        }
        try:
            await self._context.kube.request(
                "POST", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events", event
            )
        except KubeError as error:
            log.warning("%s %s: its %s event was not written: %s", kind, name, reason, error)
