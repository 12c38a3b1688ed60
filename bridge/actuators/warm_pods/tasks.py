"""Runs each sandbox's taskTemplate in its pods, follows it, and stops it before the pod is deleted."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.actuators.warm_pods import writes
from bridge.actuators.warm_pods.alerts import Alerts
from bridge.actuators.warm_pods.executor import PORT, Executors, NoAnswer, Refusal, Task
from bridge.actuators.warm_pods.runs import FINISHED, Run, State
from bridge.actuators.warm_pods.status import Failure
from bridge.actuators.warm_pods.task_template import InvalidTask, process_of
from bridge.kube.kinds import RESOURCES, Object
from models.records import RAN_TASK, BatchSandbox, Pod

# Well within the minute for which OpenSandbox's server waits, so that its caller hears the cause.
START_SECONDS = 15
STOP_SECONDS = 60
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 5


@dataclass(slots=True)
class _Job:
    sandbox: str
    uid: str  # the sandbox's
    index: int
    state: State
    failure: Failure | None = None
    first_try: float | None = None
    pause: float = _SHORTEST_PAUSE_SECONDS


class _Listed(msgspec.Struct):
    items: list[Object]


class Tasks:
    def __init__(self, context: Context, alerts: Alerts, on_change: Callable[[str], object]) -> None:
        self._context = context
        self._alerts = alerts
        self._on_change = on_change
        self._executors = Executors(context.fence)
        # A worker waits for one pod, which may be slow or silent.
        self._queue = WorkQueue(self._tend, concurrency=256)
        self._jobs: dict[str, _Job] = {}  # by pod
        self._stop_by: dict[str, float] = {}
        self._fetches: dict[str, asyncio.Task[bytes]] = {}  # by sandbox, while they are in flight
        context.ledger.on_change("Pod", self._forget_if_over)

    async def run(self) -> None:
        async with self._executors:
            await self._queue.run()

    def follow(self, sandbox: BatchSandbox, runs: list[Run]) -> None:
        """The runs must be written on the sandbox by now, so that a restart gives no pod another index."""
        held = set(sandbox.pods)
        for index, run in enumerate(runs):
            if run.pod in held and run.state not in FINISHED and run.pod not in self._jobs:
                self._jobs[run.pod] = _Job(sandbox.name, sandbox.uid, index, run.state)
                self._queue.add(run.pod)

    def latest(self, run: Run) -> Run:
        return run._replace(state=job.state) if (job := self._jobs.get(run.pod)) else run

    def failure(self, pod: str) -> Failure | None:
        """Why its task could not be started."""
        return job.failure if (job := self._jobs.get(pod)) else None

    def retire(self, pod: str) -> None:
        """Delete a condemned pod, once its task has stopped and its postStop hook has run."""
        self._queue.add(pod)

    def _forget_if_over(self, pod: str) -> None:
        if pod in self._jobs or pod in self._stop_by:
            record = self._context.ledger.get(Pod, pod)
            if record is None or record.condemned:
                self._jobs.pop(pod, None)
            if record is None:
                self._stop_by.pop(pod, None)

    async def _tend(self, pod: str) -> None:
        await self._context.sender.in_step()
        record = self._context.ledger.get(Pod, pod)
        if record and record.condemned == RAN_TASK:
            await self._retire(pod)
        elif (job := self._jobs.get(pod)) and job.state not in FINISHED:
            before = job.state
            await self._advance(pod, job)
            if job.state != before:
                self._on_change(job.sandbox)
            if job.state not in FINISHED:
                self._queue.add_after(pod, job.pause)
                job.pause = min(job.pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _real(self, pod: str) -> Object | None:
        record, real = self._context.ledger.get(Pod, pod), self._context.cluster.get("Pod", pod)
        if record is None or real is None or real["metadata"].get("deletionTimestamp"):
            return None
        return real if real["metadata"]["uid"] == record.uid else None

    def _address(self, pod: str) -> str:
        """Raises NoAnswer. The address of a pod that has ended may be another's by now."""
        status = (self._real(pod) or {}).get("status") or {}
        if status.get("phase") != "Running" or not status.get("podIP"):
            raise NoAnswer("the pod is not running, or has no IP")
        return str(status["podIP"])

    async def _advance(self, pod: str, job: _Job) -> None:
        job.first_try = job.first_try or time.monotonic()
        try:
            task = await self._started(pod, job)
        except InvalidTask as error:
            job.state, job.failure = "Failed", Failure("InvalidTask", str(error))
        except (NoAnswer, Refusal) as error:
            if job.state != "Pending":
                job.state = "Unknown"
            elif isinstance(error, Refusal) or time.monotonic() - job.first_try > START_SECONDS:
                message = f"The task executor of pod {pod}, on port {PORT}, did not start the task: {error}"
                job.state, job.failure = "Failed", Failure("TaskNotStarted", message)
        else:
            if task is None:
                return
            status = task.process_status
            if not (status and status.terminated):
                job.state = "Running" if status and status.running is not None else "Unknown"
            elif code := status.terminated.exit_code:
                job.state = "Failed"
                note = f"The task in pod {pod} ended with exit code {code}."
                await self._alerts.warn("BatchSandbox", job.sandbox, "TaskFailed", note)
            else:
                job.state = "Succeed"

    async def _started(self, pod: str, job: _Job) -> Task | None:
        """The pod's task, started now if it has none. None if the sandbox has lost the pod."""
        bare = job.sandbox.partition("/")[2]
        if not (found := await self._executors.tasks(self._address(pod))):
            spec, holder = await self._spec(job), self._context.ledger.get(BatchSandbox, job.sandbox)
            if spec is None or holder is None or holder.uid != job.uid or pod not in holder.pods:
                return None
            process = process_of(spec, job.index)
            found = await self._executors.start(self._address(pod), f"{bare}-{job.index}", process)
        # Any index will do, since OpenSandbox's controller may have given the pod its task.
        if len(found) != 1 or not re.fullmatch(rf"{re.escape(bare)}-\d+", found[0].name):
            raise Refusal("it has another sandbox's task" if found else "it did not keep the task")
        return found[0]

    async def _spec(self, job: _Job) -> Object | None:
        """The watch leaves tasks out, since they hold secrets. Pods that ask together share one reply."""
        namespace, _, bare = (name := job.sandbox).partition("/")
        if name not in self._fetches:
            path = RESOURCES["BatchSandbox"].path(namespace=namespace)
            fetch = self._context.kube.request("GET", path, params={"fieldSelector": f"metadata.name={bare}"})
            self._fetches[name] = asyncio.create_task(fetch)
            self._fetches[name].add_done_callback(lambda _: self._fetches.pop(name))
        listed = msgspec.json.decode(await self._fetches[name], type=_Listed).items
        return next((each["spec"] for each in listed if each["metadata"]["uid"] == job.uid), None)

    async def _retire(self, pod: str) -> None:
        stop_by = self._stop_by.setdefault(pod, time.monotonic() + STOP_SECONDS)
        try:
            is_stopping = time.monotonic() < stop_by and await self._executors.stop(self._address(pod))
        except (NoAnswer, Refusal):
            is_stopping = False  # the deletion ends it all the same
        if is_stopping:
            self._queue.add_after(pod, _SHORTEST_PAUSE_SECONDS)
        elif real := self._real(pod):
            await writes.delete(self._context.kube, "Pod", real)
