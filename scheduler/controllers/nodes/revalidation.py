"""Checking again the pods that have been given a node and do not run on it yet."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from models.labels import HOSTNAME
from models.records import Node, Pod
from models.specs import PodSpec
from models.storage import CSINode, PersistentVolumeClaim
from scheduler.controllers.nodes.removal import displace
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.framework.extenders.rounds import ExtenderRound
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.interface import Peers
from scheduler.framework.priority import priority
from scheduler.framework.profile import Profile
from scheduler.framework.runtime import Framework
from scheduler.placement.changes import filtered
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.journal import Entry

# Whether a rule about other pods, which held when the pod was given this node, may have ceased to.
Doubt = Callable[[Peers, Node], bool]


def same_rules(one: PodSpec, other: PodSpec) -> bool:
    """Whether they differ only in what may change on a running pod, or only ranks nodes."""
    return one is other or _rules(one) == _rules(other)


def _rules(spec: PodSpec) -> PodSpec:
    return replace(
        spec,
        labels={},
        images=(),
        init_images=(),
        controller="",
        terminating=False,
        do_not_disrupt=None,
        metered=None,
    )


def unbound_pods(state: ClusterState, nodes: Iterable[str]) -> list[Pod]:
    loads, pods = state.index.loads, state.all(Pod)
    return [
        pod for node in nodes if node in loads for name in loads[node].pods if not (pod := pods[name]).bound
    ]


def misfits(state: ClusterState, pods: list[Pod], profile: Profile, doubt: Doubt) -> list[tuple[Pod, str]]:
    """Those that their node no longer holds, and why. Higher priority stays, and then the older."""
    pods = sorted(pods, key=lambda pod: (-priority(state.specs[pod.spec], state), pod.arrival))
    found = []
    with state.trial():
        state.unassign("pod.lifted", pods)
        framework = Framework(PlacementContext(state), profile)
        for pod in pods:
            if reason := _objection(pod, framework, doubt):
                found.append((pod, reason))
            else:
                state.put("pod.placed", pod)
    return found


def _objection(pod: Pod, framework: Framework, doubt: Doubt) -> str | None:
    assert pod.node is not None
    state, row = framework.context.state, framework.context.nodes.rows[pod.node]
    for check in framework.filters(state.index.classes[pod.spec]).checks:
        if (not check.peers or doubt(check.peers, state.all(Node)[pod.node])) and not check.allows(row):
            return check.reason
    return None


def objection(cycle: Cycle, pod: Pod, node: str) -> str | None:
    """Why the filters or an extender would refuse the pod this node, if it left the one that it has."""
    state = cycle.state
    with state.trial():
        if pod.node is not None:
            state.unassign("pod.lifted", [pod])
        context, pod_class = PlacementContext(state), state.index.classes[pod.spec]
        if (row := context.nodes.rows.get(node)) is None:
            return f"node {node} is gone"
        for check in FilterRunner(pod_class, context, cycle.profile.of(pod_class).filters).checks:
            if not check.allows(row):
                return check.reason
        if not cycle.calls.extenders:
            return None
        asked = ExtenderRound(cycle.calls, pod_class, pod, context, context.nodes.named([node]))
        return None if asked.feasible.any() else asked.error or asked.rejections[0][0]


def best_node(cycle: Cycle, pod: Pod, among: Iterable[str]) -> str | None:
    """The one of these nodes that placement would give the pod, if it left the one that it has."""
    state = cycle.state
    with state.trial():
        state.unassign("pod.lifted", [pod])
        framework, pod_class = (
            Framework(PlacementContext(state), cycle.profile),
            state.index.classes[pod.spec],
        )
        framework.context.batch, nodes = {pod_class: 1}, framework.context.nodes
        feasible = framework.filters(pod_class).feasible_once()[0] & nodes.named(among)
        if feasible.any() and cycle.calls.extenders:
            feasible = ExtenderRound(cycle.calls, pod_class, pod, framework.context, feasible).feasible
        return (
            nodes.names[int(framework.ranking(pod_class).ranks(feasible).argmax())]
            if feasible.any()
            else None
        )


class Intrusions:
    """What a real cluster did behind the back of the pods that wait to be bound."""

    def __init__(self, state: ClusterState, entries: Iterable[Entry]) -> None:
        self._state = state
        self._changed: dict[str, Node] = {}  # each as it was
        self._newcomers: dict[str, set[PodClass]] = {}  # by node: pods that we did not check there
        self._storage_changed: set[str] = set()  # nodes with new attach limits, or a pod whose claim is gone
        for event, before in entries:
            after = event.record
            if type(after) is Pod:
                if after.node is not None and not after.phase and self._is_news(before, after, event.type):
                    self._newcomers.setdefault(after.node, set()).add(state.index.classes[after.spec])
            elif type(after) is Node and type(before) is Node and filtered(before) != filtered(after):
                self._changed.setdefault(after.name, before)
            elif type(after) is CSINode:
                self._storage_changed.add(after.name)
            elif event.kind == "PersistentVolumeClaim" and (
                type(after) is not PersistentVolumeClaim or after.fault
            ):
                namespace, _, name = event.name.partition("/")
                self._storage_changed.update(
                    *(each.nodes for each in state.index.by_claim.of((namespace, name)))
                )
        self._all_newcomers = set[PodClass]().union(*self._newcomers.values())

    def _is_news(self, before: object, after: Pod, event: str) -> bool:
        if type(before) is not Pod or before.node != after.node or before.phase:
            return event != "pod.moved"
        return not same_rules(self._state.specs[before.spec], self._state.specs[after.spec])

    def displace_misfits(self, profile: Profile, request: RequestState) -> None:
        state = self._state
        if not (self._changed or self._newcomers or self._storage_changed):
            return
        doubted = {
            *self._changed,
            *self._newcomers,
            *self._storage_changed,
            *(node for each in self._rivals() for node in each.nodes),
        }
        if pods := unbound_pods(state, doubted & state.all(Node).keys()):
            for pod, reason in misfits(state, pods, profile, self._doubts):
                displace(state, pod, f"node {pod.node} no longer takes it: {reason}", request.id)
                request.pods[pod.name] = None

    def _rivals(self) -> Iterator[PodClass]:
        """The classes that anti-affinity keeps from a newcomer's whole zone, or other such domain."""
        terms = self._state.index.anti_affinities
        if any(term.key != HOSTNAME for term, _ in terms.owners):
            context = PlacementContext(self._state)
            for newcomer in self._all_newcomers:
                for term, _, owners in context.terms_about(newcomer, terms):
                    yield from owners if term.key != HOSTNAME else ()
                for term in newcomer.anti_affinity:
                    yield from context.selected(term) if term.key != HOSTNAME else ()

    def _doubts(self, peers: Peers, node: Node) -> bool:
        if (was := self._changed.get(node.name)) and was.labels.get(peers.key) != node.labels.get(peers.key):
            return True
        if peers.key == HOSTNAME:
            return peers.most is not None and not peers.classes.isdisjoint(self._newcomers.get(node.name, ()))
        return peers.most == 0 and not peers.classes.isdisjoint(self._all_newcomers)
