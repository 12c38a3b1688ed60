"""Which gang a pod belongs to, and how far a gang is from its minimum."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from models.disruption import Nomination
from models.gangs import (
    POD_GROUPS,
    Gang,
    GangRule,
    KubernetesWorkload,
    PodGroup,
    declarer,
    gang_name,
    named_gang,
    task_of,
    title,
)
from models.records import BatchSandbox, Job, Node, Pod, Pool, Waiting, Workload
from models.specs import PodSpec
from models.workloads import CustomWorkload, owner_key
from scheduler.controllers.owners import custom_above, descendants, find, keeper, pods_of
from scheduler.controllers.placer import is_ours
from scheduler.controllers.replicas import steady_pods
from scheduler.controllers.sandboxes.whole_claims import growth_of
from scheduler.framework.priority import priority
from scheduler.placement.filters.gangs import Turn
from scheduler.placement.quotas import Shares
from scheduler.state import ClusterState
from scheduler.state.index import declared_name
from scheduler.state.sandbox_index import owner_of

_NAMED_BY_PODS = (*POD_GROUPS, KubernetesWorkload.__name__)


def gang_of(pod: Pod, state: ClusterState) -> str:
    """The empty text for an ordinary pod, and for a pool's: that is a member only while its pool grows."""
    if not state.index.gangs or pod.pool:
        return ""
    if (owner := owner_of(pod)) and (own := gang_name("BatchSandbox", owner)) in state.index.gangs.declared:
        return own
    return gang_of_spec(state.specs[pod.spec], state)


def present_gang(pod: Pod, state: ClusterState) -> str:
    """As `gang_of`, but a pool's pod counts while its gang is starting."""
    return min(state.index.gangs.held.of(pod.name), default="") or gang_of(pod, state)


def gang_of_spec(spec: PodSpec, state: ClusterState) -> str:
    """The gang that a pod names goes before those of its workloads, and of these the highest."""
    if (named := named_gang(spec)) and ((rule := _rule_of(named, state)) is None or rule.binds):
        return named
    if not (spec.controller and state.index.gangs.declared):
        return ""
    keys = keeper(spec, state), owner_key(spec.namespace, spec.controller)
    owners = custom_above(spec, state), *(find(key, state) for key in keys)
    return next((declared_name(each) for each in owners if each and each.gang and each.gang.binds), "")


def _declaration(name: str, state: ClusterState) -> object:
    kind, full_name = declarer(name)
    if kind in _NAMED_BY_PODS or kind == BatchSandbox.__name__:
        return state.get(kind, full_name)
    return find((kind, full_name), state)


def _rule_of(name: str, state: ClusterState) -> GangRule | None:
    found = _declaration(name, state)
    if isinstance(found, KubernetesWorkload):
        return found.gangs.get(name.split(":")[1])
    return found.gang if isinstance(found, PodGroup | Workload | CustomWorkload | BatchSandbox) else None


