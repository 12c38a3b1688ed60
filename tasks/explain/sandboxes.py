"""How a sandbox came by its pool and its pods."""

from collections.abc import Iterable
from functools import cache
from itertools import dropwhile, islice, takewhile
from typing import Literal, NamedTuple

from ledger.audit.decisions import Life, Stage
from models.explanations import PodSource, PoolVerdict, SandboxExplanation
from models.records import BatchSandbox, Node, Pod
from scheduler.explain.choosing import pool_verdicts, rejudge_pools
from scheduler.state.sandbox_index import owner_of
from tasks.explain.inquiry import Inquiry

MOST_PODS = 50
# How far back to look for the pods that it no longer holds.
RECENT_EVENTS = 200

_Outcome = Literal["chosen", "named", "standalone", "waiting"]


class _Receipt(NamedTuple):
    stage: Stage[BatchSandbox]
    life: Life[BatchSandbox]  # one that takes in the stage

    def was_asked_by(self, revision: int) -> bool:
        """Whether the sandbox had been short of pods ever since that batch."""
        stages = dropwhile(lambda stage: stage != self.stage, self.life)
        short = takewhile(lambda stage: stage.record.missing > 0, islice(stages, 1, None))
        return self.stage.revision <= revision or any(stage.revision <= revision for stage in short)


def explain_sandbox(inquiry: Inquiry, name: str) -> SandboxExplanation:
    life, sandbox = inquiry.subject(BatchSandbox, "sandbox", name)
    recent = list(islice(life, RECENT_EVENTS))
    outcome, decisive = _decisive(life, sandbox)
    pools: list[PoolVerdict] = []
    if outcome == "chosen" and (detail := decisive.event.detail):
        pools = pool_verdicts(detail.get("scores", {}), detail.get("rejected", {}))
    elif outcome == "waiting" and decisive.event.type == "sandbox.waiting":
        with inquiry.recomputing(decisive.revision):
            pools = rejudge_pools(inquiry.state_after(decisive), decisive.record)
    receipts = {pod: _Receipt(stage, life) for stage in reversed(recent) for pod in _received(stage)}
    names = list(dict.fromkeys([*sandbox.pods, *receipts]))
    for pod in set(names[:MOST_PODS]) - receipts.keys():
        earlier = Life(inquiry.view, BatchSandbox, name, inquiry.last_handover(pod, recent[-1].revision))
        receipts[pod] = _Receipt(next(stage for stage in earlier if pod in _received(stage)), earlier)
    for stage in (recent[-1], decisive, *(receipt.stage for receipt in receipts.values())):
        if stage.pruned:
            inquiry.note_pruned(stage.record.request)

    @cache
    def is_bought(node: str, revision: int) -> bool:
        stage = Life(inquiry.view, Node, node, revision).last
        return bool(stage and stage.record.purchase)

    sources = [_source(inquiry, sandbox, pod, receipts[pod]) for pod in names[:MOST_PODS]]
    for source in sources:
        if source["node"]:
            source["bought"] = is_bought(source["node"], receipts[source["pod"]].stage.revision)
    return {
        "kind": "sandbox",
        **inquiry.conclude(life, _summary(sandbox, outcome, pools, life.end is None), inquiry.when(decisive)),
        "outcome": outcome,
        "pool": sandbox.pool,
        "replicas": sandbox.replicas,
        "missing": sandbox.missing,
        "message": sandbox.waiting.message if sandbox.waiting else None,
        "pools": pools,
        "pods": sources,
        "pod_count": len(names),
    }


def _decisive(life: Life[BatchSandbox], sandbox: BatchSandbox) -> tuple[_Outcome, Stage[BatchSandbox]]:
    """The event that gave the sandbox its pool, or last told it that none is eligible."""
    first = life.outset()
    if sandbox.pool is None and sandbox.pool_ref:
        return "waiting", next((each for each in life if each.event.type == "sandbox.waiting"), first)
    if sandbox.pool is None:
        return "standalone", first
    return "chosen" if first.record.pool_ref == "*" else "named", first


def _received(stage: Stage[BatchSandbox]) -> Iterable[str]:
    if stage.pruned:
        return stage.record.pods
    detail = stage.event.detail
    return detail["pods"] if detail and stage.event.type == "sandbox.allocated" else ()


def _source(inquiry: Inquiry, sandbox: BatchSandbox, name: str, receipt: _Receipt) -> PodSource:
    stages = _since_made_or_recycled(Life(inquiry.view, Pod, name, receipt.stage.revision))
    source: PodSource = {
        "pod": name,
        "origin": "unknown",
        "held": name in sandbox.pods,
        "received": inquiry.when(receipt.stage),
        "available": None,
        "recycled": any(stage.record.recycling for stage in stages),
        "node": stages[0].record.node if stages else None,
        "bought": False,
    }
    if not stages or receipt.stage.pruned:
        return source
    pod, available = stages[0].record, stages[0]
    for stage in takewhile(lambda stage: _is_free(stage.record) and stage.record.ready == pod.ready, stages):
        available = stage
    source["available"] = inquiry.when(available)
    claimant = pod.cause.sandbox if pod.cause else owner_of(pod)
    if (receipt.stage.event.detail or {}).get("inherited"):
        source["origin"] = "inherited"
    elif not receipt.was_asked_by(available.revision):
        source["origin"] = "warm"
    elif claimant == sandbox.name and not source["recycled"] and receipt.was_asked_by(stages[-1].revision):
        source["origin"] = "made"
    else:
        source["origin"] = "awaited"
    return source


def _since_made_or_recycled(life: Life[Pod]) -> list[Stage[Pod]]:
    """Newest first. The batch that handed the pod out may have taken it back too, which is left out."""
    stages: list[Stage[Pod]] = []
    for stage in life:
        if stages and not _is_free(stages[0].record):
            stages.clear()
        stages.append(stage)
        if len(stages) > 1 and stage.record.recycling:
            break
    return stages


def _is_free(pod: Pod) -> bool:
    return pod.node is not None and pod.recycling is None and pod.phase is None


def _summary(sandbox: BatchSandbox, outcome: _Outcome, pools: list[PoolVerdict], exists: bool) -> str:
    if outcome == "waiting" and sandbox.waiting is None:
        return f"Sandbox {sandbox.name} ended before a pool was chosen for it."
    if outcome == "waiting":
        return f"Sandbox {sandbox.name} {'has' if exists else 'had'} no pool, since none was eligible."
    if outcome == "standalone":
        how = "names no pool, so its pods are made from its own template"
    elif outcome == "named":
        how = f"named pool {sandbox.pool}"
    else:
        eligible = sum(each["score"] is not None for each in pools)
        why = ", the only eligible one" if eligible == 1 else f", the best of {eligible:,} eligible ones"
        how = f"was given pool {sandbox.pool}{why if pools else ''}"
    holding = f"It {'holds' if exists else 'held'} {len(sandbox.pods):,} of {sandbox.replicas:,} pods"
    returned = f", having given back {len(sandbox.released):,}" if sandbox.released else ""
    return f"Sandbox {sandbox.name} {how}. {holding}{returned}."
