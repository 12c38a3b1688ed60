"""Why a pod is where it is, or why it has no node."""

from itertools import takewhile
from typing import Literal

from ledger.audit.decisions import Life, Stage
from models.explanations import Bought, PodExplanation, Scoring, Wait
from models.gangs import Gang, title
from models.records import SETTINGS_NAME, Cluster, Node, Pod, Waiting
from scheduler.controllers.placer import GATED, had_no_attempt
from scheduler.disruption.preemption.nominations import ROOM_IS_HELD
from scheduler.explain import Differs
from scheduler.explain.scoring import recorded_scoring, rescore
from scheduler.explain.waiting import check_reasons, nearest_node, why_not_bought
from scheduler.framework import group_score
from scheduler.state import ClusterState
from tasks.explain.inquiry import Inquiry, counted
from tasks.explain.moves import part_of_pod
from tasks.explain.nodes import purchase_for_pod

_Outcome = Literal["placed", "packed", "bound", "waiting", "undecided", "moved"]


def explain_pod(inquiry: Inquiry, name: str) -> PodExplanation:
    life, pod = inquiry.subject(Pod, "pod", name)
    decisive = _decisive(life, pod)
    outcome, then = _outcome(decisive), decisive.record
    if decisive.pruned:
        inquiry.note_pruned(then.request)
    spec = inquiry.specs([pod.spec])[pod.spec]
    scoring = waiting = purchase = None
    if outcome == "placed":
        scoring = _scoring(inquiry, decisive)
        summary = _placed(scoring)
    elif outcome == "moved":
        cause = (decisive.event.detail or {}).get("cause", "a move held room for it there")
        summary = f"was placed on {then.node}, since {cause}"
    elif outcome == "packed" and decisive.pruned and _may_have_moved(inquiry, then):
        summary = f"was given {then.node} by a purchase or a move, and no node was scored for it"
    elif outcome == "packed":
        purchase, waiting = purchase_for_pod(inquiry, decisive), _earlier_wait(life, decisive)
        summary = _packed(then, purchase)
    elif outcome == "bound" and decisive.pruned:
        # A pod that was seated on a bought node and then reported there leaves the same record.
        summary = f"was reported on {then.node}, and no node was scored for it"
    elif outcome == "bound" and decisive.event.detail and "cause" in decisive.event.detail:
        summary = f"was bound to {then.node}, though another node had been chosen for it"
    elif outcome == "bound":
        summary = f"came bound to {then.node}, so no node was chosen for it"
    elif outcome == "waiting":
        waiting = _wait(inquiry, life, pod)
        summary = _waits(pod, gone=life.end is not None)
    elif decisive.event.type == "pod.evicted":
        summary = "was evicted, and does not come back"
    elif pod.stray:
        summary = "was made by Podstow, which no longer wants it or has lost its record, so it gets no node"
    elif pod.phase or spec.terminating or life.end:
        summary = "ended before it was given a node"
    else:
        summary = f"is left to another scheduler, {spec.scheduler_name}"
    summary = f"Pod {name} {summary}."
    summary += _part_in_gang(inquiry, decisive, pod)
    if pod.node != then.node:
        summary += f" That node arrived as {pod.node}."
    if pod.phase:
        summary += f" It has finished ({pod.phase}), and takes no room."
    part, move = part_of_pod(inquiry, life)
    summary += part
    was_judged = outcome in ("placed", "packed", "waiting") and not decisive.pruned
    return {
        "kind": "pod",
        **inquiry.conclude(life, summary, inquiry.when(decisive)),
        "outcome": outcome,
        "node": pod.node,
        "phase": pod.phase,
        "requests": spec.requests,
        "profile": inquiry.profile(decisive.revision, spec.scheduler_name) if was_judged else None,
        "scoring": scoring,
        "waiting": waiting,
        "purchase": purchase,
        "move": move,
    }


def _part_in_gang(inquiry: Inquiry, decisive: Stage[Pod], pod: Pod) -> str:
    if not (name := (decisive.event.detail or {}).get("gang")):
        return ""
    text = f" It got its node as a member of a gang, {title(name)}."
    last = Life(inquiry.view, Gang, name).last
    is_held = last is not None and pod.name in last.record.held and not pod.bound
    return f"{text} It is not bound until all the gang's nodes are ready." if is_held else text


def _may_have_moved(inquiry: Inquiry, pod: Pod) -> bool:
    """A pod that a move placed leaves the same record as one that its node was bought for."""
    view = inquiry.view
    node = Life(view, Node, pod.node or "", view.oldest_revision).last
    settings = Life(view, Cluster, SETTINGS_NAME, view.oldest_revision).last
    return bool((node and not node.record.purchase) or (settings and settings.record.consolidation == "Act"))


def _decisive(life: Life[Pod], pod: Pod) -> Stage[Pod]:
    """The event that gave the pod its node or its last verdict, or else the one with which it came."""

    def stands(stage: Stage[Pod]) -> bool:
        then = stage.record
        return (then.arrival, then.node is None, then.waiting) == (pod.arrival, pod.node is None, pod.waiting)

    for stage in takewhile(stands, life):
        decisive = stage
        if stage.event.type in ("pod.placed", "pod.packed", "pod.waiting", "pod.refused", "pod.bind_failed"):
            break
    return decisive


