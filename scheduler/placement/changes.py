"""A run of the journal, in the terms in which refusals say what could overturn them."""

from collections.abc import Iterable

from models.disruption import Eviction, Nomination
from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE
from models.records import Bridge, InstanceType, Node, PersistentVolume, Pod, Record, SetAside
from scheduler.framework.refusal import ANY_NODE, Change, Hint, hints, pod_topics, term_topics
from scheduler.placement.backlog import LIMIT_EASED
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.index import MARKET_KINDS, pool_name
from scheduler.state.journal import Entry
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import node_pools


def filtered(node: Node) -> object:
    """What the filters read of a node."""
    bought = node.purchase
    daemons = bought and (bought.daemon_requests, bought.daemon_ports, bought.daemons)
    return node.labels, node.allocatable, node.taints, node.unschedulable, node.is_closed, daemons


def _counted(node: Node | None) -> object:
    """What the limits read of a node."""
    return node and (
        node.allocatable | node.capacity,
        [node.labels.get(key) for key in (NODE_POOL, INSTANCE_TYPE, ZONE, CAPACITY_TYPE)],
        node.purchase and node.purchase.price,
        node.purchase and node.purchase.requests and not node.purchase.arrived,  # it counts at its worst
    )


def _place(pod: object) -> tuple[str, str] | None:
    """The node that a pod counts on, and as what."""
    return (pod.node, pod.spec) if type(pod) is Pod and pod.node is not None and not pod.phase else None


class Changes:
    def __init__(self, state: ClusterState, entries: Iterable[Entry]) -> None:
        self._state = state
        self.everything = False  # any verdict, and any answer of the packer, may no longer hold
        self.new_nodes: set[str] = set()
        self.changed_nodes: set[str] = set()
        self.freed_nodes: set[str] = set()
        self.moved: set[PodClass] = set()  # classes with a pod that came, landed or left
        self._landed: set[PodClass] = set()
        self._left: set[PodClass] = set()
        self._hints: set[Hint] = set()
        self._purchase_hints: set[Hint] = set()
        classes = state.index.classes
        for event, before in entries:
            after = event.record
            if event.kind == "Pod":
                was, now = _place(before), _place(after)
                if was != now and was:
                    self.freed_nodes.add(was[0])
                    self._left.add(classes[was[1]])
                if was != now and now:
                    self._landed.add(classes[now[1]])
                if type(after) is Pod and after.node is None and after.waiting is None:
                    self.moved.add(classes[after.spec])
            elif event.kind in ("Eviction", "Nomination"):
                held = after.held_node if isinstance(after, Eviction | Nomination) else None
                if (
                    isinstance(before, Eviction | Nomination)
                    and before.held_node
                    and before.held_node != held
                ):
                    self.freed_nodes.add(before.held_node)
                    self._left.add(state.index.hold_class(before))
            elif event.kind == "Node":
                self._note_node(event.name, *(n if type(n) is Node else None for n in (before, after)))
            elif record := after or before:
                self._note_object(record, is_new=before is None)
        self.moved |= self._landed | self._left

    def __bool__(self) -> bool:
        return bool(self.everything or self.moved or self._hints or self._purchase_hints)

    def hints(self) -> tuple[set[Hint], set[Hint]]:
        """Those for the filters' verdicts, and those for the packer's answers."""
        found, for_purchases = set(self._hints), set(self._purchase_hints)
        for pod in self.moved:
            topics = list(pod_topics(pod))
            for_purchases.update(hints(topics, Change.LANDED, Change.LEFT))
            if pod in self._landed:
                found.update(hints(topics, Change.LANDED))
            if pod in self._left:
                repelled = hints(term_topics(pod.anti_affinity), Change.REPELLER_LEFT)
                found.update(hints(topics, Change.LEFT), repelled)
                for_purchases.update(repelled)
        return found, for_purchases

    def _note_node(self, name: str, before: Node | None, after: Node | None) -> None:
        state = self._state
        if before and _counted(before) != _counted(after) and self._is_under_a_limit(before):
            self._purchase_hints.add(LIMIT_EASED)
        if before and after and filtered(before) == filtered(after):
            return
        self._hints.add(ANY_NODE)
        (self.changed_nodes if before and not before.planned else self.new_nodes).add(name)
        if before:
            self._purchase_hints.add(ANY_NODE)
        if not (before and after and before.labels == after.labels):
            # Its pods leave the domains that it was in, and land in those that it is in now.
            pods = state.all(Pod)
            there = {
                state.index.classes[pods[each].spec] for each in state.index.loads.get(name, NO_LOAD).pods
            }
            self._left.update(there if before else (), state.index.daemons_on(before))
            self._landed.update(there if after else (), state.index.daemons_on(after))

    def _is_under_a_limit(self, node: Node) -> bool:
        state, purchase = self._state, node.purchase
        pool = node_pools(state).get(pool_name(node) or "")
        listed = state.all(InstanceType).get(node.labels.get(INSTANCE_TYPE, ""))
        return bool(
            (pool and (pool.limits or state.settings.max_spot_share < 1))
            or (purchase and state.settings.max_hourly_cost is not None)
            or node.labels.get(CAPACITY_TYPE) == "reserved"
            or (listed and any(each.count is not None for each in listed.offerings))
        )

    def _note_object(self, record: Record, *, is_new: bool) -> None:
        if isinstance(record, (*MARKET_KINDS, Bridge)):
            self.everything |= not (is_new and isinstance(record, SetAside))
            return
        topics: list[object] = [record.kind, (record.kind, record.name)]
        if isinstance(record, PersistentVolume):
            topics += [
                ("PersistentVolumeClaim", name) for name in self._state.index.volume_claims.of(record.name)
            ]
        found = hints(topics, Change.OBJECT)
        self._hints.update(found)
        self._purchase_hints.update(found)
