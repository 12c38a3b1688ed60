"""From the pods that wait for the packer to a proposal."""

import math
from collections.abc import Collection
from copy import copy
from functools import cache
from itertools import islice

from msgspec.structs import replace

from models.batches import Proposal
from models.records import NodePool, Pod
from models.specs import PodSpec, digest
from scheduler.framework.priority import priority
from scheduler.framework.profile import Profile
from scheduler.packing.classic import pack_classic
from scheduler.packing.cost.domain_search import cheapest_domain_choices
from scheduler.packing.cost.packer import lower_bound, pack_cheapest, safely_below
from scheduler.packing.cost.search import Known
from scheduler.packing.domains import assign_domains
from scheduler.packing.fallbacks import fallbacks
from scheduler.packing.fitting import Fitting
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.preference_cost import MOST_HARDENED, pay_for_soft_rules
from scheduler.packing.preferences import Layout, hardened, has_free_preferences, honour_preferences
from scheduler.packing.problem import Bin, Problem, make_problem
from scheduler.packing.refusals import limited, why_not_alone
from scheduler.packing.units import Unit, form_units
from scheduler.packing.variety import split_for_variety, within_limits
from scheduler.placement.quotas import in_fair_order
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation
from scheduler.state.classes import PodClass

_ALONE = "it must share a node with certain other pods, and no new node can hold it together with them"
_MOST_TRIES = 4


def make_proposal(state: ClusterState, profile: Profile, names: Collection[str] | None = None) -> Proposal:
    """For these pending pods, or else for all that wait for the packer."""
    proposal, cost = _solve(state, profile, names, prove=True)
    pods = [state.all(Pod)[name] for node in proposal.nodes for name in node.pods]
    classes, weights = state.index.classes, _weights(state, proposal)

    def solve_as(specs: dict[PodClass, PodSpec]) -> tuple[Proposal, float] | None:
        keys = {pod.digest: digest(spec) for pod, spec in specs.items()}
        for each, spec in specs.items():
            state.specs.setdefault(keys[each.digest], spec)
        with state.trial():
            for pod in pods:
                if pod.spec in keys:
                    state.put("pod.updated", replace(pod, spec=keys[pod.spec]))
            other, price = _solve(state, profile, names, prove=False)
        as_good = other.refusals.keys() == proposal.refusals.keys() and _weights(state, other) == weights
        return (other, price) if as_good else None

    packed = [classes[key] for key in dict.fromkeys(pod.spec for pod in pods)]
    may_harden = state.settings.packer == "cost" and len(pods) <= MOST_HARDENED
    if may_harden and any(has_free_preferences(each.spec) for each in packed):
        # If the pods can have all that they prefer for the same price, they do.
        strict = {each: spec for each in packed if (spec := hardened(each.spec)) != each.spec}
        if (kinder := solve_as(strict)) and kinder[1] <= cost:
            return replace(proposal, nodes=kinder[0].nodes)
    return pay_for_soft_rules(Fitting(state, profile), proposal, cost, solve_as)


def churn_fee(state: ClusterState) -> float:
    """What each new node counts extra by the hour where pods move, since a small one is soon emptied."""
    return 0.6 * state.settings.eviction_cost if consolidation(state) == "Act" else 0


def _weights(state: ClusterState, proposal: Proposal) -> dict[str, int]:
    weights = {pool.name: pool.weight for pool in state.all(NodePool).values()}
    return {pod: weights.get(node.node_pool, 0) for node in proposal.nodes for pod in node.pods}