def _outcome(decisive: Stage[Pod]) -> _Outcome:
    pod = decisive.record
    if pod.node is None:
        return "waiting" if pod.waiting else "undecided"
    if pod.decision:
        return "placed"
    if decisive.event.type == "pod.placed":
        return "moved"
    return "bound" if pod.bound else "packed"


def _scoring(inquiry: Inquiry, placed: Stage[Pod]) -> Scoring:
    pod, revision = placed.record, placed.revision
    assert pod.node is not None and pod.decision is not None
    if not placed.pruned:
        with inquiry.recomputing(revision):
            if (batch := inquiry.batch(revision)) is None:
                raise Differs("a request of its batch is no longer stored")
            before = ClusterState(inquiry.snapshot(revision - 1))
            events = inquiry.events_through(revision, placed.event)
            return rescore(before, batch, inquiry.config(revision), events)
    return recorded_scoring(pod.node, pod.decision)


def _recorded_wait(waiting: Waiting) -> Wait:
    return {
        "message": waiting.message,
        "reasons": waiting.reasons,
        "nearest": None,
        "nearest_now": None,
        "packing": waiting.packing,
        "refusal": why_not_bought(waiting),
    }


def _earlier_wait(life: Life[Pod], packed: Stage[Pod]) -> Wait | None:
    earlier = (stage.record.waiting for stage in life if stage.revision < packed.revision)
    waiting = next(earlier, None)
    return _recorded_wait(waiting) | {"packing": False} if waiting else None


def _wait(inquiry: Inquiry, life: Life[Pod], pod: Pod) -> Wait:
    assert pod.waiting is not None
    wait, now = _recorded_wait(pod.waiting), inquiry.view.revision
    if had_no_attempt(pod.waiting) or pod.is_parked or pod.waiting.gang:
        return wait
    # The packer's refusal comes later, and the nodes are not asked again for it.
    tried = next((stage for stage in life if stage.event.type == "pod.waiting"), None)
    if tried:
        with inquiry.recomputing(tried.revision):
            state, config = inquiry.state_after(tried), inquiry.config(tried.revision)
            check_reasons(state, tried.record, config)
            wait["nearest"] = nearest_node(state, tried.record, config)
    else:
        inquiry.note_pruned(pod.request)
    if life.end is None:
        # An attempt that gives the same reasons leaves no event, though the amounts may have changed.
        with inquiry.optional("The nearest node by now"):
            wait["nearest_now"] = nearest_node(ClusterState(inquiry.snapshot(now)), pod, inquiry.config(now))
    return wait


def _placed(scoring: Scoring) -> str:
    winner, *others = scoring["ranking"]
    start = f"was placed on {winner['node']}"
    if not others:
        return f"{start}, the only node that passed the filters"
    second = others[0]
    preferred = winner["scores"].get(group_score.NAME, 0) > second["scores"].get(group_score.NAME, 0)
    if preferred or winner["total"] < second["total"]:
        return f"{start}, which its placement groups put ahead of {second['node']} whatever the scores"
    if winner["total"] == second["total"]:
        return f"{start}, which tied with {second['node']} at {winner['total']:,} and won the tie-break"
    return f"{start}, which scored {winner['total']:,} against {second['total']:,} for {second['node']}"


def _packed(pod: Pod, purchase: Bought | None) -> str:
    others = len(purchase["pods"]) - 1 if purchase else 0
    company = f" and {counted(others, 'other pod')}" if others > 0 else ""
    return f"fitted on no node, so {pod.node} was bought for it{company}"


def _waits(pod: Pod, *, gone: bool) -> str:
    assert pod.waiting is not None
    verb = "was still waiting when it was deleted" if gone else "is waiting"
    if pod.waiting == GATED:
        return f"{verb}: it has scheduling gates"
    if pod.held_by:
        return f"{verb}: {pod.held_by} holds it back, so no node is tried or bought for it"
    if had_no_attempt(pod.waiting):
        return f"{verb}: the API server would refuse to create it"
    if pod.is_parked:
        return f"{verb}: its placement could not be carried out" + (
            "" if gone else ", and it will be tried again"
        )
    if pod.waiting.gang and not pod.waiting.preemption.startswith(ROOM_IS_HELD):
        told = pod.waiting.refusal.partition(". ")[0] or pod.waiting.verdict.partition(": ")[2]
        if pod.waiting.packing:
            told = f"its gang, {title(pod.waiting.gang)}, lacks room, and the packer has yet to answer"
        return f"{verb}: {told[:1].lower()}{told[1:].removesuffix('.')}"
    if pod.waiting.retry:
        return f"{verb}: an extender stands in its way"
    purchase = "the packer has yet to answer" if pod.waiting.packing else "none can be bought"
    if preemption := pod.waiting.preemption.removesuffix("."):
        if preemption.startswith(ROOM_IS_HELD):
            return f"{verb}: {preemption}"
        return f"{verb}: no node takes it, and {purchase}. Preemption does not help: {preemption}"
    return f"{verb}: no node takes it, and {purchase}"
