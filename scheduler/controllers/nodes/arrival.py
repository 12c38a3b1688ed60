"""What one request tells us of the nodes that we bought: arrivals, failures and new DaemonSets."""

from msgspec.structs import replace

from models.disruption import Eviction, Move, MovedNode
from models.labels import BOUGHT, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, PLANNED_NODE, ZONE
from models.records import InstanceType, Launch, LaunchFailure, Node, NodePool, Packing, Pod, Purchase
from models.specs import Taint
from scheduler.controllers.nodes.devices import expecting_devices
from scheduler.controllers.nodes.late_labels import expecting_labels
from scheduler.controllers.nodes.removal import displace, end_if_empty, forget_node, remove_node, set_aside
from scheduler.controllers.nodes.revalidation import misfits, unbound_pods
from scheduler.controllers.nodes.sizes import listed_above, measure, shrink_awaited, size_name
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.framework.interface import Peers
from scheduler.framework.profile import Profile
from scheduler.packing.market import daemon_charges
from scheduler.packing.offers import catalog_price
from scheduler.packing.overlays import Overlays
from scheduler.state.table import NodeTable

# Every new node has these for a while, besides its NodePool's startupTaints.
_PASSING_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
)
# Karpenter changes a node's label so when its reservation ends.
_LAPSED = ("reserved", "on-demand")


