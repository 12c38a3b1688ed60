"""What else could have been bought for a node's pods."""

from collections.abc import Sequence

import numpy as np

from models.explanations import Alternative, PurchasePlan
from models.labels import CAPACITY_TYPE, ZONE
from models.records import Node, Packing
from scheduler.config import Config
from scheduler.explain import Differs
from scheduler.packing.fitting import Fitting
from scheduler.packing.options import holders_like, mix_of, offer_row
from scheduler.state import ClusterState


def next_cheapest(
    before: ClusterState, node: Node, pods: Sequence[str], config: Config
) -> Alternative | None:
    """The cheapest other type that holds these pods, in the state that the node's batch began with.

    NodePools of the same weight go first, as they did for the packer. Raises Differs.
    """
    assert node.purchase is not None
    fitting, mix = Fitting(before, config.profile(before.settings.profile)), mix_of(pods, before)
    offers, own = fitting.market.offers, offer_row(fitting.market, node, node.purchase.instance_type)
    if own is None or not (holders := holders_like(fitting, own, mix))[own]:
        raise Differs(f"{node.purchase.instance_type} would not be offered for these pods")
    bought = offers[own]
    others = [row for row in np.flatnonzero(holders).tolist() if offers[row].type.name != bought.type.name]
    if not others:
        return None
    row = min(
        others,
        key=lambda row: (
            offers[row].pool.weight != bought.pool.weight,
            offers[row].price,
            offers[row].setting != bought.setting,
        ),
    )
    offer = offers[row]
    return {
        "instance_type": offer.type.name,
        "price": offer.price,
        "node_pool": offer.pool.name,
        "zone": offer.zone,
        "capacity_type": offer.capacity_type,
        "within_limits": bool(fitting.affordable[row]),
    }


def recorded_fallback(node: Node, packing: Packing) -> Alternative | None:
    """The cheapest other type among those that the packing lists."""
    listed = zip(packing.option_prices, packing.options, strict=False)
    if not (others := [(price, name) for price, name in listed if name != packing.instance_type]):
        return None
    price, name = min(others)
    return {
        "instance_type": name,
        "price": price,
        "node_pool": packing.node_pool,
        "zone": node.labels.get(ZONE),
        "capacity_type": node.labels.get(CAPACITY_TYPE),
        "within_limits": True,
    }


def purchase_plan(packing: Packing) -> PurchasePlan:
    cost, bound = packing.plan_cost, packing.lower_bound
    gap = round(max(0.0, cost / bound - 1), 9) if bound else None
    plan: PurchasePlan = {
        "packer": packing.packer,
        "cost": cost,
        "pods": packing.plan_pods,
        "lower_bound": bound,
        "gap": gap,
    }
    if packing.preference_cost:
        plan["preference_cost"] = packing.preference_cost
    return plan
