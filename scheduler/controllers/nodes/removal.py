"""Taking nodes and pods off each other."""

from datetime import datetime, timedelta

from models.disruption import NodeActivity
from models.labels import CAPACITY_TYPE, ZONE
from models.records import IdleNode, Node, Packing, Pod, SetAside
from scheduler.controllers.sandboxes.holdings import delete_pods
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import is_bridged
from scheduler.state.load import NO_LOAD
from scheduler.state.placeholders import units_on

SET_ASIDE_FOR = timedelta(minutes=3)


def displace(state: ClusterState, pod: Pod, cause: str, request: str | None) -> None:
    state.unassign("pod.displaced", [pod], request, {"cause": cause})


def goes_with_its_node(pod: Pod, state: ClusterState) -> bool:
    """A daemon's pod that is not tied to its node would have another bought for it, without end."""
    spec = state.specs[pod.spec]
    return spec.controller.startswith(("DaemonSet/", "Node/")) and (
        pod.bound or any(term.fields for term in spec.node_terms or ())
    )


def is_in_use(state: ClusterState, node: str) -> bool:
    return has_pods(state, node) or any(units_on(node, state))


def has_pods(state: ClusterState, node: str) -> bool:
    load, pods = state.index.loads.get(node, NO_LOAD), state.all(Pod)
    # A pod that failed to bind will be back, and would have another node bought at each try.
    if load.holds or node in state.index.backed_off:
        return True
    return not all(goes_with_its_node(pods[name], state) for name in load.pods)


def kept_until(node: Node) -> datetime | None:
    """When a do-not-disrupt that is a duration runs out."""
    bought = node.purchase and node.purchase.time
    return bought + node.keep_for if bought and node.keep_for else None


def is_kept(node: Node, now: datetime) -> bool:
    return node.keep or (kept_until(node) or now) > now


def remove_node(
    state: ClusterState, node: Node, event: str, request: str | None, cause: str | None = None
) -> None:
    """Pods that we placed there wait again. Those that came with its name, or are a pool's, are gone."""
    load = state.index.loads.get(node.name)
    detail = {"cause": cause, "launch": node.purchase and node.purchase.launch}
    forget_node(state, node, event, request, {key: text for key, text in detail.items() if text} or None)
    gone = f"node {node.name} is gone"
    for name in sorted(load.pods) if load else ():
        pod = state.all(Pod)[name]
        if is_bridged(state):
            # A real pod outlives its Node, and takes room again should that come back.
            if not pod.bound:
                displace(state, pod, gone, request)
            elif pod.pool or pod.maker:
                delete_pods(state, [name], gone, request)
        elif pod.bound or pod.pool or state.specs[pod.spec].terminating:
            state.remove("pod.deleted", pod, request, {"cause": gone})
        else:
            displace(state, pod, gone, request)
    end_if_empty(state, node, request)


def forget_node(
    state: ClusterState, node: Node, event: str, request: str | None, detail: dict[str, str] | None
) -> None:
    state.remove(event, node, request, detail)
    if idle := state.all(IdleNode).get(node.name):
        state.remove("node.idle_ended", idle, request)
    if activity := state.all(NodeActivity).get(node.name):
        state.remove("node.activity_ended", activity, request)


def end_if_empty(state: ClusterState, node: Node, request: str | None) -> None:
    """End the packing that this node was part of, if it was the last."""
    if node.purchase and not state.index.packed.of(node.purchase.packing):
        state.remove("packing.ended", state.all(Packing)[node.purchase.packing], request)


def offering_of(node: Node) -> tuple[str, str | None, str]:
    assert node.purchase is not None
    return node.purchase.instance_type, node.labels.get(ZONE), node.labels.get(CAPACITY_TYPE, "on-demand")


def set_aside(cycle: Cycle, node: Node, reason: str, request: str | None, *, reclaimed: bool = False) -> None:
    """Buy no more of a planned node's offering for a while."""
    what = offering_of(node)
    name = "/".join(part for part in what if part)
    aside = SetAside(name, *what, cycle.now + SET_ASIDE_FOR, reason, reclaimed)
    cycle.state.put("offering.set_aside", aside, request)
