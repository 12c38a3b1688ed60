"""Making a released pod fit for its next sandbox, under the strategies that keep the pod."""

from datetime import timedelta
from itertools import zip_longest

from msgspec.structs import replace

from models.records import Pod, Pool, Recycling
from scheduler.controllers.sandboxes.holdings import delete_pods, keeps_used_pods
from scheduler.framework.cycle import Cycle
from scheduler.state.sandbox_index import Role

# OpenSandbox's three tries, 30 seconds apart.
RESTART_TIMEOUT = timedelta(seconds=90)


def recycle_released(cycle: Cycle, pool: Pool) -> None:
    state = cycle.state
    released = state.sandbox_index.book(pool.name).names(Role.RELEASED)
    if not keeps_used_pods(state, pool):
        delete_pods(state, released, "released")
        return
    for name in released:
        pod = state.all(Pod)[name]
        if pool.recycle == "Restart" and state.settings.readiness == "Reported":
            restart = Recycling(cycle.now + RESTART_TIMEOUT, pod.restarts)
            state.put("pod.restarting", replace(pod, recycling=restart))
        else:
            state.put("pod.recycled", replace(pod, recycling=None), detail={"strategy": pool.recycle})


def has_restarted(pod: Pod, recycling: Recycling) -> bool:
    """Being ready proves nothing by itself: the report may have been made before the release."""
    if recycling.deadline is None or not pod.ready or not pod.restarts:
        return False
    return all(now > then for now, then in zip_longest(pod.restarts, recycling.restarts, fillvalue=0))


def end_restarts(cycle: Cycle) -> None:
    """Delete the pods whose restart is overdue, and free the rest if reports are no longer waited for."""
    state = cycle.state
    deadlines = state.sandbox_index.restart_deadlines
    for name in cycle.due(deadlines):
        delete_pods(state, [name], "restart timed out")
    while deadlines and state.settings.readiness == "Assumed":
        pod = state.all(Pod)[deadlines[0][1]]
        state.put("pod.recycled", replace(pod, recycling=None), detail={"strategy": "Restart"})
