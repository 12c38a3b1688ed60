"""The engine's entry points. `plan`, a dry run, a worker and a replay all come through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from msgspec.structs import replace

from models.batches import BEFORE_ANY_SEARCH, Batch, Changes, Outcome, Plan, Proposal, Request
from models.results import Result
from scheduler.config import Config
from scheduler.controllers import Controller, retries
from scheduler.controllers.backoff import Backoffs
from scheduler.controllers.gangs.buying import take_gangs
from scheduler.controllers.gangs.controller import Gangs
from scheduler.controllers.headroom.buffers import Buffers
from scheduler.controllers.nodes.purchase import buy
from scheduler.controllers.nodes.shortcuts import Shortcuts
from scheduler.controllers.nodes.timers import Launches, Releaser
from scheduler.controllers.placer import Placer
from scheduler.controllers.quotas.holding import Quotas, withdraw_excess
from scheduler.controllers.quotas.status import QuotaStatuses
from scheduler.controllers.sandboxes.reconcile import Sandboxes
from scheduler.controllers.volumes import Volumes
from scheduler.controllers.workloads import Workloads
from scheduler.disruption.moves import Moves
from scheduler.disruption.preemption.controller import Preemption
from scheduler.disruption.preemption.gangs import make_room
from scheduler.disruption.preemption.nominations import Nominations
from scheduler.disruption.preemption.reclaiming import Reclaiming
from scheduler.disruption.starting import take_search
from scheduler.disruption.successors import Successors
from scheduler.disruption.watch import Watch, search_at
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.framework.extenders.calls import Calls
from scheduler.framework.observer import NoteTaker, Observer
from scheduler.packing.options import narrow_options
from scheduler.requests import outcomes
from scheduler.requests.apply import apply_request
from scheduler.state import ClusterState, journal
from scheduler.state.index import MARKET_KINDS
from scheduler.state.placeholders import awaits_packer, placeholders

# Raise it when the same state and changes would give another plan.
ENGINE_VERSION = "2"

_SIMULATED = "simulated"


def decide(state: ClusterState, batch: Batch, config: Config, witness: Observer | None = None) -> Plan:
    """Decide one batch. The state is left changed, for the caller to commit or roll back."""
    with Calls(config.extenders, config.recorded_replies) as calls:
        cycle = Cycle(state, batch.now, config.profile_of, witness, calls=calls)
        verdicts, wake_at = _run(cycle, batch, config)
    return Plan(
        revision=cycle.revision,
        counters=state.counters,
        events=list(journal.events(state.journal)),
        rows=journal.net_rows(state.journal),
        specs=state.made_specs,
        outcomes=verdicts,
        pack_at=_first(_buy_at(state), search_at(state)),
        wake_at=wake_at,
        faults=cycle.faults + calls.faults(),
        extender_replies=calls.record,
    )


def propose(state: ClusterState, now: datetime, config: Config) -> Proposal:
    """Choose new nodes for the pods that wait, or search for moves if that has been due for longer.

    The state is left as it was.
    """
    try:
        if is_time_to_search(state, now):
            from scheduler.disruption.consolidation.search import search  # as slow to import as the packer

            with placeholders(state):
                return search(Cycle(state, now, config.profile_of))
        return _proposal(state, config)
    finally:
        state.rollback()


def is_time_to_search(state: ClusterState, now: datetime) -> bool:
    due = search_at(state)
    return due is not None and due <= min(now, _buy_at(state) or now)


class Loop:
    """Drives a cluster on a clock that it is given, as the workers do on the real one."""

    def __init__(self, state: ClusterState, config: Config) -> None:
        self.state = state
        self._config = config
        self._pack_at: datetime | None = None
        self.due_at: datetime | None = None  # when it next has something to do, even with no request

    def step(self, now: datetime, requests: tuple[Request, ...] = ()) -> Plan:
        """Decide and commit one batch. Thinking takes no time on this clock."""
        is_due = self._pack_at is not None and self._pack_at <= now
        proposal = propose(self.state, now, self._config) if is_due else None
        plan = decide(self.state, Batch(now, requests, proposal), self._config)
        self.state.commit()
        self._pack_at, self.due_at = plan.pack_at, _first(plan.pack_at, plan.wake_at)
        return plan


def _first(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def simulate(
    state: ClusterState, changes: Changes, now: datetime, config: Config, *, explain: bool = False
) -> Result:
    """What a request would be told if nothing else happened meanwhile. The state is left as it was."""
    with simulated(state, changes, now, config, explain=explain) as result:
        return result


@contextmanager
def simulated(
    state: ClusterState, changes: Changes, now: datetime, config: Config, *, explain: bool = False
) -> Iterator[Result]:
    """As `simulate`, but the state is as the request leaves it until the block ends."""
    observer = NoteTaker() if explain else None
    batch = Batch(now, (Request(_SIMULATED, changes),))
    calls = Calls(config.extenders, config.recorded_replies)
    try:
        while True:
            cycle = Cycle(state, now, config.profile_of, observer, calls=calls)
            outcome = _run(cycle, batch, config)[0].get(_SIMULATED)
            if outcome and outcome.error:
                raise Forbidden(outcome.error)
            if outcome and outcome.result:
                if observer is not None:
                    outcome.result["explanations"] = observer.explanations
                yield outcome.result
                return
            state.pretend_commit()
            batch = Batch(now, proposal=_proposal(state, config))
    finally:
        state.rollback()
        calls.close()


def _proposal(state: ClusterState, config: Config) -> Proposal:
    from scheduler.packing.proposal import make_proposal  # slow to import, and most runs buy nothing

    if state.index.has_gang_with_the_packer:
        from scheduler.controllers.gangs.proposing import propose_with_gangs

        return propose_with_gangs(Cycle(state, BEFORE_ANY_SEARCH, config.profile_of))
    with placeholders(state, missing=True):
        return make_proposal(state, config.profile(state.settings.profile))


def _run(cycle: Cycle, batch: Batch, config: Config) -> tuple[dict[str, Outcome], datetime | None]:
    """Gives the outcomes, and when to decide again even with no request."""
    state, proposal = cycle.state, batch.proposal
    verdicts: dict[str, Outcome] = {}
    # A proposal goes first, since it was made for the cluster as it stood before these requests. But
    # nothing is bought at a price, or under a limit, that one of them changes.
    # A move waits for the requests, since one of them may forbid it.
    if (
        proposal
        and not proposal.search
        and not any(_changes_the_market(each.changes) for each in batch.requests)
    ):
        _take(cycle, proposal)
        proposal = None
        if batch.requests:
            # Answer those who waited for it now: on a busy cluster, each batch may overturn its refusals.
            # No timer fires yet, since one of the requests may be a renewal.
            cycle.timers_fire = False
            verdicts |= _settle(cycle, _controllers(cycle, Sandboxes(cycle)), len(state.journal))
            cycle.timers_fire = True
    start, sandboxes = len(state.journal), Sandboxes(cycle)
    for request in batch.requests:
        verdicts[request.id] = _try_request(cycle, request, config)
        # The next request must not find a sandbox holding a pod that this one took away.
        sandboxes.record_losses()
    cycle.applied = range(start, len(state.journal))
    if proposal:
        withdraw_excess(cycle)
        _take(cycle, proposal)
    controllers = _controllers(cycle, sandboxes)
    verdicts |= _settle(cycle, controllers, start)
    for waiting in cycle.requests.values():
        state.put("request.packing", waiting.record(), waiting.id)
    retries.set_timer(cycle)
    return verdicts, _first(*(each.wake_at() for each in controllers))


def _take(cycle: Cycle, proposal: Proposal) -> None:
    take_gangs(cycle, proposal, make_room)  # like any pod, a member may take the room of headroom
    with placeholders(cycle.state, missing=not proposal.search):
        (take_search if proposal.search else buy)(cycle, proposal)


def _changes_the_market(changes: Changes) -> bool:
    kinds = {each.__name__ for each in MARKET_KINDS}
    return (
        changes.clear
        or any(each.kind in kinds for each in changes.delete)
        or any(isinstance(each, MARKET_KINDS) for each in changes.apply)
    )


def _controllers(cycle: Cycle, sandboxes: Sandboxes) -> list[Controller]:
    """In the order of their steps: what removes pods, what makes them, what places them, what ends nodes."""
    return [
        Launches(cycle),
        Backoffs(cycle),
        Workloads(cycle),
        sandboxes,
        Quotas(cycle),
        Volumes(cycle),
        Successors(cycle),
        Nominations(cycle),
        gangs := Gangs(cycle),
        Placer(cycle, gangs.in_turn),
        Preemption(cycle),
        Reclaiming(cycle),
        Buffers(cycle),
        Moves(cycle),
        Shortcuts(cycle),
        Releaser(cycle),
        Watch(cycle),
        QuotaStatuses(cycle),
    ]


def _settle(cycle: Cycle, controllers: list[Controller], since: int) -> dict[str, Outcome]:
    """Step the controllers until nothing changes, then close the requests that do not wait for the packer."""
    state, profile = cycle.state, cycle.profile
    settled = -1
    while settled != len(state.journal):
        settled = len(state.journal)
        for controller in controllers:
            if not controller.waits_for_the_others or settled == len(state.journal):
                controller.step()
    narrow_options(state, state.journal[since:], profile)
    if not (state.index.awaiting_packer or awaits_packer(state)):
        state.counters = replace(state.counters, pack_opened=None, pack_joined=None)

    done = {}
    cycle.reopen(outcomes.stirred(state))
    for request in sorted(cycle.requests.values(), key=lambda request: request.revision):
        if not outcomes.awaits_packer(state, request):
            if waited := state.get("OpenRequest", request.id):
                state.remove("request.done", waited, request.id)
            done[request.id] = Outcome("done", outcomes.result(state, request, profile))
            del cycle.requests[request.id]
    return done


def _try_request(cycle: Cycle, request: Request, config: Config) -> Outcome:
    """Apply a request whole, or not at all."""
    request_state = RequestState(request.id, cycle.revision, warnings=list(request.changes.warnings))
    try:
        with cycle.state.trial() as trial:
            apply_request(cycle, request_state, request.changes, config)
            trial.keep()
    except Forbidden as cause:
        return Outcome("failed", error=str(cause))
    cycle.requests[request.id] = request_state
    return Outcome("packing")


def _buy_at(state: ClusterState) -> datetime | None:
    counters, settings = state.counters, state.settings
    if counters.pack_opened is None or counters.pack_joined is None:
        return None
    return min(counters.pack_joined + settings.pack_idle, counters.pack_opened + settings.pack_max)
