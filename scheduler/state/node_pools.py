"""The NodePools as their policies leave them, and how many of their nodes may be disrupted."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import cast

from msgspec.structs import replace

from models.disruption import Budget, BudgetReason, NodePoolPolicy
from models.machines import EC2NodeClass, MeasuredSize
from models.records import InstanceType, Node, NodePool, Purchase
from models.specs import MAX_AMOUNT, digest
from scheduler.state import ClusterState
from scheduler.state.node_sizes import sized

_IMPLIED = {"default": NodePool("default")}

LAST_POOL_DELETED = (
    "The last NodePool is deleted, so an implicit one named default may now buy any type in the "
    "catalog, of any architecture and with no limit. maxHourlyCost: 0 stops all purchases"
)


def node_pools(state: ClusterState) -> dict[str, NodePool]:
    """By name. With no NodePool, one named default admits every type."""
    cache = state.index.market_cache
    if "pools" not in cache:
        policies = state.all(NodePoolPolicy)
        cache["pools"] = {
            name: replace(pool, **{field: getattr(policy, field) for field in policy.stated})
            if (policy := policies.get(name))
            else pool
            for name, pool in (state.all(NodePool) or _IMPLIED).items()
        }
    return cast("dict[str, NodePool]", cache["pools"])


def node_class(state: ClusterState, pool: NodePool) -> EC2NodeClass | None:
    return class_among(state.all(EC2NodeClass), pool)


def class_among(classes: Mapping[str, EC2NodeClass], pool: NodePool | None) -> EC2NodeClass | None:
    named = pool.node_class if pool else {}
    is_read = named.get("kind", EC2NodeClass.__name__) == EC2NodeClass.__name__
    return classes.get(named.get("name", "")) if is_read else None


def expected_type(state: ClusterState, purchase: Purchase) -> InstanceType | None:
    """A bought node's type, at the size that its node class gives it."""
    listed, pool = (
        state.all(InstanceType).get(purchase.instance_type),
        node_pools(state).get(purchase.node_pool),
    )
    return listed and sized(listed, class_among(state.all(EC2NodeClass), pool))


def size_basis(state: ClusterState, pool: NodePool, listed: InstanceType) -> str:
    own = node_class(state, pool)
    return digest([listed.allocatable, pool.node_class, own.sizing if own else ""])


def measured_size(state: ClusterState, pool: NodePool, instance_type: str) -> MeasuredSize | None:
    """None too if the catalog's size or the node class has changed since."""
    size = state.all(MeasuredSize).get(f"{pool.name}/{instance_type}")
    listed = size and state.all(InstanceType).get(instance_type)
    return size if size and listed and size.basis == size_basis(state, pool, listed) else None


def fingerprints(pool: NodePool) -> dict[str, str]:
    """The fields of a Purchase by which a later change to its pool is told."""
    template = pool.labels, pool.taints, pool.startup_taints, pool.node_class
    requirements = sorted((each.key, each.operator, sorted(each.values)) for each in pool.requirements)
    return {"template": digest(template), "requirements": digest(requirements)}


def is_running(node: Node, state: ClusterState) -> bool:
    return not node.planned or state.settings.readiness == "Assumed"


def _next_hit(budget: Budget, after: datetime) -> datetime:
    from croniter import croniter  # slow to import, and few NodePools have a schedule

    return croniter(budget.schedule, after.astimezone(UTC)).get_next(datetime)


def _windows(
    pool: NodePool, reason: BudgetReason, now: datetime
) -> Iterator[tuple[Budget, bool, datetime | None]]:
    """Each budget for this reason, whether it is in force, and when that may next change."""
    for budget in pool.budgets:
        if budget.reasons and reason not in budget.reasons:
            continue
        if budget.duration is None:
            yield budget, True, None
        else:
            hit = _next_hit(budget, now - budget.duration)
            yield budget, hit <= now, hit + budget.duration if hit <= now else hit


def most_disrupted(state: ClusterState, pool: NodePool, reason: BudgetReason, now: datetime) -> int:
    """The smallest of the budgets in force. A percentage is of the pool's running nodes."""
    members = state.index.in_pool.of(pool.name)
    size = len(members) - (
        len(members & state.index.planned) if state.settings.readiness == "Reported" else 0
    )
    in_force = (budget for budget, is_on, _ in _windows(pool, reason, now) if is_on)
    return min((budget.nodes.of(max(size, 1)) for budget in in_force), default=MAX_AMOUNT)


def budgets_change_at(pool: NodePool, reason: BudgetReason, now: datetime) -> datetime | None:
    return min((time for _, _, time in _windows(pool, reason, now) if time), default=None)
