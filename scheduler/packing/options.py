"""The fallback types of a packing, each of which must be able to hold every one of its nodes."""

from collections import Counter
from collections.abc import Iterable, Set

import numpy as np
from msgspec.structs import replace

from models.batches import ProposedNode
from models.disruption import Eviction
from models.headroom import Headroom
from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from models.records import InstanceType, Node, Packing, Pod
from models.specs import digest
from scheduler.framework.profile import Profile
from scheduler.packing.fitting import Fitting, Mix
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.market import Market
from scheduler.packing.variety import needed_offers, topped_up
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.journal import Entry
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import node_pools
from scheduler.state.placeholders import units_on
from scheduler.state.table import Ints, Mask

MOST_OPTIONS = 20


def substitutes(fitting: Fitting, row: int, mix: Mix) -> Ints:
    """The offers that hold these pods and could stand in for this one, cheapest first."""
    market = fitting.market
    return np.flatnonzero(holders_like(fitting, row, mix) & (market.settings == market.settings[row]))


def holders_like(fitting: Fitting, row: int, mix: Mix) -> Mask:
    """The offers that hold these pods, in this offer's domains wherever their rules count other pods."""
    mask = fitting.holding(mix)
    for key in {peers.key for pod in mix for peers in fitting.needs(pod).beyond_node}:
        codes = fitting.market.table.domains(key).codes
        mask = mask & (codes == codes[row])
    return mask


def meeting_min_values(
    fitting: Fitting, row: int, mix: Mix, options: tuple[str, ...], limits: PurchaseLimits
) -> tuple[str, ...]:
    """These options and any more that the pool's minValues needs. Empty if too few types hold the pods."""
    market, offer = fitting.market, fitting.market.offers[row]
    if not offer.pool.min_values:
        return options
    if not (holders := fitting.holding(mix))[row]:
        return ()
    needed = needed_offers(market, row, holders, limits)
    # Room under the limits is kept for the heaviest option, so no other may add to that.
    allowed = holders & limits.within(needed) & (market.settings == market.settings[row])
    others = [each for each in np.flatnonzero(allowed).tolist() if market.offers[each].type.name in options]
    kept = list(dict.fromkeys([*needed, *others]))[: max(MOST_OPTIONS, len(needed))]
    return tuple(market.offers[each].type.name for each in (row, *sorted(kept[1:])))


def mix_of(pods: Iterable[str], state: ClusterState) -> Counter[PodClass]:
    records, classes = state.all(Pod), state.index.classes
    return Counter(classes[records[name].spec] for name in pods)


def promised(node: str, state: ClusterState) -> Counter[PodClass]:
    """Its pods, those that a move holds room for, and its units of headroom."""
    index = state.index
    held = {each: each.nodes[node] for each in index.holds if node in each.nodes}
    held |= {PodClass(digest(unit), unit): count for unit, count in units_on(node, state)}
    return mix_of(index.loads.get(node, NO_LOAD).pods, state) + Counter(held)


def narrow_options(state: ClusterState, entries: list[Entry], profile: Profile) -> None:
    """Drop the options that are too small for a planned node, now that more pods have landed on it."""
    if not state.index.packed:
        return
    nodes = state.all(Node)
    landed = {event.record.node for event, _ in entries if type(event.record) is Pod and event.record.node}
    landed.update(
        filter(None, (event.record.held_node for event, _ in entries if type(event.record) is Eviction))
    )
    landed &= state.index.loads.keys()
    landed.update(*(event.record.nodes for event, _ in entries if type(event.record) is Headroom))
    planned = [nodes[name] for name in sorted(landed & nodes.keys()) if nodes[name].planned]
    fitting = None
    for node in planned:
        assert node.purchase is not None
        packing = state.all(Packing)[node.purchase.packing]
        if len(packing.options) == 1 or node.purchase.arrived:
            continue
        fitting = fitting or Fitting(state, profile)
        row = offer_row(fitting.market, node, packing.instance_type)
        rows = [] if row is None else substitutes(fitting, row, promised(node.name, state)).tolist()
        _keep(state, packing, {fitting.market.offers[each].type.name for each in rows})


def narrow_to_limits(state: ClusterState, market: Market) -> None:
    """Drop the options that could pass a limit, now that more nodes have been bought under it."""
    if not (limits := PurchaseLimits(state, market)):
        return
    awaited = [
        (node, packing)
        for name, packing in sorted(state.all(Packing).items())
        if len(packing.options) > 1
        for node in map(state.all(Node).__getitem__, sorted(state.index.packed.of(name)))
        if node.purchase and not node.purchase.arrived
    ]
    for node, packing in {packing.name: (node, packing) for node, packing in awaited}.values():
        rows = {name: row for name in packing.options if (row := offer_row(market, node, name)) is not None}
        own = rows.get(packing.instance_type)
        light = None if own is None else limits.no_heavier(own, len(awaited))
        _keep(state, packing, {name for name, row in rows.items() if light is not None and light[row]})


def offer_row(market: Market, planned: Node, instance_type: str) -> int | None:
    """The offer of this type in a planned node's pool, zone and capacity type."""
    assert planned.purchase is not None
    setting = planned.labels.get(ZONE), planned.labels[CAPACITY_TYPE]
    return market.find(
        ProposedNode(planned.purchase.node_pool, instance_type, *setting, (), (), planned.purchase.labels)
    )


def _keep(state: ClusterState, packing: Packing, able: Set[str]) -> None:
    pairs = zip(packing.options, packing.option_prices, strict=True)
    chosen = [name for name in packing.options if name in able or name == packing.instance_type]
    # The provider would refuse a node claim with fewer, and its node would never come.
    types, pool = state.all(InstanceType), node_pools(state).get(packing.node_pool)
    labels = {name: types[name].labels | {INSTANCE_TYPE: name} for name in packing.options if name in types}
    needed = topped_up(pool, chosen, labels) if pool else chosen
    kept = [pair for pair in pairs if pair[0] in needed]
    options, prices = zip(*kept, strict=True)
    state.put("packing.narrowed", replace(packing, options=options, option_prices=prices))
