"""Turns a guess into a move: the filters say who may have the free room, and the packer houses the rest."""

from copy import copy

from models.batches import ProposedMove, ProposedNode
from models.records import Pod
from models.specs import Selector
from scheduler.disruption.consolidation.fleet import Candidate, Fleet, Lot
from scheduler.packing.cost.packer import pack_cheapest
from scheduler.packing.fitting import Mix
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.options import meeting_min_values, mix_of, promised
from scheduler.packing.problem import make_problem
from scheduler.packing.proposal import churn_fee, lay_out
from scheduler.packing.soft_rules import soft_rules
from scheduler.packing.units import form_units
from scheduler.packing.variety import within_limits
from scheduler.state.table import Mask


def plan_move(
    fleet: Fleet, nodes: list[Candidate], absorbed: list[tuple[Lot, int, int]], limits: PurchaseLimits
) -> ProposedMove | None:
    """The absorbed pods are left on their targets and the limits charged, for the caller to undo."""
    limits.retire(each.node for each in nodes)
    lots: dict[Lot, list[Pod]] = {}
    for node in nodes:
        for lot, pods in fleet.lots(node).items():
            lots.setdefault(lot, []).extend(pods)
    targets = {}
    for lot, row, count in absorbed:
        for _ in range(count):
            if fleet.allows(lot[0], row):
                pod = lots[lot].pop()
                targets[pod.name] = fleet.context.nodes.names[row]
                fleet.state.assign("pod.placed", [(pod, targets[pod.name], None)])
    domains = {pod.name: domain for (_, domain), pods in lots.items() for pod in pods}
    rest = sorted((pod for pods in lots.values() for pod in pods), key=lambda pod: pod.arrival)
    if (bought := _buy(fleet, rest, domains, limits) if rest else ([], 0.0, 0.0)) is None:
        return None
    new, price, dearest = bought
    old_price = sum(each.price for each in nodes)
    if nodes[0].reason == "Consolidation" and dearest > price and dearest >= old_price:
        return None
    is_slight = old_price <= price * (1 + fleet.state.settings.preference_cost) + 1e-9
    if nodes[0].reason == "Consolidation" and is_slight and _bunches(fleet, nodes, new, targets):
        return None
    saving = round(old_price - price, 9)
    return ProposedMove(nodes[0].reason, tuple(each.node.name for each in nodes), tuple(new), targets, saving)


def _bunches(fleet: Fleet, old: list[Candidate], new: list[ProposedNode], targets: dict[str, str]) -> bool:
    """Whether the pods would share nodes with more of those that their soft rules keep them from."""
    state, context = fleet.state, fleet.context
    before = [mix_of((pod.name for pod in each.pods), state) for each in old]
    rules = {pod: [rule for rule in soft_rules(pod) if rule.is_by_host] for mix in before for pod in mix}

    def crowding(movers: Mix, residents: Mix) -> int:
        return sum(
            count * max(0, sum(n for each, n in residents.items() if each in counted) - most)
            for pod, count in movers.items()
            for rule in rules[pod]
            for counted in (rule.counted(context),)
            for most in (rule.max_skew or pod in counted,)
        )

    bought = [mix_of(each.pods, state) for each in new]
    after = sum(crowding(mix, mix) for mix in bought) + sum(
        crowding(mix_of([pod], state), promised(node, state)) for pod, node in targets.items()
    )
    return after > sum(crowding(mix, mix) for mix in before)


def _buy(
    fleet: Fleet, pods: list[Pod], domains: dict[str, Selector], limits: PurchaseLimits
) -> tuple[list[ProposedNode], float, float] | None:
    """The new nodes, their price, and their price if each came as its dearest option."""
    fitting, market = fleet.fitting, fleet.fitting.market
    units, alone = form_units(pods, fitting)
    masks: dict[Selector, Mask] = {(): market.table.everywhere}
    for unit in units:
        if selector := tuple(dict.fromkeys(each for pod in unit.pods for each in domains[pod.name])):
            if selector not in masks:
                masks[selector] = fitting.shared(market.table.matching(selector))
            unit.domain = masks[selector]
    if alone:
        return None
    problem = make_problem(units, fitting)
    if not all(problem.holding(((number, 1),)).any() for number in range(len(problem.demands))):
        return None
    effort = 0.3 * fleet.state.settings.pack_effort
    bins = pack_cheapest(problem, copy(limits), effort, churn_fee(fleet.state)).bins
    refusals: dict[str, str] = {}
    layout = lay_out(problem, list(within_limits(problem, bins, limits)), limits, refusals)
    if refusals:
        return None
    new, dearest = [], 0.0
    for node, placed in layout:
        names = tuple(pod.name for unit in placed for pod in unit.pods)
        # No more types than minValues needs: a dearer one lessens the saving, and the old nodes can stay.
        own = (market.offers[node.offer].type.name,)
        if not (
            options := meeting_min_values(
                fitting, node.offer, mix_of(names, fleet.state), own, fitting.limits
            )
        ):
            return None
        new.append(market.describe(node.offer, names, options))
        dearest += max(market.price(node.offer, each) for each in options)
    return new, float(sum(market.prices[node.offer] for node, _ in layout)), dearest
