"""What `kubectl describe pod` shows of our decisions: events, and the PodScheduled condition."""

import asyncio
import logging
import socket
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from bridge.actuators.binding.states import (
    UNSCHEDULABLE,
    Notice,
    awaits_us,
    condition_of,
    is_refusal,
    pod_path,
    standing,
)
from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import MERGE_PATCH, STRATEGIC_PATCH, KubeError
from bridge.kube.kinds import Object

log = logging.getLogger("podstow.bridge")

_CONCURRENCY = 4
_YIELD_SECONDS = 1.0  # an event costs the API server nearly what a bind does, so binds in line go first
_NOTE_BYTES = 1024  # the API's limit for an event
_MESSAGE_BYTES = 32 * 1024  # and for a condition
_NAME_LENGTH = 253
_MOST_UNWRITTEN = 100_000
# Each pod may have this many notices at once, and earns another in each interval.
_BURST, _INTERVAL_SECONDS = 5, 30.0
_REMINDER_SECONDS = 20 * 60.0  # the API server drops an event after an hour
_MOST_REMEMBERED = 16
_SCHEDULED = {"type": "Normal", "reason": "Scheduled", "action": "Binding"}
_FAILED = {"type": "Warning", "reason": "FailedScheduling", "action": "Scheduling"}


def clipped(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= most_bytes else encoded[: most_bytes - 3].decode(errors="ignore") + "..."


def event_name(pod: str, uid: str, first: datetime) -> str:
    """`kubectl describe` shows these events in the order of their names, so the time is in it."""
    suffix = f"{int(first.timestamp() * 1e6):014x}{uid[:8]}"
    return f"{pod[: _NAME_LENGTH - len(suffix) - 1].rstrip('.-')}.{suffix}"


@dataclass(slots=True)
class Series:
    """One event. Its time names it, so a write that is tried again makes no second one."""

    first: datetime
    count: int = 0


@dataclass(slots=True)
class Story:
    """What has been said of one waiting pod."""

    begun: float
    spent_until: float = 0.0  # when its allowance of notices is whole again
    last: Notice | None = None
    last_time: float = 0.0
    events: dict[str, Series] = field(default_factory=dict)  # by message

    def due(self, notice: Notice) -> float:
        if notice == self.last:
            return self.last_time + _REMINDER_SECONDS
        return max(self.begun + notice.patience_seconds, self.spent_until - (_BURST - 1) * _INTERVAL_SECONDS)

    def series(self, notice: Notice) -> Series:
        found = self.events[notice.message] = self.events.pop(notice.message, Series(datetime.now(UTC)))
        if len(self.events) > _MOST_REMEMBERED:
            del self.events[next(iter(self.events))]
        return found

    def record(self, notice: Notice, now: float) -> None:
        self.series(notice).count += 1
        self.last, self.last_time = notice, now
        self.spent_until = max(self.spent_until, now) + _INTERVAL_SECONDS


def _condition(notice: Notice) -> Object:
    message = clipped(notice.message, _MESSAGE_BYTES)
    return {"type": "PodScheduled", "status": "False", "reason": notice.reason, "message": message}


def _nominated(pod: Object) -> str:
    return pod.get("status", {}).get("nominatedNodeName") or ""


class Notices:
    """It has its own few connections, so a slow or refused notice never holds up a bind."""

    def __init__(self, context: Context, binds: WorkQueue) -> None:
        self._context = context
        self._binds = binds
        self._instance = f"{context.options.scheduler_name}-{socket.gethostname()}"[:128]
        self._stories: dict[str, Story] = {}
        self._setbacks: dict[str, Notice] = {}  # by pod: how its last bind ended
        self._unwritten: dict[str, tuple[str, Object, str, datetime]] = {}  # by pod: uid, sort, note, time
        self._complaints: set[tuple[str, int]] = set()
        self._waiting = WorkQueue(self._tell_why, _CONCURRENCY)
        self._news = WorkQueue(self._tell_news, _CONCURRENCY)
        context.sender.on_skipped("Pod", self.waits)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._waiting.run())
            group.create_task(self._news.run())

    def waits(self, name: str) -> None:
        self._waiting.add(name)

    def failed(self, name: str, notice: Notice) -> None:
        self._setbacks[name] = notice
        self._waiting.add(name)

    def bound(self, name: str, uid: str, node: str) -> None:
        self.forget(name)
        self._announce(name, uid, _SCHEDULED, f"Successfully assigned {name} to {node}")

    def not_launched(self, name: str, uid: str, node: str, cause: str) -> None:
        """It is no condition, since the pod is packed again at once."""
        self._announce(name, uid, _FAILED, f"Node {node} is given up: {cause}")

    def forget(self, name: str) -> None:
        self._setbacks.pop(name, None)
        self._stories.pop(name, None)

    def _announce(self, name: str, uid: str, sort: Object, note: str) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten[name] = uid, sort, note, datetime.now(UTC)
            self._news.add_after(name, _YIELD_SECONDS if self._binds.has_backlog else 0)

    async def _tell_news(self, name: str) -> None:
        if news := self._unwritten.get(name):
            uid, sort, note, when = news
            await self._write_event(self._event(name, uid, note, when) | sort, 1)
            if self._unwritten.get(name) is news:
                del self._unwritten[name]

    async def _tell_why(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        pod = context.cluster.get("Pod", name)
        if pod is None or not awaits_us(pod, context.options.scheduler_name):
            return
        uid, now = pod["metadata"]["uid"], time.monotonic()
        notice = standing(context, name, uid) or self._setbacks.get(name)
        if notice is None:
            return
        if (story := self._stories.get(name)) is None:
            story = self._stories[name] = Story(now)
            if _condition(notice).items() <= condition_of(pod).items():  # told before a restart
                story.last, story.last_time = notice, now
        # An autoscaler buys for as long as this reason stands, so taking it back may not wait.
        misleads = condition_of(pod).get("reason") == UNSCHEDULABLE != notice.reason
        misleads |= _nominated(pod) != notice.nominated  # nor does it buy for a pod that is nominated
        # Old news is compared again too, since the view may have lagged behind our own last write.
        if misleads or notice == story.last or story.due(notice) <= now:
            await self._set_condition(name, pod, notice)
            if notice != story.last or story.due(notice) <= now:
                series = story.series(notice)
                event = self._event(name, uid, notice.message, series.first) | _FAILED
                await self._write_event(event, series.count + 1)
                story.record(notice, now)
        self._waiting.add_after(name, story.due(notice) - now)

    async def _set_condition(self, name: str, pod: Object, notice: Notice) -> None:
        try:
            await self._patch_condition(name, pod, notice)
        except KubeError as error:
            if error.status == HTTPStatus.CONFLICT:
                await self._set_condition_afresh(name, pod["metadata"]["uid"], notice)
            elif error.status != HTTPStatus.NOT_FOUND:
                self._give_up("PodScheduled conditions", error)

    async def _set_condition_afresh(self, name: str, uid: str, notice: Notice) -> None:
        pod = msgspec.json.decode(await self._context.kube.request("GET", pod_path(name)))
        if pod["metadata"]["uid"] == uid and awaits_us(pod, self._context.options.scheduler_name):
            await self._patch_condition(name, pod, notice)

    async def _patch_condition(self, name: str, pod: Object, notice: Notice) -> None:
        before, wanted = condition_of(pod), _condition(notice)
        if wanted.items() <= before.items() and _nominated(pod) == notice.nominated:
            return
        if before.get("status") != "False" or not before.get("lastTransitionTime"):
            wanted["lastTransitionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        # The version keeps a late patch from marking a pod that has since been bound or replaced.
        version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        await self._context.kube.request(
            "PATCH",
            f"{pod_path(name)}/status",
            {
                "metadata": version,
                "status": {"conditions": [wanted], "nominatedNodeName": notice.nominated or None},
            },
            content_type=STRATEGIC_PATCH,
        )

    def _event(self, name: str, uid: str, note: str, when: datetime) -> Object:
        namespace, _, pod = name.partition("/")
        return {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"namespace": namespace, "name": event_name(pod, uid, when)},
            "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": uid},
            "note": clipped(note, _NOTE_BYTES),
            "eventTime": when.isoformat(timespec="microseconds"),
            "reportingController": self._context.options.scheduler_name,
            "reportingInstance": self._instance,
        }

    async def _write_event(self, event: Object, count: int) -> None:
        path = f"/apis/events.k8s.io/v1/namespaces/{event['metadata']['namespace']}/events"
        try:
            if count == 1 or not await self._repeat_event(path, event, count):
                await self._context.kube.request("POST", path, event)
        except KubeError as error:
            if error.status != HTTPStatus.CONFLICT:  # which means that it is there already
                self._give_up("events", error)

    async def _repeat_event(self, path: str, event: Object, count: int) -> bool:
        """Whether the event was still there to be counted up."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        try:
            await self._context.kube.request(
                "PATCH",
                f"{path}/{event['metadata']['name']}",
                {"series": {"count": count, "lastObservedTime": now}},
                content_type=MERGE_PATCH,
            )
        except KubeError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        return True

    def _give_up(self, what: str, error: KubeError) -> None:
        """A refusal is logged once for its kind. Anything else is raised, to be tried again."""
        if not is_refusal(error):
            raise error
        if (what, error.status) not in self._complaints:
            self._complaints.add((what, error.status))
            log.warning("The API server refuses %s, so some are left out: %s", what, error.message)
