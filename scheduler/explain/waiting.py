"""The node that came closest to taking a waiting pod."""

import numpy as np

from models.explanations import Lack, Nearest
from models.records import Pod, Waiting
from scheduler.config import Config
from scheduler.controllers.backoff import BIND_FAILED
from scheduler.controllers.placer import had_no_attempt
from scheduler.explain import Differs
from scheduler.framework.context import PlacementContext
from scheduler.framework.filter_runner import FilterRunner
from scheduler.packing.refusals import refusal
from scheduler.placement.filters import resources
from scheduler.state import ClusterState
from scheduler.state.load import NO_LOAD
from scheduler.state.table import ALL


def why_not_bought(waiting: Waiting) -> str | None:
    if (
        waiting.refusal
        or waiting.packing
        or waiting.retry
        or waiting.gang
        or had_no_attempt(waiting)
        or BIND_FAILED in waiting.reasons
    ):
        return waiting.refusal or None
    # The packer is asked about every other pod, unless there is no catalog.
    return refusal("the cluster has no instance types")


def check_reasons(state: ClusterState, pod: Pod, config: Config) -> None:
    """Raises Differs unless the filters give, in this state, the reasons that the pod was told."""
    assert pod.waiting is not None
    filters, told = _filters(state, pod, config), pod.waiting.reasons
    again = filters.verdict()
    # An extender's reasons come on top of the filters'.
    agrees = again.reasons.items() <= told.items() or not told if pod.waiting.retry else again.reasons == told
    if not agrees:
        raise Differs("the filters would give other reasons")


def nearest_node(state: ClusterState, pod: Pod, config: Config) -> Nearest | None:
    """The node with the fewest objections besides room, then the smallest share of the request missing.

    None if there is no node, none can be to blame, or one passes every filter.
    """
    filters, table = _filters(state, pod, config), state.table
    if not table.size or filters.veto or filters.feasible()[0].any():
        return None
    rules = [check for name, checks in filters.stages if name != resources.NAME for check in checks]
    failing = [(check.reason, ~check.passes(ALL)) for check in rules]
    wanted = _counted_requests(state, pod, config)
    objections = sum((nodes for _, nodes in failing), np.zeros(table.size, int))
    missing = np.zeros(table.size)
    for resource, amount in wanted.items():
        missing += np.clip(1 - table.column(resource).free / float(amount), 0, 1)
    row = int(np.lexsort((missing, objections))[0])

    node = table.nodes[row]
    load = state.index.loads.get(node.name, NO_LOAD)
    lacks: list[Lack] = [
        {"resource": resource, "wanted": amount, "free": free, "short": amount - free}
        for resource, amount in sorted(wanted.items())
        if (free := load.free(node, resource)) < amount
    ]
    reasons = dict.fromkeys(reason for reason, nodes in failing if nodes[row])
    return {"node": node.name, "lacks": lacks, "objections": list(reasons)}


def _filters(state: ClusterState, pod: Pod, config: Config) -> FilterRunner:
    pod_class = state.index.classes[pod.spec]
    return FilterRunner(
        pod_class, PlacementContext(state), config.profile(state.settings.profile).of(pod_class).filters
    )


def _counted_requests(state: ClusterState, pod: Pod, config: Config) -> dict[str, int]:
    pod_class = state.index.classes[pod.spec]
    asked = pod_class.spec.requests | {"pods": 1}
    return {
        resource: amount
        for each in config.profile(state.settings.profile).of(pod_class).filters
        if isinstance(each, resources.NodeResourcesFit)
        for resource, amount in asked.items()
        if amount and each.counts(resource)
    }
