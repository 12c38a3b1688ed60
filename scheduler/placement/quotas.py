"""Which pods a quota holds back, and in what order teams take their turns."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec.structs import replace

from models.gangs import GangReservation
from models.quotas import ElasticQuota, charge
from models.records import Pod, Waiting
from models.specs import PodSpec, Resources
from scheduler.framework.priority import priority
from scheduler.state import ClusterState
from scheduler.state.admission import amount_text

FORBIDDEN = "The API server would refuse it: "


class Allowance:
    """What one namespace's ResourceQuotas allow. Ask for another once the state has changed."""

    def __init__(self, state: ClusterState, namespace: str) -> None:
        self._quotas = state.quotas
        self._used = {
            each.name: Counter(state.quotas.used(each)) for each in state.quotas.resource_quotas(namespace)
        }

    def refusal(self, spec: PodSpec) -> Waiting | None:
        """The words hold no running counts, or each pod that ends would rewrite all that wait."""
        asked = charge(spec)
        for quota in self._quotas.covering(spec):
            for key, most in quota.hard.items():
                if key in asked and self._used[quota.name][key] + asked[key] > most:
                    limit = amount_text(key.partition(".")[2], most)
                    words = f"{FORBIDDEN}it would exceed {quota.title}, which limits {key} to {limit}."
                    return Waiting(words, quota=quota.title)
        return None

    def reserve(self, spec: PodSpec, count: int = 1) -> None:
        for quota in self._quotas.covering(spec):
            self._used[quota.name].update({key: count * amount for key, amount in charge(spec).items()})


class Shares:
    """What the ElasticQuotas allow, as the state stands and with what has been reserved here."""

    def __init__(self, state: ClusterState, gang: tuple[str, tuple[int, int]] | None = None) -> None:
        """A `gang`, with its name and turn, yields only to the reservations of those ahead of it."""
        self._state, self._quotas, self._gang = state, state.quotas, gang
        self._reserved: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by namespace
        self._all_reserved = Counter[str]()

    def reserve(self, spec: PodSpec, count: int = 1) -> None:
        amounts = {name: count * amount for name, amount in _asked(spec).items()}
        self._reserved[spec.namespace].update(amounts)
        self._all_reserved.update(amounts)

    def used(self, namespace: str, resource: str) -> int:
        return self._quotas.books[namespace].charged[resource] + self._reserved[namespace][resource]

    def unused(self, resource: str) -> int:
        """Of all the minimums."""
        return self._quotas.least[resource] - self._quotas.charged[resource] - self._all_reserved[resource]

    def share(self, namespace: str) -> float:
        """How much of its minimum a team uses, by the resource of which it uses most."""
        team = self._quotas.team(namespace)
        least = team.least.items() if team else ()
        return max((self.used(namespace, name) / amount for name, amount in least if amount), default=inf)

    def is_guaranteed(self, spec: PodSpec) -> bool:
        """Whether the pod would leave its team within its minimum."""
        team = self._quotas.team(spec.namespace)
        return (
            team is not None
            and not self._over_cap(team, spec)
            and not any(self._borrows(team, name, amount) for name, amount in spec.requests.items())
        )

    def refusal(self, spec: PodSpec, *, yields: bool = True) -> Waiting | None:
        """A pod that `yields` borrows nothing that its owner waits for."""
        if (team := self._quotas.team(spec.namespace)) is None:
            return None
        cause = self._over_cap(team, spec) or self._none_to_spare(team, spec, yields)
        if yields and not cause and self._kept_from(team, spec, _asked(spec)):
            cause = "what is left is kept for a gang that has waited longer"
        return Waiting(f"{team.title} holds it back: {cause}.", quota=team.title) if cause else None

    def allows(self, specs: Sequence[PodSpec], *, within_min: bool = False) -> bool:
        """All of these pods together."""
        taken = 0
        for spec in specs:
            if not self.is_guaranteed(spec) if within_min else self.refusal(spec):
                break
            self.reserve(spec)
            taken += 1
        for spec in specs[:taken]:
            self.reserve(spec, -1)
        return taken == len(specs)

    def lacking(self, specs: Sequence[PodSpec]) -> set[str]:
        """The resources for which these pods of one team may be refused."""
        spec, asked = specs[0], total_of(specs)
        team = self._quotas.team(spec.namespace)
        return (self._kept_from(team, spec, asked) if team else set()) | {
            name
            for name, amount in asked.items()
            if (name != "pods" and amount + self._recalled[name] > self.unused(name))
            or (
                team
                and (cap := team.cap(name)) is not None
                and self.used(spec.namespace, name) + amount > cap
            )
        }

    def is_above_min(self, namespace: str, resources: Iterable[str]) -> bool:
        team = self._quotas.team(namespace)
        return team is not None and any(self._borrows(team, name, 0) for name in resources if name != "pods")

    def _borrows(self, team: ElasticQuota, resource: str, amount: int) -> bool:
        return self.used(team.namespace, resource) + amount > team.least.get(resource, 0)

    def _over_cap(self, team: ElasticQuota, spec: PodSpec) -> str:
        for name, amount in _asked(spec).items():
            if (cap := team.cap(name)) is not None and self.used(spec.namespace, name) + amount > cap:
                if name not in (team.most or ()):
                    return f"its max does not name {name}, and so allows none"
                return f"it would pass the max of {amount_text(name, cap)} {name}"
        return ""

    def _none_to_spare(self, team: ElasticQuota, spec: PodSpec, yields: bool) -> str:
        for name, amount in spec.requests.items():
            borrows = self._borrows(team, name, amount)
            if amount + (self._recalled[name] if borrows and yields else 0) <= self.unused(name):
                continue
            if not self._quotas.least[name]:
                return f"no ElasticQuota's min has any {name}, and only a min can be used or borrowed"
            least = f"the min of {amount_text(name, team.least.get(name, 0))} {name}"
            if borrows:
                return f"it would pass {least}, and other teams have too little to lend"
            return f"it is within {least}, but other teams have borrowed that"
        return ""

    def _kept_from(self, team: ElasticQuota, spec: PodSpec, asked: Resources) -> set[str]:
        """The resources of which it would take what is kept for gangs. No other team's minimum is."""
        if not (reservations := self._state.all(GangReservation)):
            return set()
        own, others = Counter[str](), Counter[str]()
        for each in reservations.values():
            is_own = each.name.partition("/")[0] == spec.namespace
            if self._gang:
                binds = each.name != self._gang[0] and (-each.priority, each.arrival) < self._gang[1]
            else:
                binds = not is_own or priority(spec, self._state) <= each.priority
            (own if is_own else others).update(each.quota if binds else {})

        def is_kept(name: str, amount: int) -> bool:
            cap = team.cap(name) if own[name] else None
            if cap is not None and self.used(spec.namespace, name) + own[name] + amount > cap:
                return True
            kept = own[name] + (others[name] if self._borrows(team, name, amount) else 0)
            return name != "pods" and kept > 0 and amount + kept > self.unused(name)

        return {name for name, amount in asked.items() if is_kept(name, amount)}

    @cached_property
    def _recalled(self) -> Counter[str]:
        """Room for each team's next pod that waits within its minimum, which small borrowers would starve."""
        state, total = self._state, Counter[str]()
        for book in self._quotas.books.values():
            title = book.team and book.team.title
            firsts = sorted(pods[0] for alike, pods in book.held.items() if alike.quota == title)
            specs = (state.specs[state.all(Pod)[name].spec] for _, name in firsts)
            if spec := next(filter(self.is_guaranteed, specs), None):
                total.update(spec.requests)
        return total


