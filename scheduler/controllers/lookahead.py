"""Keeps a pod out of the only zone, or other domain, that a waiting pod with a volume could have."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from models.labels import HOSTNAME
from models.records import InstanceType, Node, Pod
from models.specs import PodSpec
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Reach
from scheduler.framework.profile import Profile
from scheduler.framework.refusal import Refusal
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.placement.backtracking import Backtracking, Variable, beyond_node
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Mask, NodeTable, Rows

KEPT = "node(s) were in a topology domain that another pending pod needs"


def _reaches_beyond_node(spec: PodSpec) -> bool:
    keys = [each.key for each in (*spec.affinity, *spec.anti_affinity)]
    return any(key != HOSTNAME for key in keys + [each.key for each in spec.spreads if each.hard])


def contenders(state: ClusterState, due: Mapping[PodClass, list[Pod]]) -> list[Pod]:
    """The due pods and those that await the packer, if a volume and a zone rule meet among them."""
    if not (due and state.index.by_claim and state.table.size):
        return []
    pods = {
        name: state.all(Pod)[name]
        for name in state.index.awaiting_packer.difference(*state.index.gangs.waiting.values())
    }
    pods |= {pod.name: pod for listed in due.values() for pod in listed}
    specs = [state.specs[key] for key in {pod.spec for pod in pods.values()}]
    if len(specs) > 1 and any(each.claims for each in specs) and any(map(_reaches_beyond_node, specs)):
        return sorted(pods.values(), key=lambda pod: pod.arrival)
    return []


def _domain(node: Node, keys: list[str]) -> Hashable:
    return tuple(map(node.labels.get, keys))


def _masks(nodes: NodeTable, keys: list[str]) -> dict[Hashable, Mask]:
    """By domain, in the order of their first nodes."""

    def work_out() -> dict[Hashable, Mask]:
        rows: dict[Hashable, list[str]] = {}
        for node in nodes.nodes:
            rows.setdefault(_domain(node, keys), []).append(node.name)
        return {domain: nodes.named(names) for domain, names in rows.items()}

    return nodes.cached(("domains", *keys), work_out)


class DomainPlan:
    """A filter for one round of placement: how many more pods of a class each domain may take."""

    name = "DomainPlan"

    def __init__(self, keys: list[str], variables: Iterable[Variable]) -> None:
        self._keys = keys
        self._shares: dict[PodClass, Counter[Hashable]] = {}
        for variable in variables:
            [pod] = variable.classes
            self._shares.setdefault(pod, Counter())[variable.found] += 1
        self._before = {pod: dict(pod.nodes) for pod in self._shares}

    def added_to(self, profile: Profile) -> Profile:
        named = {name: self.added_to(each) for name, each in profile.by_scheduler_name.items()}
        return replace(profile, filters=(*profile.filters, self), by_scheduler_name=named)

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        if pod not in self._shares:
            return []
        nodes, masks = context.state.all(Node), _masks(context.nodes, self._keys)

        def passes(_: Rows) -> Mask:
            left, mask = self._shares[pod].copy(), ~context.nodes.everywhere
            for node in pod.nodes.keys() & nodes.keys():
                left[_domain(nodes[node], self._keys)] -= pod.nodes[node] - self._before[pod].get(node, 0)
            for domain in (+left).keys() & masks.keys():
                mask |= masks[domain]
            return mask

        return [Check(KEPT, passes, Reach.CLUSTER)]

    def refusals(self, pod: PodClass) -> Iterable[Refusal]:
        return ()


def plan_domains(
    state: ClusterState, profile: Profile, pods: list[Pod], landed: Mapping[str, str]
) -> DomainPlan | None:
    """None unless the nodes on which these pods would land, left to themselves, strand one needlessly."""
    if not 0 < len(landed) < len(pods):
        return None
    framework, classes = Framework(PlacementContext(state), profile), state.index.classes
    rules = {each: beyond_node(each, framework) for each in {classes[pod.spec] for pod in pods}}
    counted = set[PodClass]().union(*{each.classes for peers in rules.values() for each in peers})
    pods = [pod for pod in pods if rules[classes[pod.spec]] or classes[pod.spec] in counted]
    if len({pod.name in landed for pod in pods}) < 2:
        return None
    keys = sorted({each.key for peers in rules.values() for each in peers})
    with state.trial():
        steered = _Lookahead(state, profile, keys, pods).rescue(landed)
    return DomainPlan(keys, steered) if steered else None


class _Lookahead:
    """The cluster with one more node in each domain where one can be bought. Use it within a trial."""

    def __init__(self, state: ClusterState, profile: Profile, keys: list[str], pods: list[Pod]) -> None:
        self._state, self._keys, self._pods = state, keys, pods
        self._stand_ins: dict[Hashable, str] = {}
        self._on_sale: dict[PodClass, list[Hashable]] = {}
        if state.all(InstanceType):
            self._add_stand_ins(Fitting(state, profile))
        self._framework = Framework(PlacementContext(state), profile)
        real = ~state.table.named(self._stand_ins.values())
        self._real = {domain: mask & real for domain, mask in _masks(state.table, keys).items()}

    def rescue(self, landed: Mapping[str, str]) -> list[Variable]:
        """All the pods with their domains, since steering some changes the scores for the rest. Or none."""
        state, with_room = self._state, cache(lambda pod: list(self._with_room(pod)))
        variables = []
        for pod in self._pods:
            pod_class = state.index.classes[pod.spec]
            domains = list(dict.fromkeys(with_room(pod_class) + self._buyable(pod)))
            found = _domain(state.all(Node)[landed[pod.name]], self._keys) if pod.name in landed else None
            variables.append(Variable([pod], {pod_class}, domains, found))
        search = Backtracking(self._framework, self._assign)
        with state.trial():
            state.assign(
                "pod.placed", [(pod, landed[pod.name], None) for pod in self._pods if pod.name in landed]
            )
            bought = search.in_turn({each: each.domains for each in variables if each.found is None})
        for variable, domain in bought.items():
            variable.found = domain
        if not search.rescue(variables):
            return []
        for leader in [each for each in variables if each.found is not None]:
            [pod_class] = leader.classes
            if leader.found not in with_room(pod_class):
                self._let_lead(leader, pod_class, variables)
        return variables

    def _let_lead(self, leader: Variable, pod: PodClass, variables: list[Variable]) -> None:
        """A pod that selects itself can start alone only while no other that it selects has a node.

        So those that are to go elsewhere wait for the packer with it.
        """
        for peers in beyond_node(pod, self._framework):
            for other in variables if peers.may_lead else ():
                if leader.found not in (None, other.found) and other.classes <= peers.classes:
                    other.found = None

    def _add_stand_ins(self, fitting: Fitting) -> None:
        state, offers = self._state, fitting.market.table
        masks = _masks(offers, self._keys)
        for key in dict.fromkeys(pod.spec for pod in self._pods):
            pod = state.index.classes[key]
            holders = fitting.holding({pod: 1}) & fitting.affordable
            self._on_sale[pod] = [domain for domain, mask in masks.items() if (mask & holders).any()]
            for domain in self._on_sale[pod]:
                self._stand_ins.setdefault(domain, offers.names[int((masks[domain] & holders).argmax())])
        for name in self._stand_ins.values():
            state.put("node.planned", offers.nodes[offers.rows[name]])

    def _buyable(self, pod: Pod) -> list[Hashable]:
        is_refused = pod.waiting is not None and pod.waiting.refusal
        return [] if is_refused else self._on_sale.get(self._state.index.classes[pod.spec], [])

    def _with_room(self, pod: PodClass) -> Iterator[Hashable]:
        mask = self._state.table.everywhere
        for check in self._framework.filters(pod).checks:
            # Company may yet land, and the rules that count over domains are the search's to ask.
            if not check.peers or (check.peers.key == HOSTNAME and check.peers.most is not None):
                mask = mask & check.passes(ALL)
        return (domain for domain, real in self._real.items() if (real & mask).any())

    def _assign(self, variable: Variable, domain: Hashable) -> bool:
        [pod], [pod_class], nodes = variable.pods, variable.classes, self._state.table
        filters = self._framework.filters(pod_class)
        if (rows := np.flatnonzero(filters.feasible()[0] & self._real[domain])).size:
            node = nodes.names[rows[0]]
        elif domain in self._buyable(pod):
            node = self._stand_ins[domain]
            counting = (each for each in filters.checks if each.peers and each.peers.key != HOSTNAME)
            if not all(each.allows(nodes.rows[node]) for each in counting):
                return False
        else:
            return False
        self._state.assign("pod.placed", [(pod, node, None)])
        return True
