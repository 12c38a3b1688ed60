"""The engine's entry points. `plan`, a dry run, a worker and a replay all come through here."""

from datetime import datetime

from msgspec.structs import replace

from models.batches import Batch, Changes, Outcome, Plan, Proposal, Request
from models.results import Result
from scheduler.config import Config
from scheduler.controllers import backoff
from scheduler.controllers.nodes import timers as fleet
from scheduler.controllers.nodes.purchase import buy
from scheduler.controllers.sandboxes import reconcile
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.framework.extenders.calls import Calls
from scheduler.framework.observer import NoteTaker, Observer
from scheduler.packing.options import narrow_options
from scheduler.placement import retries
from scheduler.placement.placer import Placer
from scheduler.placement.profiles import Profile
from scheduler.requests import outcomes
from scheduler.requests.apply import apply_request
from scheduler.state import ClusterState, journal

# Raise it when the same state and changes would give another plan.
ENGINE_VERSION = "1"

_SIMULATED = "simulated"


def decide(state: ClusterState, batch: Batch, config: Config, witness: Observer | None = None) -> Plan:
    """Decide one batch. The state is left changed, for the caller to commit or roll back."""
    with Calls(config.extenders, config.recorded_replies) as calls:
        cycle, verdicts = _run(state, batch, config, calls, witness)
    return Plan(
        revision=cycle.revision,
        counters=state.counters,
        events=list(journal.events(state.journal)),
        rows=journal.net_rows(state.journal),
        specs=state.made_specs,
        outcomes=verdicts,
        pack_at=_pack_at(state),
        wake_at=min(
            filter(
                None,
                (
                    reconcile.wake_at(state),
                    fleet.wake_at(state),
                    backoff.wake_at(state),
                    state.counters.retry_at,
                ),
            ),
            default=None,
        ),
        faults=cycle.faults + calls.faults(),
        extender_replies=calls.record,
    )


def propose(state: ClusterState, now: datetime, config: Config) -> Proposal:
    """Choose new nodes for the pods that wait for the packer. The state is left as it was."""
    try:
        return _proposal(state, config)
    finally:
        state.rollback()


def simulate(
    state: ClusterState, changes: Changes, now: datetime, config: Config, *, explain: bool = False
) -> Result:
    """What a request would be told if nothing else happened meanwhile. The state is left as it was."""
    observer = NoteTaker() if explain else None
    batch = Batch(now, (Request(_SIMULATED, changes),))
    calls = Calls(config.extenders, config.recorded_replies)
    try:
        while True:
            outcome = _run(state, batch, config, calls, observer)[1].get(_SIMULATED)
            if outcome and outcome.error:
                raise Forbidden(outcome.error)
            if outcome and outcome.result:
                if observer is not None:
                    outcome.result["explanations"] = observer.explanations
                return outcome.result
            state.pretend_commit()
            batch = Batch(now, proposal=_proposal(state, config))
    finally:
        state.rollback()
        calls.close()


def _profile(state: ClusterState, config: Config) -> Profile:
    return config.profile(state.settings.profile)


def _proposal(state: ClusterState, config: Config) -> Proposal:
    from scheduler.packing.proposal import make_proposal  # slow to import, and most runs buy nothing

    return make_proposal(state, _profile(state, config))


def _run(
    state: ClusterState,
    batch: Batch,
    config: Config,
    calls: Calls,
    observer: Observer | None,
) -> tuple[Cycle, dict[str, Outcome]]:
    cycle = Cycle(state, batch.now, calls=calls)
    verdicts: dict[str, Outcome] = {}
    # The proposal goes first: it was made for the cluster as it stood before these requests.
    if batch.proposal:
        buy(cycle, batch.proposal, _profile(state, config))
        if batch.requests:
            # Answer those who waited for it now: on a busy cluster, each batch may overturn its refusals.
            # No timer fires yet, since one of the requests may be a renewal.
            early = reconcile.Reconciler(cycle, timers=False)
            verdicts |= _settle(cycle, early, len(state.journal), config, observer)
    bought = len(state.journal)
    reconciler = reconcile.Reconciler(cycle)
    for request in batch.requests:
        verdicts[request.id] = _try_request(cycle, request, config)
        # The next request must not find a sandbox holding a pod that this one took away.
        reconciler.record_losses()
    fleet.expire(cycle)
    backoff.end_backoffs(cycle)
    verdicts |= _settle(cycle, reconciler, bought, config, observer, fleet.Releaser(cycle))
    for request_state in cycle.requests.values():
        state.put("request.packing", request_state.record(), request_state.id)
    retries.set_timer(cycle)
    return cycle, verdicts


def _settle(
    cycle: Cycle,
    reconciler: reconcile.Reconciler,
    since: int,
    config: Config,
    observer: Observer | None,
    releaser: fleet.Releaser | None = None,
) -> dict[str, Outcome]:
    """Allocate and place until nothing changes, then close the requests that do not wait for the packer."""
    state = cycle.state
    profile = _profile(state, config)
    placer = Placer(cycle, profile, observer)
    settled = -1
    while settled != len(state.journal):
        settled = len(state.journal)
        reconciler.step()
        placer.step()
        if releaser and settled == len(state.journal):
            releaser.step()
    narrow_options(state, state.journal[since:], profile)
    if not state.index.awaiting_packer:
        state.counters = replace(state.counters, pack_opened=None, pack_joined=None)

    done = {}
    cycle.reopen(outcomes.stirred(state))
    for request in sorted(cycle.requests.values(), key=lambda request: request.revision):
        if not outcomes.awaits_packer(state, request):
            if waited := state.get("OpenRequest", request.id):
                state.remove("request.done", waited, request.id)
            done[request.id] = Outcome("done", outcomes.result(state, request))
            del cycle.requests[request.id]
    return done


def _try_request(cycle: Cycle, request: Request, config: Config) -> Outcome:
    """Apply a request whole, or not at all."""
    savepoint = cycle.state.savepoint()
    request_state = RequestState(request.id, cycle.revision, warnings=list(request.changes.warnings))
    try:
        apply_request(cycle, request_state, request.changes, config)
    except Forbidden as cause:
        cycle.state.undo(savepoint)
        return Outcome("failed", error=str(cause))
    cycle.requests[request.id] = request_state
    return Outcome("packing")


def _pack_at(state: ClusterState) -> datetime | None:
    counters, settings = state.counters, state.settings
    if counters.pack_opened is None or counters.pack_joined is None:
        return None
    return min(counters.pack_joined + settings.pack_idle, counters.pack_opened + settings.pack_max)