def _solve(
    state: ClusterState, profile: Profile, names: Collection[str] | None, *, prove: bool
) -> tuple[Proposal, float]:
    settings, fitting = state.settings, Fitting(state, profile)
    refusals: dict[str, str] = {}
    nothing = Proposal(
        state.revision, settings.packer, state.counters.arrivals, (), refusals, market=fitting.market.digest
    )
    pods = _hopeful(state.index.awaiting_packer if names is None else names, fitting, refusals)
    left_out: list[Unit] = []
    for _ in range(_MOST_TRIES):
        units = _units([pod for pod in pods if pod.name not in refusals], fitting, refusals)
        if not units:
            return nothing, 0.0
        problem, limits = make_problem(units, fitting), copy(fitting.limits)
        if settings.packer == "cost":
            bins, bound = pack_cheapest(problem, limits, settings.pack_effort, churn_fee(state))
        else:
            bins, bound = split_for_variety(problem, pack_classic(problem, copy(limits))), None
        layout = lay_out(problem, list(within_limits(problem, bins, limits)), limits, refusals)
        left_out += (latest := [unit for unit in units if unit.pods[0].name in refusals])
        # The domains of the others were chosen as if the pods that a limit left out would be there.
        if all(unit.domain is None for unit in latest):
            break
    cost = round(math.fsum(fitting.market.prices[[node.offer for node, _ in layout]]), 9)
    if settings.packer == "cost" and layout:
        layout = honour_preferences(problem, layout, fitting, limits)
        if prove and (bound is None or any(unit.domain is not None or len(unit.pods) > 1 for unit in units)):
            # Giving domains and company added rules, which a bound must not rest on.
            loose = [
                Unit([pod], {state.index.classes[pod.spec]: 1}) for pod in pods if pod.name not in refusals
            ]
            bound = lower_bound(
                make_problem(loose, fitting), Known(cost, len(layout)), fitting.limits, settings.pack_effort
            )
        bound = bound and safely_below(bound, cost)
    options = fallbacks(problem, [node for node, _ in layout], limits)
    rank = cache(lambda name: -priority(state.specs[name], state))
    by_priority = sorted(
        zip(layout, options, strict=True),
        key=lambda each: min(rank(pod.digest) for unit in each[0][1] for pod in unit.mix),
    )
    nodes = tuple(
        fitting.market.describe(node.offer, tuple(pod.name for unit in placed for pod in unit.pods), types)
        for (node, placed), types in by_priority
    )
    if nodes:
        for name in _worth_another_round(left_out, refusals, fitting, limits):
            del refusals[name]
    return replace(nothing, nodes=nodes, lower_bound=bound), cost


def _worth_another_round(
    left_out: list[Unit], refusals: dict[str, str], fitting: Fitting, spent: PurchaseLimits
) -> set[str]:
    """The refused pods that may yet get a node once this plan is bought, as in a zone with room left."""
    pods, classes, affordable = fitting.state.all(Pod), fitting.state.index.classes, spent.affordable()
    buyable = cache(
        lambda pod_class: fitting.market.varied(fitting.holding({pod_class: 1}) & affordable).any()
    )
    return {pod.name for unit in left_out for pod in unit.pods if buyable(classes[pod.spec])} | {
        name for name in refusals if fitting.market.crowds_out(classes[pods[name].spec])
    }


def _hopeful(names: Collection[str], fitting: Fitting, refusals: dict[str, str]) -> list[Pod]:
    """The waiting pods, oldest first, less those that no offer can hold."""
    state, hopeful = fitting.state, []
    causes: dict[PodClass, str | None] = {}
    waiting = (state.all(Pod)[name] for name in names)
    for pod in sorted(waiting, key=lambda pod: pod.arrival):
        pod_class = state.index.classes[pod.spec]
        if pod_class not in causes:
            causes[pod_class] = why_not_alone(pod_class, fitting)
        if cause := causes[pod_class]:
            refusals[pod.name] = cause
        else:
            hopeful.append(pod)
    return in_fair_order(hopeful, state)


def _units(pods: list[Pod], fitting: Fitting, refusals: dict[str, str]) -> list[Unit]:
    """The pods with the company and the domains that their rules ask for."""
    units, alone = form_units(pods, fitting)
    classes = fitting.state.index.classes

    @cache
    def cause(spec: str, rule: str) -> str:
        return limited(fitting.limits, fitting.holding({classes[spec]: 1}), rule)

    refusals |= {pod.name: cause(pod.spec, _ALONE) for pod in alone}
    rank = cheapest_domain_choices if fitting.state.settings.packer == "cost" else None
    homeless = dict(assign_domains(units, fitting, rank))
    for unit, reason in homeless.items():
        # A pod is not refused for the rules of one that followed it onto its node.
        for pod in unit.pods[1:] or unit.pods:
            refusals[pod.name] = cause(pod.spec, f"wherever it was bought, the new {reason}")
    if any(len(unit.pods) > 1 for unit in homeless):
        return _units([pod for pod in pods if pod.name not in refusals], fitting, refusals)
    return [unit for unit in units if unit not in homeless]


def lay_out(problem: Problem, bins: list[Bin], spent: PurchaseLimits, refusals: dict[str, str]) -> Layout:
    """Assign each demand's units to the bins, oldest first. Only a limit can leave any over."""
    queues = [iter(demand.units) for demand in problem.demands]
    layout = [
        (node, [unit for number, count in node.counts.items() for unit in islice(queues[number], count)])
        for node in bins
    ]
    for number, queue in enumerate(queues):
        if left := [pod.name for unit in queue for pod in unit.pods]:
            refusals |= dict.fromkeys(left, limited(spent, problem.holding([(number, 1)])))
    return layout
