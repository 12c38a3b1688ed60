"""Why a node must go, whatever that costs: an interruption, its age, or drift from its NodePool."""

from datetime import datetime

from models.disruption import Reason
from models.labels import (
    ALIASES,
    CAPACITY_TYPE,
    DRIFTED,
    INSTANCE_TYPE,
    NODE_POOL,
    OS,
    REGION,
    ZONE,
    aliases,
    karpenter_labels,
)
from models.records import InstanceType, Node, NodePool
from scheduler.state import ClusterState
from scheduler.state.index import pool_name
from scheduler.state.node_pools import fingerprints, node_pools
from scheduler.state.selectors import matches


def expires_at(state: ClusterState, node: Node) -> datetime | None:
    pool, bought = node_pools(state).get(pool_name(node) or ""), node.purchase and node.purchase.time
    return bought + pool.expire_after if bought and pool and pool.expire_after is not None else None


def forced_reason(state: ClusterState, node: Node, now: datetime) -> Reason | None:
    if node.purchase is None:
        return None
    if node.purchase.interrupted:
        return "Interruption"
    if (expiry := expires_at(state, node)) and expiry <= now:
        return "Expiry"
    if node.labels.get(DRIFTED) == "true":
        return "Drift"
    pool = node_pools(state).get(node.purchase.node_pool)
    return "Drift" if pool and _has_drifted(state, node, pool) else None


def _has_drifted(state: ClusterState, node: Node, pool: NodePool) -> bool:
    purchase = node.purchase
    assert purchase is not None
    cache = state.index.market_cache
    now = cache.get(key := f"fingerprints of {pool.name}") or cache.setdefault(key, fingerprints(pool))
    if purchase.template not in ("", now["template"]):
        return True
    # A node that never met the requirements would be replaced by its like, without end.
    if purchase.requirements in ("", now["requirements"]):
        return False
    listed = state.all(InstanceType).get(purchase.instance_type)
    # A node may be reported with fewer labels than it was planned with.
    labels = {OS: "linux", NODE_POOL: pool.name, INSTANCE_TYPE: purchase.instance_type} | pool.labels
    labels |= (listed.labels if listed else {}) | purchase.labels | node.labels
    unknown = {ZONE, REGION, CAPACITY_TYPE} - labels.keys()
    rules = tuple(each for each in pool.requirements if ALIASES.get(each.key, each.key) not in unknown)
    return not matches(rules, karpenter_labels(pool.node_class) | aliases(labels) | labels)
