"""Finds room for placeholders on the nodes that there are. It runs in a trial."""

from collections.abc import Iterable, Set

import numpy as np

from models.labels import HOSTNAME
from models.records import Node, Pod
from scheduler.controllers.nodes.revalidation import misfits
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.runtime import Framework
from scheduler.state.load import NO_LOAD
from scheduler.state.placeholders import NAMESPACE, is_placeholder
from scheduler.state.table import Mask


class Seating:
    def __init__(self, cycle: Cycle, podless: Set[str]) -> None:
        """`podless` are the bought nodes that no real pod keeps from being released."""
        self._state = state = cycle.state
        self._framework = Framework(PlacementContext(state), cycle.profile)
        self._nodes = nodes = self._framework.context.nodes
        self._podless = podless
        self._staying = ~nodes.named(podless)
        self._running = ~nodes.named(state.index.planned if state.settings.readiness == "Reported" else ())

    def _units_on(self, node: str) -> list[Pod]:
        pods = map(self._state.all(Pod).__getitem__, sorted(self._state.index.loads.get(node, NO_LOAD).pods))
        return list(filter(is_placeholder, pods))

    def recheck(self, nodes: Iterable[str]) -> None:
        """Take away the units whose room is gone."""
        units = [pod for node in sorted(nodes) for pod in self._units_on(node)]
        unfit = misfits(self._state, units, self._framework.profile, lambda peers, _: peers.key == HOSTNAME)
        self._state.unassign("pod.lifted", [pod for pod, _ in unfit])

    def seat(self, names: Iterable[str], among: Mask | None = None) -> bool:
        """The largest first, on nodes that stay anyway if any has room. Says whether all found a place."""
        state, in_use, stuck = self._state, self._in_use(), set[str]()

        def size(pod: Pod) -> tuple[int, int, int]:
            requests = state.specs[pod.spec].requests
            return -requests.get("cpu", 0), -requests.get("memory", 0), pod.arrival

        for pod in sorted((pod for name in names if (pod := state.all(Pod)[name]).node is None), key=size):
            if pod.spec in stuck:
                continue
            feasible = self._framework.filters(state.index.classes[pod.spec]).feasible()[0]
            if not (feasible := feasible if among is None else feasible & among).any():
                stuck.add(pod.spec)
                continue
            row = int(np.argmax(feasible * (1 + self._running + 2 * in_use + 4 * self._staying)))
            in_use[row] = True
            state.assign("pod.placed", [(pod, self._nodes.names[row], None)])
        return not stuck

    def vacate(self) -> None:
        """Free each node that has only units, the dearest first, if they all fit on nodes that are in use."""
        state, nodes = self._state, map(self._state.all(Node).__getitem__, self._podless)
        for _, name in sorted((-node.purchase.price, node.name) for node in nodes if node.purchase):
            if not (units := self._units_on(name)):
                continue
            with state.trial() as trial:
                state.unassign("pod.lifted", units)
                no_later = self._running | ~self._running[self._nodes.rows[name]]
                if self.seat((pod.name for pod in units), self._in_use() & no_later):
                    trial.keep()

    def _in_use(self) -> Mask:
        return self._staying | self._nodes.named(
            node for each in self._state.index.by_namespace.of(NAMESPACE) for node in each.nodes
        )
