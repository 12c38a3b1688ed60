"""What happens to bought nodes as time passes."""

from datetime import datetime

from msgspec.structs import replace

from models.records import Cluster, IdleNode, Node, NodePool, Pod, SetAside
from scheduler.controllers import Controller
from scheduler.controllers.nodes.removal import remove_node, set_aside
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.index import earliest
from scheduler.state.journal import Reader

_STAY_WITH_THEIR_NODE = ("DaemonSet/", "Node/")


class Launches(Controller):
    """Gives up on the nodes that are not ready in time, and takes back offerings whose time aside is over."""

    def step(self) -> None:
        cycle, state, index = self._cycle, self._state, self._state.index
        for name in cycle.due(index.set_asides):
            state.remove("offering.restored", state.all(SetAside)[name])
        if state.settings.readiness != "Reported":
            return
        # Format 1 dropped the deadline when a node arrived, and nodes bought under Assumed have none.
        for node in map(state.all(Node).__getitem__, sorted(index.starting_with_no_deadline)):
            assert node.purchase is not None
            purchase = replace(node.purchase, deadline=cycle.now + state.settings.launch_timeout)
            state.put("node.starting", replace(node, purchase=purchase), detail={"planned": node.name})
        for name in cycle.due(index.launches):
            node = state.all(Node)[name]
            arrived = node.purchase and node.purchase.arrived
            set_aside(
                cycle, node, "the node never became ready" if arrived else "the node never arrived", None
            )
            what = "become ready" if arrived else "arrive"
            remove_node(state, node, "node.expired", None, f"it did not {what} within launchTimeout")

    def wake_at(self) -> datetime | None:
        index, waits = self._state.index, self._state.settings.readiness == "Reported"
        return earliest(index.set_asides, index.launches) if waits else earliest(index.set_asides)


def _goes_with_its_node(pod: Pod, state: ClusterState) -> bool:
    """A daemon's pod that is not tied to its node would have another bought for it, without end."""
    spec = state.specs[pod.spec]
    tied = pod.bound or any(term.fields for term in spec.node_terms or ())
    return tied and spec.controller.startswith(_STAY_WITH_THEIR_NODE)


class Releaser(Controller):
    """Releases the nodes that we bought once they have been empty for their NodePool's consolidateAfter."""

    waits_for_the_others = True  # a pending pod may yet take an empty node

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def wake_at(self) -> datetime | None:
        return earliest(self._state.index.releases)

    def step(self) -> None:
        state, entries = self._state, self._reader.unread()
        if not state.index.packed or not self._cycle.timers_fire:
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
        for name in self._cycle.due(state.index.releases):
            remove_node(state, nodes[name], "node.released", None, "it stayed empty")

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
