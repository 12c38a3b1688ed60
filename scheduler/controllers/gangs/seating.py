"""Gives a gang's members the nodes that there are. The caller keeps or undoes that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from models.records import Pod, Waiting
from models.specs import MAX_AMOUNT
from scheduler.controllers.gangs.members import Members
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.extenders.rounds import ExtenderRound, concerned
from scheduler.framework.interface import PerNode
from scheduler.framework.profile import Profile
from scheduler.framework.runtime import Framework
from scheduler.placement.filters.gangs import InDomain, KeptForGangs
from scheduler.placement.filters.resources import NodeResourcesFit
from scheduler.placement.queue import line_up, serve
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Ints

# Of the domains that seem to have room, so many of the fullest are tried, and as many of the emptiest.
_MOST_DOMAINS = 16


@dataclass
class Refused:
    """What the members without a node were told."""

    verdicts: dict[str, Waiting] = field(default_factory=dict)  # by spec
    by_extender: bool = False


def profile_for(gang: Members, profile: Profile, domain: str | None) -> Profile:
    own = [KeptForGangs(gang.turn) if isinstance(each, KeptForGangs) else each for each in profile.filters]
    return replace(
        profile,
        filters=(*own, InDomain(gang.rule.same, domain)) if gang.rule.same else tuple(own),
        by_scheduler_name={
            name: profile_for(gang, each, domain) for name, each in profile.by_scheduler_name.items()
        },
    )


def seat(cycle: Cycle, gang: Members, domain: str | None) -> Refused:
    """As many as fit. Members of several sizes are tried in other ways too, if the first falls short."""
    state, profile = cycle.state, profile_for(gang, cycle.profile, domain)
    largest_first = in_order(gang, state, largest_first=True)
    ways = [(largest_first, profile)]
    if len({tuple(sorted(state.specs[pod.spec].requests.items())) for pod in gang.pending}) > 1:
        ways.append((largest_first, _packing_tightly(profile)))
        if gang.lacks() < len(gang.pending):
            ways.append((in_order(gang, state, largest_first=False), _packing_tightly(profile)))
        for way in ways:
            with state.trial() as trial:
                refused = seat_pods(cycle, *way, gang.name)
                if not gang.lacks(gang.seated(state)):
                    trial.keep()
                    return refused
    return seat_pods(cycle, *ways[0], gang.name)


class _Fullest:
    name = "Fullest"

    def score(self, pod: PodClass, context: PlacementContext) -> PerNode:
        columns = [context.nodes.column(name) for name in sorted(pod.spec.requests) or ["pods"]]
        return PerNode(lambda rows: sum(100 * each.used[rows] // each.divisor[rows] for each in columns))


def _packing_tightly(profile: Profile) -> Profile:
    named = {name: _packing_tightly(each) for name, each in profile.by_scheduler_name.items()}
    return replace(profile, scorers=((_Fullest(), 1),), by_scheduler_name=named)


def in_order(gang: Members, state: ClusterState, *, largest_first: bool) -> list[Pod]:
    """The pending members by size, with those first that a task needs for its minimum."""
    specs = {pod.spec: state.specs[pod.spec].requests for pod in gang.pending}
    most: Counter[str] = Counter()
    for requests in specs.values():
        most |= Counter(requests)
    sizes = {
        key: sum(amount / most[name] for name, amount in sorted(requests.items()))
        for key, requests in specs.items()
    }
    pods = sorted(gang.pending, key=lambda pod: sizes[pod.spec], reverse=largest_first)
    wanted = Counter(gang.rule.tasks) - Counter(gang.tasks.get(pod.name, "") for pod in gang.placed)
    needed = set()
    for pod in pods if wanted else ():
        if wanted[task := gang.tasks[pod.name]] > 0:
            wanted[task] -= 1
            needed.add(pod.name)
    return sorted(pods, key=lambda pod: pod.name not in needed)


def core_of(gang: Members, state: ClusterState) -> list[Pod]:
    """The fewest and smallest pending members with which it has its minimum, and at least one."""
    return in_order(gang, state, largest_first=False)[: max(1, gang.lacks())]


def seat_pods(cycle: Cycle, pods: Sequence[Pod], profile: Profile, gang: str = "") -> Refused:
    state, observer, refused = cycle.state, cycle.observer, Refused()
    framework, classes = Framework(PlacementContext(state), profile), state.index.classes
    framework.context.batch = Counter(classes[pod.spec] for pod in pods)

    def attempt(pod_class: PodClass, pod: Pod) -> bool:
        filters = framework.filters(pod_class)
        feasible, removed = filters.feasible()
        if not feasible.any():
            return False
        asked = None
        if cycle.calls.extenders and concerned(cycle.calls, pod_class):
            asked = ExtenderRound(cycle.calls, pod_class, pod, framework.context, feasible)
        points = asked.points() if asked else 0
        if observer is not None:
            observer.judged(pod, pod_class, framework, asked, points)
        if asked and not asked.feasible.any():
            refused.verdicts[pod.spec] = (
                Waiting(asked.error) if asked.error else filters.verdict(asked.rejections)
            )
            refused.by_extender = True
            return True
        if asked:
            feasible, removed = asked.feasible, removed | asked.removed
        ranking = framework.ranking(pod_class)
        node, decision = ranking.pick(ranking.ranks(feasible) + points, removed, None)
        state.assign("pod.placed", ((state.all(Pod)[pod.name], node, decision),), detail={"gang": gang})
        return True

    lines = line_up((pod.spec, classes[pod.spec], 0, place, pod) for place, pod in enumerate(pods))
    for line in serve(lines, attempt, framework.counted_by, framework.depends_on_others):
        refused.verdicts[line.pod.digest] = framework.filters(line.pod).verdict()
    return refused


def slots_by_node(cycle: Cycle, gang: Members) -> Iterator[tuple[Ints, int]]:
    """For each size of member: at most how many each node could take, and how many there are."""
    state, profile = cycle.state, profile_for(gang, cycle.profile, gang.domain)
    framework, nodes = Framework(PlacementContext(state), profile), state.table
    counts = Counter(pod.spec for pod in gang.pending)
    by_size: dict[tuple[tuple[str, int], ...], list[PodClass]] = {}
    for pod in map(state.index.classes.__getitem__, counts):
        sizers = (each for each in profile.of(pod).filters if isinstance(each, NodeResourcesFit))
        by_size.setdefault(tuple(next(sizers, NodeResourcesFit()).needs(pod)), []).append(pod)
    for needs, classes in by_size.items():
        admitted = ~nodes.everywhere
        for pod in classes:
            mask = nodes.everywhere
            for check in framework.filters(pod).checks:
                mask = mask if check.peers else mask & check.passes(ALL)
            admitted = admitted | mask
        slots = np.where(admitted, 2**20, 0)
        for resource, amount in needs:
            slots = np.minimum(slots, np.maximum(nodes.column(resource).free, 0) // min(amount, MAX_AMOUNT))
        yield slots, sum(counts[pod.digest] for pod in classes)


def room_by_domain(cycle: Cycle, gang: Members) -> dict[str, int]:
    """At most how many members fit in each domain that has room for any, the fullest domain first."""
    domains = cycle.state.table.domains(gang.rule.same)
    fitting, slots = (np.zeros(len(domains.numbers) + 1, np.int64) for _ in range(2))
    for by_node, count in slots_by_node(cycle, gang):
        slots += (totals := domains.totals(by_node))
        fitting += np.minimum(totals, count)
    found = sorted(
        (int(slots[number]), value) for value, number in domains.numbers.items() if fitting[number]
    )
    return {value: int(fitting[domains.numbers[value]]) for _, value in found}


def seat_in_one_domain(cycle: Cycle, gang: Members, least: int) -> dict[str, int] | None:
    """Seat at least so many, and the minimum. If no domain allows that, it gives the room of each."""
    state, room, least = cycle.state, room_by_domain(cycle, gang), max(least, 1)
    # The roomier ones are left to larger gangs if another will do.
    able = sorted((value for value, count in room.items() if count >= least), key=lambda value: -room[value])
    for domain in dict.fromkeys(able[:_MOST_DOMAINS] + able[-_MOST_DOMAINS:]):
        with state.trial() as trial:
            seat(cycle, gang, domain)
            seated = gang.seated(state)
            if len(seated) >= least and not gang.lacks(seated):
                trial.keep()
                return None
            room[domain] = len(seated)
    return room
