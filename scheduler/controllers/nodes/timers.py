"""What happens to bought nodes as time passes."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from models.disruption import Eviction, NodePoolPolicy, Nomination
from models.gangs import Gang
from models.headroom import Headroom
from models.machines import MeasuredSize
from models.records import Cluster, IdleNode, Node, NodePool, Pod, SetAside
from scheduler.controllers import Controller
from scheduler.controllers.nodes.removal import is_in_use, kept_until, remove_node, set_aside
from scheduler.framework.cycle import Cycle
from scheduler.state.bridging import consolidation
from scheduler.state.index import earliest, pool_name
from scheduler.state.journal import Reader
from scheduler.state.node_pools import budgets_change_at, is_running, most_disrupted, node_pools

# A gang holds nothing while the packer plans for it, and may be about to use a node that has fallen empty.
_KEPT_FOR_A_GANG = timedelta(seconds=30)


class Launches(Controller):
    """Gives up on the nodes that are not ready in time, and ends what holds of an offering for a time."""

    def step(self) -> None:
        cycle, state, index = self._cycle, self._state, self._state.index
        for name in cycle.due(index.set_asides):
            state.remove("offering.restored", state.all(SetAside)[name])
        for name in cycle.due(index.measured_sizes):
            detail = {"cause": "no node has confirmed it of late"}
            state.remove("size.forgotten", state.all(MeasuredSize)[name], detail=detail)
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
            if node.purchase and node.purchase.unreported:
                what = f"report {' and '.join(node.purchase.unreported)}"
            remove_node(state, node, "node.expired", None, f"it did not {what} within launchTimeout")

    def wake_at(self) -> datetime | None:
        index, waits = self._state.index, self._state.settings.readiness == "Reported"
        return earliest(index.set_asides, index.measured_sizes, *([index.launches] if waits else []))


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
            elif event.kind == "Headroom":
                touched.update(*(each.nodes for each in (before, event.record) if type(each) is Headroom))
            elif event.kind == "Nomination":
                touched.update(each.node for each in (before, event.record) if type(each) is Nomination)
            elif event.kind == "Eviction":
                touched.update(each.target for each in (before, event.record) if type(each) is Eviction)
            elif isinstance(event.record or before, NodePool | NodePoolPolicy | Cluster | Gang):
                touched.update(state.all(IdleNode))
        nodes = state.all(Node)
        for name in sorted(name for name in touched if name and name in nodes):
            self._note(nodes[name])
        for name in self._cycle.due(state.index.releases):
            self._release(nodes[name])

    def _pool(self, node: Node) -> NodePool:
        return node_pools(self._state).get(pool_name(node) or "", NodePool(""))

    def _is_awaited(self, node: Node) -> bool:
        return not is_running(node, self._state) and not (node.purchase and node.purchase.arrived)

    def _note(self, node: Node) -> None:
        state, now = self._state, self._cycle.now
        if node.purchase is None:
            return
        idle = state.all(IdleNode).get(node.name)
        if node.purchase.retiring or is_in_use(state, node.name):
            if idle:
                state.remove("node.idle_ended", idle)
            return
        since, until = idle.since if idle else now, None
        if self._is_awaited(node) or node.is_closed:
            until = since
        elif (wait := self._pool(node).consolidate_after) is not None:
            if state.index.has_gang_with_the_packer:
                wait += _KEPT_FOR_A_GANG
            until = max(since + wait, kept_until(node) or since)
        state.put("node.idle", IdleNode(node.name, since, None if node.keep else until))

    def _release(self, node: Node) -> None:
        state, now, pool = self._state, self._cycle.now, self._pool(node)
        if self._is_awaited(node):
            remove_node(state, node, "node.released", None, "no pod needs it any more")
        elif node.is_closed or consolidation(state) != "Act" or most_disrupted(state, pool, "Empty", now):
            remove_node(state, node, "node.released", None, "it stayed empty")
        else:
            idle = state.all(IdleNode)[node.name]
            state.put("node.idle", replace(idle, until=budgets_change_at(pool, "Empty", now)))
