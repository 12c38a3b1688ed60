"""The timer for pods that wait on an extender, whose answer can change while the cluster does not."""

from datetime import timedelta

from msgspec.structs import replace

from models.records import Pod
from scheduler.framework.cycle import Turn

_LONGEST_BACKOFF_SECONDS = 30


def take_due(turn: Turn) -> set[str]:
    """The pods to try again, if their time has come. That stops the timer."""
    state = turn.state
    if state.counters.retry_at is None or state.counters.retry_at > turn.now:
        return set()
    state.counters = replace(state.counters, retry_at=None)
    pods = state.all(Pod)
    pending = (pods[name] for _, names in state.index.pending.items() for name in names)
    return {pod.name for pod in pending if pod.waiting and pod.waiting.retry}


def set_timer(turn: Turn) -> None:
    """Called once, when the batch is decided."""
    state, counters = turn.state, turn.state.counters
    if counters.retry_at is not None:
        return
    if turn.wants_retry:
        backoff = min(2 * counters.retry_backoff_seconds or 1, _LONGEST_BACKOFF_SECONDS)
        # The batch's time is that of its start, so what failed calls took would eat up the pause.
        pause = timedelta(seconds=backoff + turn.calls.lost_seconds)
        state.counters = replace(counters, retry_at=turn.now + pause, retry_backoff_seconds=backoff)
    elif counters.retry_backoff_seconds and not state.index.awaiting_packer:
        state.counters = replace(counters, retry_backoff_seconds=0)
