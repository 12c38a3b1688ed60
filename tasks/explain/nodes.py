"""Why a node was bought, or who applied it."""

from collections import Counter

from ledger.audit.decisions import Life, Stage
from models.disruption import Move
from models.explanations import Bought, MoveAccount, NodeExplanation, Occasion, Staying
from models.headroom import Headroom
from models.labels import CAPACITY_TYPE, ZONE
from models.records import Node, Packing, Pod
from scheduler.explain.buying import next_cheapest, purchase_plan, recorded_fallback
from scheduler.explain.staying import why_it_stays
from scheduler.packing.wording import shortfall_text
from scheduler.state import ClusterState
from tasks.explain.inquiry import Inquiry, counted
from tasks.explain.moves import account, in_words


def explain_node(inquiry: Inquiry, name: str) -> NodeExplanation:
    life, node = inquiry.subject(Node, "node", name)
    decided: Occasion | None
    purchase = move = staying = None
    if node.purchase is None:
        first = life.outset()
        if first.pruned:
            inquiry.note_pruned()
        decided = inquiry.when(first)
        sender = f" by {decided['submitter']}" if decided and decided["submitter"] else ""
        summary = f"Node {name} was applied{sender}. Podstow did not buy it."
    else:
        decided = inquiry.occasion(node.purchase.revision, None)
        if node.purchase.revision > inquiry.view.oldest_revision:
            purchase = _purchase(inquiry, node.purchase.revision, _planned_name(life))
        else:
            inquiry.note_pruned()
            purchase = _pruned_purchase(inquiry, node)
        summary = _bought(life, node, purchase)
        if move := _move(inquiry, node, purchase):
            summary += f" {in_words(move)}"
        if life.end is None:
            staying = _staying(inquiry, node)
    return {
        "kind": "node",
        **inquiry.conclude(life, summary, decided),
        "outcome": "bought" if purchase else "applied",
        "planned": node.planned,
        "purchase": purchase,
        "move": move,
        "staying": staying,
    }


def _move(inquiry: Inquiry, node: Node, bought: Bought) -> MoveAccount | None:
    assert node.purchase is not None
    if node.purchase.retiring:
        return account(inquiry, node.purchase.retiring)
    for event in () if bought["pods"] else inquiry.events(node.purchase.revision):
        if isinstance(move := event.record, Move) and any(each.name == bought["node"] for each in move.new):
            return account(inquiry, move.name)
    return None


def _staying(inquiry: Inquiry, node: Node) -> Staying | None:
    revision = inquiry.view.revision
    with inquiry.optional("Why it is still there"):
        return why_it_stays(
            ClusterState(inquiry.snapshot(revision)), node, inquiry.now(), inquiry.config(revision)
        )
    return None


def purchase_for_pod(inquiry: Inquiry, packed: Stage[Pod]) -> Bought | None:
    name = packed.record.node
    assert name is not None
    if not packed.pruned:
        return _purchase(inquiry, packed.revision, name)
    node = Life(inquiry.view, Node, name, packed.revision).last
    return _pruned_purchase(inquiry, node.record) if node and node.record.purchase else None


def _planned_name(life: Life[Node]) -> str:
    """A node may arrive under another name than the one that it was bought under."""
    return str((life.outset().event.detail or {}).get("planned", life.name))


def _purchase(inquiry: Inquiry, revision: int, name: str) -> Bought:
    nodes, packings, pods, buffers = {}, {}, [], set()
    for event in inquiry.events(revision):
        record = event.record
        if event.type == "node.planned" and isinstance(record, Node):
            nodes[record.name] = record
        elif event.type == "packing.planned" and isinstance(record, Packing):
            packings[record.name] = record
        elif event.type == "pod.packed" and isinstance(record, Pod) and record.node == name:
            pods.append(record)
        elif isinstance(record, Headroom) and name in record.nodes:
            buffers.add(record.name)
    node = nodes[name]
    assert node.purchase is not None
    bought = _recorded(inquiry, node, packings[node.purchase.packing], pods)
    if buffers:
        bought["buffers"] = sorted(buffers)
    if buffers or not pods:  # it was not sized for these pods alone, or a move bought it
        return bought
    with inquiry.recomputing(revision):
        # Buying is the first thing that a batch does.
        before, names = ClusterState(inquiry.snapshot(revision - 1)), [pod.name for pod in pods]
        bought["next_cheapest"] = next_cheapest(before, node, names, inquiry.config(revision))
    return bought


def _pruned_purchase(inquiry: Inquiry, node: Node) -> Bought:
    """Its pods are not named: those on it now need not be those that it was bought for."""
    assert node.purchase is not None
    packing = Life(inquiry.view, Packing, node.purchase.packing).last
    return _recorded(inquiry, node, packing.record if packing else None, [])


def _recorded(inquiry: Inquiry, node: Node, packing: Packing | None, pods: list[Pod]) -> Bought:
    purchase = node.purchase
    assert purchase is not None
    specs = inquiry.specs(pod.spec for pod in pods)
    causes = {pod.name: pod.cause.request if pod.cause else pod.request for pod in pods}
    requests = Counter(filter(None, causes.values()))
    submitters = inquiry.submitters(requests)
    return {
        "node": node.name,
        "packing": purchase.packing,
        "node_pool": purchase.node_pool,
        "instance_type": purchase.instance_type,
        "zone": node.labels.get(ZONE),
        "capacity_type": node.labels.get(CAPACITY_TYPE),
        "price": purchase.price,
        "pods": [
            {"pod": pod.name, "requests": specs[pod.spec].requests, "request": causes[pod.name]}
            for pod in sorted(pods, key=lambda pod: pod.name)
        ],
        "requests": [
            {"request": request, "submitter": submitters[request], "pods": count}
            for request, count in requests.most_common()
        ],
        "pools": list(purchase.pools),
        "pool_count": purchase.pool_count,
        "claims": list(purchase.claims),
        "claim_count": purchase.claim_count,
        "next_cheapest": recorded_fallback(node, packing) if packing else None,
        "plan": purchase_plan(packing) if packing else None,
    }


def _bought(life: Life[Node], node: Node, bought: Bought) -> str:
    assert node.purchase is not None
    alias = f" as {bought['node']}" if bought["node"] != node.name else ""
    cause = ""
    if bought["pods"]:
        cause = f" for {counted(len(bought['pods']), 'pod')} that fitted on no node"
    if buffers := bought.get("buffers"):
        cause += f"{' and' if cause else ''} for the headroom of CapacityBuffer {', '.join(buffers)}"
    summary = f"Node {node.name} was bought{alias}{cause}."
    if (node.purchase.instance_type, node.purchase.price) != (bought["instance_type"], bought["price"]):
        summary += f" What came was {node.purchase.instance_type} at {node.purchase.price:g} an hour."
    if gaps := shortfall_text(node.allocatable, node.purchase.listed):
        summary += f" It came smaller than the catalog said ({gaps})."
    if node.purchase.unreported:
        verb = "never reported" if life.end else "has yet to report"
        summary += f" It {verb} {' and '.join(node.purchase.unreported)}."
    if life.end and life.end[1].type == "node.renamed" and life.end[1].detail:
        summary += f" It arrived as {life.end[1].detail['node']}."
    return summary