def total_of(specs: Iterable[PodSpec]) -> Resources:
    total = Counter[str]()
    for spec in specs:
        total.update(_asked(spec))
    return dict(sorted(total.items()))


def _asked(spec: PodSpec) -> Resources:
    return spec.requests | {"pods": 1}


def in_turns(share: Callable[[str], float], queues: Mapping[str, Iterator[Pod]]) -> Iterator[Pod]:
    """Always the next pod of the namespace with the least share, which is asked again after each."""
    heap: list[tuple[float, int, str, Pod]] = []

    def line_up(namespace: str) -> None:
        if pod := next(queues[namespace], None):
            heapq.heappush(heap, (share(namespace), pod.arrival, namespace, pod))

    for namespace in queues:
        line_up(namespace)
    while heap:
        _, _, namespace, pod = heapq.heappop(heap)
        yield pod
        line_up(namespace)


def by_priority_and_team(pods: Iterable[Pod], state: ClusterState) -> dict[int, dict[str, list[Pod]]]:
    """Those that are under an ElasticQuota, the highest priority first."""
    levels: defaultdict[int, defaultdict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for pod in pods:
        if state.quotas.team((spec := state.specs[pod.spec]).namespace):
            levels[priority(spec, state)][spec.namespace].append(pod)
    return {level: levels[level] for level in sorted(levels, reverse=True)}


def in_fair_order(pods: list[Pod], state: ClusterState) -> list[Pod]:
    """For the packer, which serves the oldest first where a limit binds: teams' pods trade their arrivals."""
    if not state.quotas.least:
        return pods
    shares, traded = Shares(state), {}
    levels = by_priority_and_team(pods, state).values()
    for pod in (pod for teams in levels for own in teams.values() for pod in own):
        shares.reserve(state.specs[pod.spec], -1)
    for teams in levels:
        places = sorted(pod.arrival for own in teams.values() for pod in own)
        turns = in_turns(shares.share, {namespace: iter(own) for namespace, own in teams.items()})
        for place, pod in zip(places, turns, strict=True):
            shares.reserve(state.specs[pod.spec])
            traded[pod.name] = replace(pod, arrival=place)
    return sorted((traded.get(pod.name, pod) for pod in pods), key=lambda pod: pod.arrival)


def turn(pod: Pod, state: ClusterState) -> tuple[int, float, int]:
    """Sorts by priority, then the team that is furthest below its minimum first, and then the oldest."""
    spec = state.specs[pod.spec]
    share = Shares(state).share(spec.namespace) if state.quotas.books else inf
    return -priority(spec, state), share, pod.arrival


def quota_refusal(pod: Pod, state: ClusterState) -> Waiting | None:
    """Why its ElasticQuota would not let a pod that has no node be given one now."""
    spec = state.specs[pod.spec]
    return (
        Shares(state).refusal(spec)
        if state.quotas.team(spec.namespace) and not state.quotas.is_promised(pod)
        else None
    )


def may_run(pod: Pod, state: ClusterState) -> bool:
    """Whether the quotas allow a pod that has just been made, and has no node, to have one."""
    spec = state.specs[pod.spec]
    if spec.namespace not in state.quotas.books:
        return True
    allowance = Allowance(state, spec.namespace)
    allowance.reserve(spec, -1)
    is_new = not (pod.uid or pod.admitted or pod.waiting)
    return not (is_new and allowance.refusal(spec)) and (
        state.quotas.is_promised(pod) or not Shares(state).refusal(spec, yields=False)
    )