@dataclass
class Members:
    """A gang as it stood when it was looked up. Pods are listed oldest first."""

    name: str
    rule: GangRule
    minimum: int
    is_declared: bool = True  # False while its pods name a PodGroup that does not exist
    placed: list[Pod] = field(default_factory=list)
    succeeded: list[Pod] = field(default_factory=list)  # they count toward the minimum
    nominated: list[Pod] = field(default_factory=list)  # room is held for them while their victims leave
    pending: list[Pod] = field(default_factory=list)
    blocked: list[Pod] = field(default_factory=list)  # they have no node, and may not be given one
    quota: Waiting | None = None  # an ElasticQuota's refusal of some members
    over_quota: list[Pod] = field(default_factory=list)  # if it allows enough: those beyond them
    tasks: dict[str, str] = field(default_factory=dict)  # by pod, if the rule has minimums for them
    domain: str | None = None  # to which the members that have a node tie it
    priority: int = 0

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]

    @property
    def turn(self) -> Turn:
        return -self.priority, self.pending[0].arrival

    def lacks(self, joining: Iterable[Pod] = ()) -> int:
        """How many more members need a node, if these get one."""
        return self.lacks_with([*self.placed, *self.nominated, *joining])

    def lacks_with(self, placed: list[Pod]) -> int:
        counted = [*placed, *self.succeeded]
        by_task = Counter(self.tasks.get(pod.name) for pod in counted if self.rule.tasks)
        short = sum(max(0, least - by_task[task]) for task, least in self.rule.tasks.items())
        return max(self.minimum - len(counted), short)

    def seated(self, state: ClusterState) -> list[Pod]:
        """The pending members that have been given a node since, or nominated for one."""
        pods = map(state.all(Pod).__getitem__, (each.name for each in self.pending))
        return [pod for pod in pods if place_of(pod, state)]

    def unseated(self, state: ClusterState) -> list[Pod]:
        pods = map(state.all(Pod).__getitem__, (each.name for each in self.pending))
        return [pod for pod in pods if not place_of(pod, state)]

    @property
    def is_held_by_quota(self) -> bool:
        """And by nothing else."""
        has_its_pods = self.is_declared and not self.nominated and not self.lacks(self.pending)
        return bool(self.quota) and not self.over_quota and has_its_pods

    def obstacle(self) -> str:
        """Why no amount of room would help its pending members, if that is so."""
        start = f"its gang, {title(self.name)},"
        if not self.is_declared:
            return f"{start} does not exist"
        if self.nominated:
            return f"{start} waits for the pods that it preempted to leave"
        if not (lacking := self.lacks(self.pending)):
            told = self.quota.verdict.removesuffix(".") if self.quota and self.is_held_by_quota else ""
            return told and f"{start} lacks quota. {told}"
        text = f"{start} needs {self.minimum} pods, and only {self.minimum - lacking} can be scheduled"
        if held_back := next((pod for pod in self.blocked if pod.waiting), None):
            assert held_back.waiting is not None
            text += f". {held_back.name} waits: {held_back.waiting.message.removesuffix('.')}"
        return text


def members_of(name: str, state: ClusterState) -> Members | None:
    """None if no such gang is declared or named."""
    declaration, rule = _declaration(name, state), _rule_of(name, state)
    if rule is None:
        if declarer(name)[0] not in _NAMED_BY_PODS:
            return None
        gang = Members(name, GangRule(), 0, is_declared=False)
    else:
        gang = Members(name, rule, _minimum(rule, declaration, state))
    if isinstance(declaration, BatchSandbox) and declaration.pool_ref:
        _add_pool_pods(gang, declaration, state)
    else:
        for pod in sorted(_pods(name, declaration, state), key=lambda pod: pod.arrival):
            _add(gang, pod, declaration, state)
        gang.domain = next(filter(None, (domain_of(pod, gang.rule.same, state) for pod in gang.placed)), None)
    if gang.rule.tasks:
        everyone = (*gang.placed, *gang.succeeded, *gang.nominated, *gang.pending)
        gang.tasks = {pod.name: task_of(state.specs[pod.spec]) for pod in everyone}
    gang.priority = _priority(gang, state)
    if gang.pending and state.quotas.team(gang.namespace):
        _apply_quota(gang, state)
    return gang


def _apply_quota(gang: Members, state: ClusterState) -> None:
    shares, allowed, refused = Shares(state, (gang.name, gang.turn)), list[Pod](), list[Pod]()
    # Once it is with the packer it has had its turn, and only a quota that has shrunk can stop it.
    promised = list(filter(state.quotas.is_promised, gang.pending))
    for pod in promised:
        shares.reserve(state.specs[pod.spec], -1)
    for pod in gang.pending:
        if refusal := shares.refusal(spec := state.specs[pod.spec], yields=not promised):
            gang.quota = gang.quota or refusal
        else:
            shares.reserve(spec)
        (refused if refusal else allowed).append(pod)
    if allowed and not gang.lacks(allowed):
        gang.pending, gang.over_quota = allowed, refused


def place_of(pod: Pod, state: ClusterState) -> str:
    """Its node, or the one on which room is held for it."""
    nomination = None if pod.node else state.all(Nomination).get(pod.name)
    return nomination.node if nomination else pod.node or ""


def domain_of(pod: Pod, key: str, state: ClusterState) -> str | None:
    node = state.all(Node).get(place_of(pod, state)) if key else None
    return node.labels.get(key) if node else None


