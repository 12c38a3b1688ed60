"""The timer for pods that wait on an extender, whose answer can change while the cluster does not."""

from datetime import timedelta

from msgspec.structs import replace

from models.records import Pod
from scheduler.framework.cycle import Cycle

_LONGEST_BACKOFF_SECONDS = 30


def take_due(cycle: Cycle) -> set[str]:
    """The pods to try again, if their time has come. That stops the timer."""
    state = cycle.state
    if state.counters.retry_at is None or state.counters.retry_at > cycle.now:
        return set()
    state.counters = replace(state.counters, retry_at=None)
    pods = state.all(Pod)
    pending = (pods[name] for _, names in state.index.pending.items() for name in names)
    return {pod.name for pod in pending if pod.waiting and pod.waiting.retry}


def set_timer(cycle: Cycle) -> None:
    """Called once, when the batch is decided."""
    state, counters = cycle.state, cycle.state.counters
    if counters.retry_at is not None:
        return
    if cycle.wants_retry:
        backoff = min(2 * counters.retry_backoff_seconds or 1, _LONGEST_BACKOFF_SECONDS)
        # The batch's time is that of its start, so what failed calls took would eat up the pause.
        pause = timedelta(seconds=backoff + cycle.calls.lost_seconds)
        state.counters = replace(counters, retry_at=cycle.now + pause, retry_backoff_seconds=backoff)
    elif counters.retry_backoff_seconds and not state.index.awaiting_packer:
        state.counters = replace(counters, retry_backoff_seconds=0)
