"""Each pool's score or reasons, for a sandbox whose poolRef is "*"."""

from collections.abc import Mapping

from models.explanations import PoolVerdict
from models.records import BatchSandbox
from scheduler.controllers.sandboxes.choice import choose_pool
from scheduler.controllers.sandboxes.reconcile import pool_candidates
from scheduler.explain import Differs
from scheduler.state import ClusterState


def pool_verdicts(scores: Mapping[str, float], rejected: Mapping[str, dict[str, str]]) -> list[PoolVerdict]:
    """The chosen pool comes first, and those that came closest lead the rejected."""
    eligible: list[PoolVerdict] = [
        {"pool": pool, "score": scores[pool], "reasons": {}}
        for pool in sorted(scores, key=lambda pool: (-scores[pool], pool))
    ]
    return eligible + [
        {"pool": pool, "score": None, "reasons": rejected[pool]}
        for pool in sorted(rejected, key=lambda pool: (len(rejected[pool]), pool))
    ]


def rejudge_pools(state: ClusterState, sandbox: BatchSandbox) -> list[PoolVerdict]:
    """For a sandbox that was just told that no pool is eligible. Raises Differs."""
    choice = choose_pool(sandbox, pool_candidates(state, sandbox), state.settings.pool_profile)
    if choice.scores or not sandbox.waiting or choice.refusal().verdict != sandbox.waiting.verdict:
        raise Differs("the pools would give other reasons")
    return pool_verdicts({}, choice.rejected)
