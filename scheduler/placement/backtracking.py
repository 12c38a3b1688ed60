"""Finds zones, or other domains, for pods that were stranded when each in turn took the first it could.

It keeps no rule of its own. It tries pods on nodes, and the filters answer.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from models.labels import HOSTNAME
from models.records import Pod
from scheduler.framework.interface import Peers
from scheduler.framework.priority import priority
from scheduler.framework.runtime import Framework
from scheduler.placement.queue import line_up, serve
from scheduler.state.classes import PodClass

# Tries of a pod in a domain: in all, for one set of pods, and so many more for each pod.
_MOST_TRIES, _MOST_FOR_A_SET, _MORE_FOR_A_POD = 10_000, 3_000, 10


@dataclass(eq=False)
class Variable:
    """Pending pods that share a node: nearly always a single pod."""

    pods: list[Pod]
    classes: set[PodClass]
    domains: list[Hashable]  # those that could hold it if no other pod mattered, the most wanted first
    found: Hashable = None


Way = dict[Variable, Hashable]


def beyond_node(pod: PodClass, framework: Framework) -> list[Peers]:
    return [each for each in framework.filters(pod).peers if each.key != HOSTNAME]


class Backtracking:
    """`assign` puts a variable's pods on a node of a domain if the filters allow it, and says whether."""

    def __init__(self, framework: Framework, assign: Callable[[Variable, Hashable], bool]) -> None:
        self._framework = framework
        self._state = framework.context.state
        self._assign = assign
        self._peers: dict[Variable, list[Peers]] = {}
        self._tries_left = _MOST_TRIES

    def in_turn(self, choices: dict[Variable, list[Hashable]]) -> Way:
        """What comes of it if each takes the first choice allowed, in the order in which pods are placed."""
        state, way = self._state, Way()

        def attempt(_: PodClass, variable: Variable) -> bool:
            for domain in choices[variable]:
                if self._assign(variable, domain):
                    way[variable] = domain
                    return True
            return False

        lines = line_up(
            (each, lead, priority(lead.spec, state), each.pods[0].arrival, each)
            for each in choices
            for lead in (state.index.classes[each.pods[0].spec],)
        )
        with state.trial():
            serve(lines, attempt, self._framework.counted_by, self._framework.depends_on_others)
        return way

    def rescue(self, variables: list[Variable]) -> bool:
        """Give more of them a domain, and leave none that had one without. Says whether any was helped."""
        variables = sorted((each for each in variables if each.domains), key=self._turn)
        self._tries_left += _MORE_FOR_A_POD * len(variables)
        for variable in variables:
            classes = sorted(variable.classes, key=lambda pod: pod.digest)
            self._peers[variable] = [each for pod in classes for each in beyond_node(pod, self._framework)]
        return sum(map(self._rescue, self._related(variables))) > 0

    def _turn(self, variable: Variable) -> tuple[int, int]:
        return -priority(self._state.specs[variable.pods[0].spec], self._state), variable.pods[0].arrival

    def _related(self, variables: list[Variable]) -> Iterator[list[Variable]]:
        """The sets between which no rule counts anything."""
        present = {pod for each in variables for pod in each.classes}
        links: dict[object, list[object]] = {}
        for variable in variables:
            counted = [peers.classes for peers in self._peers[variable]]
            pairs: list[tuple[object, object]] = [(variable, each) for each in (*variable.classes, *counted)]
            pairs += [(each, pod) for each in counted if each not in links for pod in each & present]
            for one, other in pairs:
                links.setdefault(one, []).append(other)
                links.setdefault(other, []).append(one)
        for variable in variables:
            reached: list[object] = [variable] if variable in links else []
            for each in reached:
                reached += links.pop(each, ())
            if related := {each for each in reached if isinstance(each, Variable)}:
                yield sorted(related, key=self._turn)

    def _rescue(self, related: list[Variable]) -> bool:
        stranded = [each for each in related if each.found is None]
        if not stranded or self._are_alike(related):
            return False
        if self._solve(related):
            return True
        # Not all can have a place. One that is added may be the company that another needs.
        left, before = stranded, 0
        while len(stranded) > 1 and len(left) != before and self._tries_left > 0:
            before, hopeless = len(left), set[frozenset[PodClass]]()
            for variable in left:
                if self._tries_left > 0 and (kind := frozenset(variable.classes)) not in hopeless:
                    wanted = [each for each in related if each.found is not None or each is variable]
                    if not self._solve(wanted):
                        hopeless.add(kind)
            left = [each for each in left if each.found is None]
        return len(left) < len(stranded)

    def _are_alike(self, related: list[Variable]) -> bool:
        """Whether no other order could do better: they are the same pod, or spread over the same domains."""
        first = related[0]
        return all(each.classes == first.classes for each in related) or all(
            self._spreads(each) and set(each.domains) == set(first.domains) for each in related
        )

    def _spreads(self, variable: Variable) -> bool:
        profile = self._framework.profile
        return any(
            any(each.hard for each in pod.spec.spreads) or profile.of(pod).spreads_by_default
            for pod in variable.classes
        )

    def _solve(self, variables: list[Variable]) -> bool:
        """Those with the least choice go first, and those that need company after those that may be it."""
        order = sorted(
            variables,
            key=lambda each: (len(each.domains), any(peers.most is None for peers in self._peers[each])),
        )
        way = self._search(order)
        # A pod that selects itself needs no company if it comes first, which the order above may hide.
        if way is None and (leaders := self._leaders(variables)):
            way = self._search([*leaders, *(each for each in order if each not in leaders)])
        for variable, domain in (way or {}).items():
            variable.found = domain
        return way is not None

    def _leaders(self, variables: list[Variable]) -> dict[Variable, None]:
        return {each: None for each in variables if any(peers.may_lead for peers in self._peers[each])}

    def _search(self, order: list[Variable]) -> Way | None:
        """Depth first. Each step gives a variable a domain, and going back rules that domain out for it."""
        self._tries_left -= len(order)
        floor = max(0, self._tries_left - _MOST_FOR_A_SET - _MORE_FOR_A_POD * len(order))
        way, trail, ruled_out = Way(), list[tuple[Variable, Hashable]](), set[tuple[Variable, Hashable]]()
        with self._state.trial():
            while self._tries_left > floor:
                if step := self._advance([each for each in order if each not in way], ruled_out):
                    way[step[0]] = step[1]
                    trail.append(step)
                    continue
                if len(way) == len(order) and self._holds_in_turn(way):
                    return way
                while trail and trail[-1] in ruled_out:
                    ruled_out.remove(trail.pop())
                if not trail:
                    break
                ruled_out.add(trail[-1])
                del way[trail[-1][0]]
                self._lift(trail[-1][0])
        return None

    def _advance(
        self, rest: list[Variable], ruled_out: set[tuple[Variable, Hashable]]
    ) -> tuple[Variable, Hashable] | None:
        for variable in rest:
            domains = [each for each in variable.domains if (variable, each) not in ruled_out]
            for domain in sorted(domains, key=lambda each: each != variable.found):
                self._tries_left -= 1
                if self._assign(variable, domain):
                    return variable, domain
            if not (domains and self._may_be_helped(variable, rest)):
                break
        return None

    def _may_be_helped(self, variable: Variable, rest: list[Variable]) -> bool:
        """More pods can bring company or even out a spread, but they never end an anti-affinity."""
        helpful = [each for each in self._peers[variable] if each.most is None or self._spreads(variable)]
        others = (each for each in rest if each is not variable)
        return any(not peers.classes.isdisjoint(other.classes) for other in others for peers in helpful)

    def _holds_in_turn(self, way: Way) -> bool:
        self._tries_left -= len(way)
        with self._state.trial():
            for variable in way:
                self._lift(variable)
            return len(self.in_turn({each: [domain] for each, domain in way.items()})) == len(way)

    def _lift(self, variable: Variable) -> None:
        for pod in variable.pods:
            self._state.put("pod.lifted", pod)
