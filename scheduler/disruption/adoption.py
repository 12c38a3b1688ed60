"""Makes a node that something else launched a bought one, so that it may be moved and released."""

from msgspec.structs import replace

from models.records import InstanceType, Launch, Node, NodePool, Packing
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.packing.market import daemon_charges
from scheduler.packing.overlays import Overlays
from scheduler.packing.prices import quote
from scheduler.state import ClusterState
from scheduler.state.bridging import is_observed
from scheduler.state.index import pool_name
from scheduler.state.node_pools import fingerprints, node_pools
from scheduler.state.table import NodeTable


def adopt_launched(cycle: Cycle, request: RequestState, reports: list[Launch]) -> None:
    nodes, launches = cycle.state.all(Node), {each.name: each.id for each in reports}
    request.warnings += [f"Launch {name}: no node has that name" for name in launches if name not in nodes]
    if running := [nodes[name] for name in launches if name in nodes and not nodes[name].purchase]:
        unpriced = adopt(cycle, running, launches, request.id)
        request.warnings += [f"Node {name} is not adopted: {lack}" for name, lack in unpriced.items()]


def advises_on_others(state: ClusterState) -> bool:
    """An observer buys nothing, so its advice is about the nodes that Karpenter bought."""
    return is_observed(state) and bool(state.all(NodePool) and state.all(InstanceType))


def suppose_handover(cycle: Cycle) -> None:
    """For an observer, make every pod and each NodePool's nodes ours. The caller must undo it."""
    state = cycle.state
    if advises_on_others(state):
        state.put("cluster.applied", replace(state.settings, scheduler_names=()))
        others = (node for _, node in sorted(state.all(Node).items()) if not node.purchase)
        adopt(cycle, [node for node in others if pool_name(node) in state.all(NodePool)])


def adopt(
    cycle: Cycle, nodes: list[Node], launches: dict[str, str] | None = None, request: str | None = None
) -> dict[str, str]:
    """Each at the catalog's price, in the NodePool that its label names, or else the first by weight.

    Its age and drift count from now. Gives the nodes that have no price, and why.
    """
    state, pools, unpriced = cycle.state, node_pools(cycle.state), {}
    first = min(pools.values(), key=lambda pool: (-pool.weight, pool.name))
    packings: dict[object, str] = {}
    for node, charge in zip(nodes, daemon_charges(state, NodeTable(nodes, {})), strict=True):
        kind, price, lack = quote(
            node, state.all(InstanceType), state.settings.node_fee, Overlays.of(state).in_force
        )
        if kind is None or price is None:
            unpriced[node.name] = lack
            continue
        pool = pools.get(pool_name(node) or "", first)
        # Revision 0 is before every request, so that no result lists it as a purchase.
        if (key := (pool.name, kind, price)) not in packings:
            name = packings[key] = cycle.fresh_name("Packing", "packing")
            packing = Packing(name, pool.name, kind, (kind,), price, 0, "adopted", price, 0, None, (price,))
            state.put("packing.adopted", packing, request)
        purchase = replace(
            charge,
            packing=packings[key],
            node_pool=pool.name,
            instance_type=kind,
            price=price,
            arrived=True,
            launch=(launches or {}).get(node.name, ""),
            time=cycle.now,
            **fingerprints(pool),
        )
        state.put("node.adopted", replace(node, purchase=purchase), request)
    return unpriced
