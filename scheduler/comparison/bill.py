"""What all the nodes of one plan cost, running or new, and which workloads they are for."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from models.labels import CAPACITY_TYPE
from models.records import InstanceType, Node, NodePool, Pod
from models.results import Result
from models.usual_labels import usual_labels
from scheduler.controllers.nodes.removal import is_in_use
from scheduler.controllers.owners import top_workload
from scheduler.packing.overlays import Overlays
from scheduler.packing.prices import quote
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import node_pools

SPARE = "(spare room and overhead)"


class NodeBill(NamedTuple):
    instance_type: str  # with the capacity type, unless that is on-demand
    price: float | None
    shares: dict[str, float]  # of the price, by workload
    is_running: bool
    is_empty: bool
    ends_when_empty: bool


@dataclass(slots=True)
class Bill:
    nodes: dict[str, NodeBill] = field(default_factory=dict)
    pods: Counter[str] = field(default_factory=Counter)  # by workload
    waiting: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # a message for each pod


def bill_of(state: ClusterState, result: Result) -> Bill:
    bill, pods = Bill(), state.all(Pod)
    owners = {name: _workload(pod, state) for name, pod in pods.items() if not pod.phase}
    bill.pods.update(owners.values())
    for node in state.all(Node).values():
        bill.nodes[node.name] = _node_bill(node, state, owners)
    for each in result["unschedulable"]:
        owner = owners[each["name"]] if each["kind"] == "Pod" else f"{each['kind']} {each['name']}"
        bill.waiting[owner].append(each["message"])
    for claim in result["allocations"]:
        bill.waiting[f"BatchSandbox {claim['sandbox']}"] += [claim["message"] or ""] * claim["missing"]
    return bill


def _workload(pod: Pod, state: ClusterState) -> str:
    spec = state.specs[pod.spec]
    if pod.pool:
        return f"Pool {pod.pool}"
    if pod.maker:
        return pod.maker.replace("/", " ", 1)
    if spec.controller and not spec.controller.startswith("Node/"):
        return " ".join(top_workload(spec, state))
    return f"Pod {pod.name}"


def _node_bill(node: Node, state: ClusterState, owners: dict[str, str]) -> NodeBill:
    kind, price, _ = quote(
        node, state.all(InstanceType), state.settings.node_fee, Overlays.of(state).in_force
    )
    if node.purchase:
        kind, price = node.purchase.instance_type, node.purchase.price
    if (capacity_type := usual_labels(node)[CAPACITY_TYPE]) != "on-demand":
        kind = f"{kind} ({capacity_type})"
    load = state.index.loads.get(node.name, NO_LOAD)
    # A pod pays for what it requests, so that one workload's row does not move with its neighbours.
    resources = ["cpu", "memory", *(name for name, used in load.requested.items() if "/" in name and used)]
    room = {name: max(node.allocatable.get(name, 0), load.requested.get(name, 0), 1) for name in resources}
    shares: dict[str, float] = defaultdict(float)
    for name in sorted(load.pods):
        requests = state.specs[state.all(Pod)[name].spec].requests
        shares[owners[name]] += sum(requests.get(each, 0) / whole for each, whole in room.items()) / len(room)
    shares[SPARE] = max(0, 1 - sum(shares.values()))
    pool = pool_name(node)
    ends = pool and not node.keep and node_pools(state).get(pool, NodePool("")).consolidate_after is not None
    return NodeBill(kind or "", price, shares, not node.purchase, not is_in_use(state, node.name), bool(ends))