def _minimum(rule: GangRule, declaration: object, state: ClusterState) -> int:
    if isinstance(declaration, BatchSandbox):
        if declaration.pool_ref:
            return declaration.missing
        wanted = declaration.replicas - len(declaration.released)
    elif isinstance(declaration, Workload | CustomWorkload):
        wanted = steady_pods(declaration, state)
    else:
        return rule.minimum or 0
    # The last pods of a Job may be fewer than its minimum.
    return wanted if rule.minimum is None else min(rule.minimum, wanted)


def _pods(name: str, declaration: object, state: ClusterState) -> Iterator[Pod]:
    index, pods = state.index, state.all(Pod)
    if isinstance(declaration, BatchSandbox):
        return map(pods.__getitem__, state.sandbox_index.own_pods.get(declaration.name, ()))
    if isinstance(declaration, CustomWorkload):
        classes = {index.classes[pod.spec] for pod in pods_of(declaration, state)}
    elif isinstance(declaration, Workload):
        classes = set(index.by_stem.of(declaration.name))
        for owner in (declaration, *descendants((declaration.kind, declaration.name), state)):
            namespace, _, bare = owner.name.partition("/")
            classes |= index.by_controller.of((namespace, f"{owner.kind}/{bare}"))
    else:
        classes = set(index.gangs.named.of(name))
    own = (pods[pod] for each in classes if gang_of_spec(each.spec, state) == name for pod in each.pods)
    return (pod for pod in own if not (pod.pool or owner_of(pod)) or gang_of(pod, state) == name)


def _add(gang: Members, pod: Pod, declaration: object, state: ClusterState) -> None:
    pod_class = state.index.classes[pod.spec]
    if pod.phase:
        if pod.phase == "Succeeded" and _counts_once_done(pod, declaration):
            gang.succeeded.append(pod)
    elif pod_class.spec.terminating or pod.evicting:
        return
    elif pod.node is not None:
        gang.placed.append(pod)
    elif pod.is_parked or pod_class.is_held_back or not is_ours(pod, state):
        gang.blocked.append(pod)
    else:
        (gang.nominated if place_of(pod, state) else gang.pending).append(pod)


def _counts_once_done(pod: Pod, declaration: object) -> bool:
    """As it does toward its workload's replicas, or the gang would wait for a pod that nobody makes."""
    if isinstance(declaration, CustomWorkload):
        return declaration.finishes or pod.maker is not None
    if isinstance(declaration, Workload):
        return isinstance(declaration, Job) and pod.maker is not None
    return not isinstance(declaration, BatchSandbox)


def _add_pool_pods(gang: Members, sandbox: BatchSandbox, state: ClusterState) -> None:
    pool = state.all(Pool).get(sandbox.pool or "")
    if pool and (growth := growth_of(state, pool)) and growth.sandbox.name == sandbox.name:
        for pod in (*growth.placed, *growth.for_claim):
            _add(gang, pod, sandbox, state)
        gang.blocked += growth.for_others
        gang.domain = growth.domain


def _priority(gang: Members, state: ClusterState) -> int:
    """Its own, or else that of its least important member."""
    if gang.rule.priority is not None or gang.rule.priority_class:
        return priority(PodSpec(priority=gang.rule.priority, priority_class=gang.rule.priority_class), state)
    specs = {pod.spec for pod in gang.pending or gang.placed}
    return min((priority(state.specs[each], state) for each in specs), default=0)


def record_of(gang: Members, state: ClusterState) -> Gang:
    return state.all(Gang).get(gang.name) or Gang(gang.name, gang.minimum)


def unobstructed(gang: Members, state: ClusterState) -> Members | None:
    """As it stands now that other pods have gone, if only room is still in its way."""
    current = members_of(gang.name, state)
    return current if current and current.pending and not current.obstacle() else None


def is_with_the_packer(name: str, state: ClusterState) -> bool:
    return not state.index.awaiting_packer.isdisjoint(state.index.gangs.waiting.of(name))


def in_turn(names: Iterable[str], state: ClusterState) -> list[Members]:
    """Those of these gangs that have pending members."""
    gangs = (members_of(name, state) for name in names)
    return sorted((each for each in gangs if each and each.pending), key=lambda each: each.turn)
