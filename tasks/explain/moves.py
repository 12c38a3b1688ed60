"""A pod's or node's part in a move or a preemption. It rests on recorded facts alone."""

from ledger.audit.decisions import Life
from models.disruption import PURPOSES, Eviction, Move, MovedNode
from models.explanations import MoveAccount, MoveNode
from models.records import Pod
from tasks.explain.inquiry import Inquiry, counted


def account(inquiry: Inquiry, name: str) -> MoveAccount | None:
    """None if the move has been pruned."""
    if (last := Life(inquiry.view, Move, name).last) is None:
        return None
    move = last.record
    return {
        "name": move.name,
        "reason": move.reason,
        "phase": move.phase,
        "old": list(map(_node, move.old)),
        "new": list(map(_node, move.new)),
        "pods": move.pods,
        "saving": move.saving,
        "cause": move.cause or None,
    }


def _node(node: MovedNode) -> MoveNode:
    return {"name": node.name, "instance_type": node.instance_type, "price": node.price}


def in_words(move: MoveAccount) -> str:
    """What the move was for, and what it saved."""
    new = f" with {len(move['new']):,}" if move["new"] else ""
    what = f"{'replace' if new else 'retire'} {counted(len(move['old']), 'node')}{new}"
    start = f"Move {move['name']} set out to {what} {PURPOSES[move['reason']]}"
    if move["cause"]:
        return f"{start}, and failed: {move['cause']}."
    verb = ("save" if move["saving"] >= 0 else "add") + ("s" if move["phase"] == "Done" else "")
    return f"{start}, and {'' if move['phase'] == 'Done' else 'will '}{verb} {abs(move['saving']):g} an hour."


def part_of_pod(inquiry: Inquiry, life: Life[Pod]) -> tuple[str, MoveAccount | None]:
    """Sentences on the last move that took the pod off a node or brought it to one, and that move."""
    last = Life(inquiry.view, Eviction, life.name).last
    for stage in life:
        detail = stage.event.detail or {}
        if last and last.revision >= stage.revision and _left(last.record, stage.record):
            if last.record.reason == "Preemption":
                return _preempted(last.record), None
            return _told(inquiry, _evicted(last.record), last.record.move)
        if stage.event.type == "pod.spared":
            if "/" in detail["move"]:  # a preemptor, since a move has no namespace
                return f" It was to make way for {detail['move']}, but was spared: {detail['cause']}.", None
            return _told(inquiry, "Its eviction was called off.", detail["move"])
        if evicted := detail.get("evicted"):
            own = evicted == life.name
            before = Life(inquiry.view, Eviction, evicted, stage.revision).last
            origin = f" from {before.record.node}" if before else ""
            text = (
                f"It was evicted{origin}."
                if own
                else f"It took the place of {evicted}, which was moved{origin}."
            )
            return _told(inquiry, text, detail["move"])
    return "", None


def _left(eviction: Eviction, pod: Pod) -> bool:
    return eviction.time is not None and eviction.node == pod.node


def _preempted(eviction: Eviction) -> str:
    if eviction.phase == "Evicting":
        return f" It has been asked to leave {eviction.node}, so that {eviction.move} can take its place."
    return f" It was preempted on {eviction.node} by {eviction.move}."


def _evicted(eviction: Eviction) -> str:
    if eviction.phase == "Evicting":
        return f"It has been asked to leave {eviction.node}."
    successor = eviction.successor not in ("", eviction.name) and f", and {eviction.successor} took its place"
    return f"It was evicted from {eviction.node}{successor or ''}."


def _told(inquiry: Inquiry, text: str, name: str) -> tuple[str, MoveAccount | None]:
    move = account(inquiry, name)
    return f" {text} {in_words(move) if move else f'The record of move {name} has been pruned.'}", move
