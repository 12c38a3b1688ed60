"""What happens to bought nodes as time passes."""

from datetime import datetime

from models.records import Cluster, IdleNode, Node, NodePool, Pod, SetAside
from scheduler.controllers.nodes.removal import remove_node, set_aside
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.journal import Reader

_STAY_WITH_THEIR_NODE = ("DaemonSet/", "Node/")


def wake_at(state: ClusterState) -> datetime | None:
    index = state.index
    timers = (
        index.releases,
        index.set_asides,
        index.launches if state.settings.readiness == "Reported" else (),
    )
    return min((each[0][0] for each in timers if each), default=None)


def expire(cycle: Cycle) -> None:
    """Give up on planned nodes that never came, and take back offerings whose time aside is over."""
    state, index = cycle.state, cycle.state.index
    while index.set_asides and index.set_asides[0][0] <= cycle.now:
        state.remove("offering.restored", state.all(SetAside)[index.set_asides[0][1]])
    while state.settings.readiness == "Reported" and index.launches and index.launches[0][0] <= cycle.now:
        node = state.all(Node)[index.launches[0][1]]
        set_aside(cycle, node, "the node never arrived", None)
        remove_node(state, node, "node.expired", None, "it did not arrive within launchTimeout")


def _goes_with_its_node(pod: Pod, state: ClusterState) -> bool:
    """A daemon's pod that is not tied to its node would have another bought for it, without end."""
    spec = state.specs[pod.spec]
    tied = pod.bound or any(term.fields for term in spec.node_terms or ())
    return tied and spec.controller.startswith(_STAY_WITH_THEIR_NODE)


class Releaser:
    """Releases the nodes that we bought once they have been empty for their NodePool's consolidateAfter."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        """Call it only when every pending pod has had its turn, so that no node is released too soon."""
        state, entries = self._state, self._reader.unread()
        if not state.index.packed:
            return
        touched: set[str | None] = set()
        for event, before in entries:
            if event.kind == "Pod":
                for pod in (before, event.record):
                    if type(pod) is Pod:
                        touched.add(pod.node or (pod.backoff.node if pod.backoff else None))
            elif event.kind == "Node":
                touched.add(event.name)
            elif isinstance(event.record or before, NodePool | Cluster):
                touched.update(state.all(IdleNode))
        nodes = state.all(Node)
        for name in sorted(name for name in touched if name and name in nodes):
            self._note(nodes[name])
        while (releases := state.index.releases) and releases[0][0] <= self._cycle.now:
            remove_node(state, nodes[releases[0][1]], "node.released", None, "it stayed empty")

    def _note(self, node: Node) -> None:
        state = self._state
        if node.purchase is None:
            return
        idle, load = state.all(IdleNode).get(node.name), state.index.loads.get(node.name)
        in_use = load and not all(_goes_with_its_node(state.all(Pod)[name], state) for name in load.pods)
        # A pod that failed to bind will be back, and would have another node bought at each try.
        if in_use or node.name in state.index.backed_off:
            if idle:
                state.remove("node.idle_ended", idle)
            return
        since = idle.since if idle else self._cycle.now
        wait = state.all(NodePool).get(node.purchase.node_pool, NodePool("")).consolidate_after
        state.put(
            "node.idle", IdleNode(node.name, since, None if wait is None or node.keep else since + wait)
        )
