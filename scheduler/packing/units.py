"""Binds each pod that needs company on its node to that company, so that a packer moves them as one."""

import heapq
from collections import Counter
from dataclasses import dataclass

from models.records import Pod
from scheduler.framework.interface import Peers
from scheduler.packing.fitting import Fitting
from scheduler.state.classes import PodClass
from scheduler.state.table import Mask


@dataclass(eq=False, slots=True)
class Unit:
    """Pods that go on one node: nearly always a single pod."""

    pods: list[Pod]
    mix: dict[PodClass, int]
    domain: Mask | None = None  # the offers in the zone, or other domain, that it has been given


def _keeps(mix: dict[PodClass, int], company: Peers) -> bool:
    return not company.classes.isdisjoint(mix)


def _joined(*mixes: dict[PodClass, int]) -> dict[PodClass, int]:
    return dict(sum(map(Counter, mixes), Counter[PodClass]()))


def form_units(pods: list[Pod], fitting: Fitting) -> tuple[list[Unit], list[Pod]]:
    """The units, and the pods for which no new node can have the company they need."""
    classes = fitting.state.index.classes
    units: list[Unit] = []
    followers: dict[PodClass, list[Pod]] = {}
    for pod in pods:
        pod_class = classes[pod.spec]
        if pod_class.depends_on_others and fitting.needs(pod_class).company:
            followers.setdefault(pod_class, []).append(pod)
        else:
            units.append(Unit([pod], {pod_class: 1}))
    # A follower may be the company that another one needs.
    waiting = -1
    while waiting != (waiting := sum(map(len, followers.values()))):
        followers = {
            each: left for each, pods in followers.items() if (left := _attach(each, pods, units, fitting))
        }
    return [unit for unit in units if unit.pods], [pod for left in followers.values() for pod in left]


def _attach(follower: PodClass, pods: list[Pod], units: list[Unit], fitting: Fitting) -> list[Pod]:
    """Assign the pods over the units that suit them, smallest first, and return those left."""
    wants = fitting.needs(follower).company
    hosts = [[unit for unit in units if _keeps(unit.mix, company)] for company in wants]
    nobody_yet = not any(hosts) and not any(each.nodes for company in wants for each in company.classes)
    if nobody_yet and all(company.may_lead for company in wants):
        units.append(leader := Unit([pods[0]], {follower: 1}))
        pods, hosts = pods[1:], [[leader] for _ in wants]
    heap = [(len(unit.pods), position) for position, unit in enumerate(hosts[0])]
    heapq.heapify(heap)
    assigned = 0
    while heap and assigned < len(pods):
        _, position = heapq.heappop(heap)
        host = hosts[0][position]
        if host.pods and _take_in(
            host, follower, pods[assigned], list(zip(wants, hosts, strict=True)), fitting
        ):
            assigned += 1
            heapq.heappush(heap, (len(host.pods), position))
    return pods[assigned:]


def _take_in(
    host: Unit, follower: PodClass, pod: Pod, sources: list[tuple[Peers, list[Unit]]], fitting: Fitting
) -> bool:
    """Add the pod to a unit, together with whatever other company it still lacks there."""

    def workable(mix: dict[PodClass, int]) -> bool:
        return fitting.may_share(mix) and bool((fitting.holding(mix) & fitting.affordable).any())

    present, guests = host.mix, []
    if not workable(_joined(present, {follower: 1})):
        return False
    for company, units in sources:
        if not _keeps(present, company):
            suitable = (u for u in units if u.pods and workable(_joined(present, u.mix, {follower: 1})))
            if (guest := next(suitable, None)) is None:
                return False
            guests.append(guest)
            present = _joined(present, guest.mix)
    for guest in guests:
        host.pods += guest.pods
        guest.pods, guest.mix = [], {}
    host.pods.append(pod)
    host.mix = _joined(present, {follower: 1})
    return True