class Arrivals:
    def __init__(self, cycle: Cycle, request: RequestState) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._request = request
        self._doubted: dict[str, Node] = {}  # nodes whose pods must be checked again, each as it was planned
        self._residents: set[str] = set()  # pods that a real node had before it took a planned node's place
        self._shrunk: set[str] = set()  # the MeasuredSizes that this request has lowered

    def apply(self, node: Node) -> None:
        """Apply a Node. It makes a planned node real if it has its name, or names it in a label."""
        nodes = self._state.all(Node)
        before, named = nodes.get(node.name), nodes.get(node.labels.get(PLANNED_NODE, node.name))
        if named and named.planned and named is not before:
            if before and before.purchase:
                raise Forbidden(
                    f"Node {node.name}: {PLANNED_NODE}: it was bought already, and cannot be {named.name}"
                )
            if not (named.purchase and named.purchase.arrived):
                before = named
        if before and before.planned:
            self._arrive(before, node)
            return
        if BOUGHT in node.labels and not (before and before.purchase):
            # It was given up while this report was on its way, and its machine is about to end.
            node = replace(node, unschedulable=True)
        if before is None and PLANNED_NODE in node.labels:
            self._request.warnings.append(
                f"Skipped the {PLANNED_NODE} label of Node {node.name}: no node of that name is awaited"
            )
        purchase = before and before.purchase
        if (
            before
            and purchase
            and (before.labels.get(CAPACITY_TYPE), node.labels.get(CAPACITY_TYPE)) == _LAPSED
        ):
            purchase = self._real_purchase(purchase, node, before)
        self._state.put("node.applied", replace(node, purchase=purchase), self._request.id)
        if before:
            end_if_empty(self._state, before, self._request.id)
        if before and before.purchase and before.purchase.listed and node.allocatable != before.allocatable:
            # It may have been measured before all its devices were reported.
            measure(self._cycle, self._request, self._state.all(Node)[node.name], only_growth=True)

    def launch(self, launch: Launch) -> None:
        """The first report stands, so that a node is never known as two machines."""
        node = self._state.all(Node).get(launch.name)
        if node is None or node.purchase is None or not node.planned:
            self._request.warnings.append(f"Launch {launch.name}: no planned node has that name")
        elif not node.purchase.launch:
            purchase = replace(node.purchase, launch=launch.id)
            self._state.put("node.launching", replace(node, purchase=purchase), self._request.id)
        elif node.purchase.launch != launch.id:
            self._request.warnings.append(f"Launch {launch.name}: it is launched as {node.purchase.launch}")

    def fail(self, failure: LaunchFailure) -> None:
        node = self._state.all(Node).get(failure.name)
        if node is None or not node.planned:
            self._request.warnings.append(f"LaunchFailure {failure.name}: no planned node has that name")
            return
        set_aside(self._cycle, node, failure.reason, self._request.id)
        self._note_pods(node.name)
        remove_node(self._state, node, "node.launch_failed", self._request.id, failure.reason)

    def recharge_daemons(self) -> None:
        state = self._state
        bought = [state.all(Node)[name] for name in sorted(set().union(*state.index.packed.values()))]
        for node, charge in zip(bought, daemon_charges(state, NodeTable(bought, {})), strict=True):
            assert node.purchase is not None
            purchase = _charged(node.purchase, charge)
            if purchase != node.purchase:
                state.put("node.recharged", replace(node, purchase=purchase), self._request.id)
                if node.planned:
                    self._doubted.setdefault(node.name, node)

    def recheck(self, profile: Profile) -> None:
        """Send back the pods that their node no longer holds. Higher priority stays, and then the older."""
        if not self._doubted:
            return
        state = self._state
        loads, pods = state.index.loads, state.all(Pod)
        strangers = {
            node: {
                state.index.classes[pods[name].spec]
                for name in loads[node].pods
                if pods[name].bound or name in self._residents
            }
            | state.index.daemons_on(state.all(Node).get(node))
            for node in self._doubted.keys() & loads.keys()
        }

        def doubt(peers: Peers, node: Node) -> bool:
            """Only if the node changed the rule's domain, or has pods of its own that the rule limits."""
            if peers.key == HOSTNAME:
                return peers.most is not None and not peers.classes.isdisjoint(strangers[node.name])
            return node.labels.get(peers.key) != self._doubted[node.name].labels.get(peers.key)

        unfit = misfits(state, unbound_pods(state, self._doubted), profile, doubt)
        for pod, reason in unfit:
            displace(state, pod, f"node {pod.node} is not as planned: {reason}", self._request.id)
            self._request.pods[pod.name] = None
        # Without this, a type that comes with other labels would be bought and released without end.
        for name in sorted({pod.node for pod, _ in unfit if pod.node} - loads.keys()):
            node = state.all(Node)[name]
            if node.purchase and node.purchase.arrived and size_name(node) not in self._shrunk:
                set_aside(
                    self._cycle,
                    self._doubted[name],
                    "the node that came held none of its pods",
                    self._request.id,
                )

    def _note_pods(self, node: str) -> None:
        if load := self._state.index.loads.get(node):
            self._request.pods.update(dict.fromkeys(sorted(load.pods)))

    def _arrive(self, planned: Node, node: Node) -> None:
        state, request = self._state, self._request.id
        assert planned.purchase is not None
        pool = state.all(NodePool).get(planned.purchase.node_pool)
        lasting = tuple(taint for taint in node.taints if not _passes(taint, pool))
        # Until its first taints are gone it stays planned, so that pods wait for it and no more is bought.
        node = replace(node, taints=lasting, planned=len(lasting) < len(node.taints))
        node, devices = expecting_devices(state, planned, node)
        node, labels = expecting_labels(self._cycle, planned, node)
        unreported = devices + labels
        purchase = replace(self._real_purchase(planned.purchase, node, planned), unreported=unreported)
        # Its pods are still filed under the planned name.
        listed = listed_above(state, replace(node, name=planned.name, purchase=purchase))
        node = replace(node, purchase=replace(purchase, listed=listed))
        if node.name != planned.name:
            forget_node(state, planned, "node.renamed", request, {"node": node.name})
            if own := state.index.loads.get(node.name):
                self._residents |= own.pods
        state.put(
            "node.starting" if node.planned else "node.arrived", node, request, {"planned": planned.name}
        )
        if node.name != planned.name and (load := state.index.loads.get(planned.name)):
            pods = [state.all(Pod)[name] for name in sorted(load.pods)]
            state.assign("pod.moved", [(pod, node.name, pod.decision) for pod in pods], request)
        self._update_moves(planned.name, node)
        end_if_empty(state, planned, request)
        self._doubted[node.name] = self._doubted.pop(planned.name, planned)
        if size := measure(self._cycle, self._request, node):
            self._shrunk.add(size.name)
            for each in shrink_awaited(state, size, request):
                self._doubted.setdefault(each.name, each)

    def _update_moves(self, planned: str, node: Node) -> None:
        """The node may have come under another name, or as another type."""
        state, moves, request = self._state, self._state.index.moves, self._request.id
        assert node.purchase is not None
        real = MovedNode(node.name, node.purchase.instance_type, node.purchase.price)

        def renamed(name: str) -> str:
            return node.name if name == planned else name

        concerned = {*moves.targets.of(planned), *moves.evictions.of(node.purchase.retiring)}
        for each in map(state.all(Eviction).__getitem__, sorted(concerned)):
            updated = replace(each, node=renamed(each.node), target=renamed(each.target))
            state.put("eviction.retargeted", updated, request)
        for move in map(state.all(Move).__getitem__, sorted(moves.by_phase.of("Moving"))):
            old, new = (
                tuple(real if each.name == planned else each for each in side)
                for side in (move.old, move.new)
            )
            draining = tuple(map(renamed, move.draining))
            state.put("move.updated", replace(move, old=old, new=new, draining=draining), request)

    def _real_purchase(self, purchase: Purchase, node: Node, planned: Node) -> Purchase:
        """With the type, price and DaemonSets of the node that came."""
        state = self._state
        (charge,) = daemon_charges(state, NodeTable([node], {}))
        purchase = replace(
            _charged(purchase, charge), arrived=True, deadline=purchase.deadline if node.planned else None
        )
        labels = planned.labels | node.labels
        if all(labels.get(key) == planned.labels.get(key) for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)):
            return purchase
        name = labels.get(INSTANCE_TYPE, purchase.instance_type)
        price = catalog_price(state.all(InstanceType).get(name), labels, Overlays.of(state).in_force)
        if price is None:
            self._request.warnings.append(
                f"Node {node.name}: the catalog has no price for it, so the planned price stands"
            )
        price = purchase.price if price is None else round(price + state.settings.node_fee, 9)
        if (name, price) == (purchase.instance_type, purchase.price):
            return purchase
        packing = replace(
            state.all(Packing)[purchase.packing],
            name=self._cycle.fresh_name("Packing", "packing"),
            instance_type=name,
            price=price,
            options=(name,),
            option_prices=(price,),
        )
        state.put("packing.substituted", packing, self._request.id, {"planned": purchase.packing})
        return replace(purchase, packing=packing.name, instance_type=name, price=price)


def _charged(purchase: Purchase, charge: Purchase) -> Purchase:
    return replace(
        purchase,
        daemon_requests=charge.daemon_requests,
        daemon_ports=charge.daemon_ports,
        daemons=charge.daemons,
    )


def _passes(taint: Taint, pool: NodePool | None) -> bool:
    startup = pool.startup_taints if pool else ()
    return taint.key in _PASSING_TAINTS or any(
        (each.key, each.effect) == (taint.key, taint.effect) for each in startup
    )
