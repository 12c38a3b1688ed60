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
from scheduler.framework.cycle import Forbidden, Ticket, Turn
from scheduler.framework.extenders.calls import Calls
from scheduler.framework.observer import NoteTaker, Witness
from scheduler.packing.options import narrow_options
from scheduler.placement import retries
from scheduler.placement.placer import Placer
from scheduler.placement.profiles import Profile
from scheduler.requests import outcomes
from scheduler.requests.apply import admit
from scheduler.state import ClusterState, journal

# Raise it when the same state and changes would give another plan.
ENGINE_VERSION = "1"

_SIMULATED = "simulated"


def decide(state: ClusterState, batch: Batch, config: Config, witness: Witness | None = None) -> Plan:
    """Decide one batch. The state is left changed, for the caller to commit or roll back."""
    with Calls(config.extenders, config.recorded_replies) as calls:
        turn, verdicts = _run(state, batch, config, calls, witness)
    return Plan(
        revision=turn.revision,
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
        faults=turn.faults + calls.faults(),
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
    witness = NoteTaker() if explain else None
    batch = Batch(now, (Request(_SIMULATED, changes),))
    calls = Calls(config.extenders, config.recorded_replies)
    try:
        while True:
            outcome = _run(state, batch, config, calls, witness)[1].get(_SIMULATED)
            if outcome and outcome.error:
                raise Forbidden(outcome.error)
            if outcome and outcome.result:
                if witness is not None:
                    outcome.result["explanations"] = witness.explanations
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
    witness: Witness | None,
) -> tuple[Turn, dict[str, Outcome]]:
    turn = Turn(state, batch.now, calls=calls)
    verdicts: dict[str, Outcome] = {}
    # The proposal goes first: it was made for the cluster as it stood before these requests.
    if batch.proposal:
        buy(turn, batch.proposal, _profile(state, config))
        if batch.requests:
            # Answer those who waited for it now: on a busy cluster, each batch may overturn its refusals.
            # No timer fires yet, since one of the requests may be a renewal.
            early = reconcile.Reconciler(turn, timers=False)
            verdicts |= _settle(turn, early, len(state.journal), config, witness)
    bought = len(state.journal)
    reconciler = reconcile.Reconciler(turn)
    for request in batch.requests:
        verdicts[request.id] = _admit(turn, request, config)
        # The next request must not find a sandbox holding a pod that this one took away.
        reconciler.record_losses()
    fleet.expire(turn)
    backoff.end_backoffs(turn)
    verdicts |= _settle(turn, reconciler, bought, config, witness, fleet.Releaser(turn))
    for ticket in turn.tickets.values():
        state.put("request.packing", ticket.record(), ticket.id)
    retries.set_timer(turn)
    return turn, verdicts


def _settle(
    turn: Turn,
    reconciler: reconcile.Reconciler,
    since: int,
    config: Config,
    witness: Witness | None,
    releaser: fleet.Releaser | None = None,
) -> dict[str, Outcome]:
    """Allocate and place until nothing changes, then close the tickets that do not wait for the packer."""
    state = turn.state
    profile = _profile(state, config)
    placer = Placer(turn, profile, witness)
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
    turn.reopen(outcomes.stirred(state))
    for ticket in sorted(turn.tickets.values(), key=lambda ticket: ticket.revision):
        if not outcomes.awaits_packer(state, ticket):
            if waited := state.get("OpenRequest", ticket.id):
                state.remove("request.done", waited, ticket.id)
            done[ticket.id] = Outcome("done", outcomes.result(state, ticket))
            del turn.tickets[ticket.id]
    return done


def _admit(turn: Turn, request: Request, config: Config) -> Outcome:
    """Apply a request whole, or not at all."""
    savepoint = turn.state.savepoint()
    ticket = Ticket(request.id, turn.revision, warnings=list(request.changes.warnings))
    try:
        admit(turn, ticket, request.changes, config)
    except Forbidden as cause:
        turn.state.undo(savepoint)
        return Outcome("failed", error=str(cause))
    turn.tickets[request.id] = ticket
    return Outcome("packing")


def _pack_at(state: ClusterState) -> datetime | None:
    counters, settings = state.counters, state.settings
    if counters.pack_opened is None or counters.pack_joined is None:
        return None
    return min(counters.pack_joined + settings.pack_idle, counters.pack_opened + settings.pack_max)
