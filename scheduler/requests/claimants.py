"""Holds a claim token's request to its own sandboxes and its caps.

The API has checked what the body alone shows. What depends on the cluster is checked here, where requests
are decided one after another, so that claims sent at once cannot pass a cap together.
"""

from datetime import timedelta

from msgspec.structs import replace

from models.batches import Changes
from models.claimants import Claimant
from models.records import BatchSandbox
from scheduler.controllers.sandboxes.apply import CLAIM_LABEL
from scheduler.controllers.sandboxes.demand import ending, rises
from scheduler.framework.cycle import Cycle, Forbidden, RequestState

# A client works out the expiry by its own clock, so a little too much is cut rather than refused.
_CLOCK_SKEW = timedelta(seconds=5)


def confine(cycle: Cycle, request: RequestState, changes: Changes, claimant: Claimant) -> Changes:
    """The changes as they are to be carried out. Raises Forbidden."""
    request.owner, stored, own = claimant.name, cycle.state.all(BatchSandbox), []
    for reference in changes.delete:
        if reference.name in stored and stored[reference.name].owner == claimant.name:
            own.append(reference)
        else:
            request.warnings.append(f"BatchSandbox {reference.name} was not deleted: this token has none.")
    claims = (_as_owned(cycle, each, claimant) for each in changes.apply if isinstance(each, BatchSandbox))
    return Changes(tuple(claims), tuple(own), claimant=claimant)


def _as_owned(cycle: Cycle, sandbox: BatchSandbox, claimant: Claimant) -> BatchSandbox:
    before = cycle.state.all(BatchSandbox).get(sandbox.name)
    if before and before.owner != claimant.name:
        # The client knows by the label's name that its own sandbox has gone.
        lacks = f" with this {CLAIM_LABEL} label" if CLAIM_LABEL in sandbox.labels else ""
        raise Forbidden(f"BatchSandbox {sandbox.name} already exists, and this token did not make it{lacks}.")
    expiry, standing = sandbox.expire_time, before.expire_time if before else None
    if claimant.max_ttl is not None:
        latest = cycle.now + claimant.max_ttl
        if expiry is None or expiry == standing:
            expiry = standing or latest
        elif expiry <= latest + _CLOCK_SKEW:
            expiry = min(expiry, latest)
        else:
            asked, allowed = (expiry - cycle.now).total_seconds(), claimant.max_ttl.total_seconds()
            raise Forbidden(
                f"BatchSandbox {sandbox.name}: spec.expireTime is {asked:,.0f} s away, and the token "
                f"{claimant.name} allows {allowed:,.0f} s. Ask for less, and renew."
            )
    return replace(sandbox, owner=claimant.name, expire_time=expiry)


def check_cap(cycle: Cycle, claimant: Claimant, since: int) -> None:
    """A token that an operator has put over its cap can still renew, and give back."""
    demand = cycle.state.sandbox_index.demand_by_owner[claimant.name]
    if claimant.max_pods is None or demand <= claimant.max_pods:
        return
    if (rise := sum(rises(cycle, since).values())) <= 0:
        return
    demand -= sum(each.demand for each in ending(cycle) if each.owner == claimant.name)
    if demand > claimant.max_pods:
        raise Forbidden(
            f"The token {claimant.name} is at its cap on pods: it may hold {claimant.max_pods:,}, "
            f"holds or waits for {demand - rise:,}, and asks for {rise:,} more."
        )
