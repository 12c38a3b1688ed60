"""A pod that waits for a node to arrive takes room that comes free on a running one."""

from models.records import Node, Pod
from scheduler.controllers import Controller
from scheduler.controllers.gangs.members import present_gang
from scheduler.controllers.nodes.revalidation import best_node
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.priority import priority
from scheduler.placement.changes import Changes
from scheduler.state.classes import PodClass
from scheduler.state.journal import Reader
from scheduler.state.load import NO_LOAD

_CAUSE = {"cause": "room came free on a running node before its own arrived"}


class Shortcuts(Controller):
    waits_for_the_others = True  # a pod that has no node at all goes first

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, entries = self._state, self._reader.unread()
        if not entries or not state.index.planned or state.settings.readiness != "Reported":
            return
        changes, nodes = Changes(state, entries), state.all(Node)
        roomier = changes.freed_nodes | changes.new_nodes | changes.changed_nodes
        if not (running := [name for name in roomier if name in nodes and not nodes[name].planned]):
            return
        refused: set[PodClass] = set()
        for pod in self._waiting(running):
            if (pod_class := state.index.classes[pod.spec]) in refused:
                continue
            if node := best_node(self._cycle, pod, running):
                state.assign("pod.placed", [(pod, node, None)], detail=_CAUSE)
            elif not pod_class.depends_on_others:
                refused.add(pod_class)

    def _waiting(self, running: list[str]) -> list[Pod]:
        """Those that could fit by size, and that no pod relies on for company."""
        state, index, context = self._state, self._state.index, PlacementContext(self._state)
        rows = context.nodes.named(running)
        most_cpu, most_memory = (context.nodes.column(name).free[rows].max() for name in ("cpu", "memory"))
        found = []
        for node in map(state.all(Node).__getitem__, index.planned):
            if node.purchase is None or node.purchase.arrived:
                continue
            pods = [state.all(Pod)[name] for name in index.loads.get(node.name, NO_LOAD).pods]
            classes = {index.classes[pod.spec] for pod in pods}
            required = {group for each in classes for group in each.groups.require}
            free = {
                each.digest
                for each in classes
                if each.spec.requests.get("cpu", 0) <= most_cpu
                and each.spec.requests.get("memory", 0) <= most_memory
                and required.isdisjoint(each.groups.member)
                and not any(context.terms_about(each, index.affinities))
            }
            found += [pod for pod in pods if pod.spec in free and not (pod.bound or present_gang(pod, state))]
        return sorted(found, key=lambda pod: (-priority(state.specs[pod.spec], state), pod.arrival))
