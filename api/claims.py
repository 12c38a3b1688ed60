"""What a claim token may send, and what it is shown of a result. Whatever is not named here is closed."""

import msgspec
from fastapi import HTTPException
from msgspec.structs import asdict, replace

from models.batches import Changes
from models.claimants import Claimant
from models.records import BatchSandbox
from models.results import Result

_MAY_STATE = ("name", "replicas", "pool_ref", "labels", "expire_time", "release", "fail_fast", "gang")
_CLOSED = {name: default for name, default in asdict(BatchSandbox("")).items() if name not in _MAY_STATE}
_AS_WRITTEN = {
    "template": "spec.template",
    "has_task": "spec.taskTemplate",
    "uid": "metadata.uid",
    "created": "metadata.creationTimestamp",
    "inherited": "the annotation alloc-status",
    "inherited_recycled": "the annotation alloc-released",
}


def as_claims(changes: Changes, claimant: Claimant) -> Changes:
    """Raises a 403 for all that the body alone shows. The engine checks owners and caps."""
    for each in (*changes.apply, *changes.delete):
        if each.kind != BatchSandbox.__name__:
            raise _refusal(claimant, f"may only claim sandboxes, and {each.kind} {each.name} is none")
        if isinstance(each, BatchSandbox):
            _check(each, claimant)
    return replace(changes, claimant=claimant)


def _check(sandbox: BatchSandbox, claimant: Claimant) -> None:
    for field, default in _CLOSED.items():
        if getattr(sandbox, field) != default:
            written = _AS_WRITTEN.get(field, field)
            raise _refusal(claimant, f"may not send {written}, as BatchSandbox {sandbox.name} does")
    # Only a whole namespace lets "*" through, since no pool has that name.
    pool = f"{sandbox.name.partition('/')[0]}/{sandbox.pool_ref}"
    if not claimant.may_use(pool):
        raise _refusal(claimant, f"may not claim from {pool}, only from {claimant.reach}")


def _refusal(claimant: Claimant, what: str) -> HTTPException:
    return HTTPException(403, f"The token {claimant.name} {what}.")


def own_part(result_json: str) -> str:
    """Without the pods that the pool grew by, the nodes bought for those, and their victims."""
    whole = msgspec.json.decode(result_json)
    own = Result(
        placements=[],
        packings=[],
        allocations=whole["allocations"],
        unschedulable=[each for each in whole["unschedulable"] if each["kind"] == BatchSandbox.__name__],
        cost={"hourly": 0.0, "lower_bound": None},
        warnings=whole["warnings"],
        evictions=[],
    )
    return msgspec.json.encode(own).decode()
