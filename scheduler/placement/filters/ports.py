"""Host ports."""

from collections.abc import Iterable, Iterator

import numpy as np

from models.labels import HOSTNAME
from models.specs import ANY_ADDRESS, HostPort
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Peers, Reach, fixed
from scheduler.framework.refusal import ANY_POD_LEFT, Refusal
from scheduler.state.classes import PodClass

_REASON = "node(s) didn't have free ports for the requested pod ports"


def clash(ours: Iterable[HostPort], theirs: Iterable[HostPort]) -> bool:
    return any(
        (one.port, one.protocol) == (other.port, other.protocol)
        and (one.address == other.address or ANY_ADDRESS in (one.address, other.address))
        for one in ours
        for other in theirs
    )


class NodePorts:
    name = "NodePorts"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        ports = pod.spec.ports
        if not ports:
            return []

        def daemon_ports() -> list[Check]:
            taken = [bool(n.purchase and clash(ports, n.purchase.daemon_ports)) for n in context.nodes.nodes]
            return fixed(_REASON, ~np.array(taken, bool))

        by_port = context.state.index.by_port
        rivals = context.shared(
            ports,
            lambda: frozenset(
                other for port in ports for other in by_port.of(port.port) if clash(ports, other.spec.ports)
            ),
        )
        tally = context.tally(rivals)
        free = Check(_REASON, lambda rows: tally.counts()[rows] == 0, Reach.NODE, Peers(rivals, HOSTNAME, 0))
        # The ports that a bought node keeps for DaemonSets are kept for this very pod.
        if pod.spec.controller.startswith("DaemonSet/"):
            return [free]
        return [*context.nodes.cached((self.name, ports), daemon_ports), free]

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        if pod.spec.ports:
            basis = pod.spec.ports, pod.spec.controller.startswith("DaemonSet/")
            # Not only the port's holder: format 1 kept this reason after the port came free on a full node.
            yield Refusal(self.name, _REASON, basis, (ANY_POD_LEFT,), resolvable=True)
