"""What every route needs: the runtime, and threads for the work that would block the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Request

from api.capacity import Capacity
from tasks.runtime import Runtime

T = TypeVar("T")


class Lane:
    """Threads for one kind of work."""

    def __init__(self, name: str, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=f"api-{name}")

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Context:
    def __init__(self, runtime: Runtime, capacity: Capacity | None = None) -> None:
        self.runtime = runtime
        self.capacity = capacity or Capacity()
        # Apart, so that a small request never queues behind large bodies, dry runs or long pages.
        # Together they stay below the size of the connection pool.
        self.quick = Lane("quick", 6)
        self.lists = Lane("lists", 3)
        self.heavy = Lane("heavy", 2)
        self.explanations = Lane("explanations", 1)  # each holds a whole cluster in memory
        self.stopping = False
        self.alarms: set[asyncio.Event] = set()  # one for each client that waits

    def release_waiters(self) -> None:
        """The server is stopping: answer those who wait with what there is."""
        self.stopping = True
        for alarm in self.alarms:
            alarm.set()

    def close(self) -> None:
        for lane in (self.quick, self.lists, self.heavy, self.explanations):
            lane.close()


def context_of(request: Request) -> Context:
    # Not a FastAPI dependency, which would be resolved anew for each request.
    context: Context = request.app.state.context
    return context
