"""Leaves out the rules that have no say on any pod of a batch, so that no class need ask them."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from scheduler.framework.context import PlacementContext
from scheduler.framework.profile import Profile
from scheduler.placement.filters.gangs import KeptForGangs
from scheduler.placement.filters.groups import PlacementGroups
from scheduler.placement.filters.node_affinity import NodeAffinity, PinnedNodes
from scheduler.placement.filters.pod_affinity import InterPodAffinity
from scheduler.placement.filters.ports import NodePorts
from scheduler.placement.filters.spread import PodTopologySpread
from scheduler.placement.filters.taints import TaintToleration
from scheduler.placement.filters.unschedulable import NodeUnschedulable
from scheduler.placement.filters.volume_limits import NodeVolumeLimits
from scheduler.placement.filters.volumes import VolumeBinding, VolumeRestrictions, VolumeZone
from scheduler.placement.scores import node_affinity, pod_affinity, spread


def _stated(context: PlacementContext, *fields: str) -> bool:
    return any(any(map(attrgetter(f"spec.{field}"), context.batch)) for field in fields)


# Each must be true whenever the rule could give a check or a score. A rule that is not here is always asked.
_MAY_HAVE_A_SAY: dict[type, Callable[[PlacementContext], object]] = {
    PinnedNodes: lambda context: _stated(context, "node_terms"),
    NodeUnschedulable: lambda context: context.nodes.cordoned or context.nodes.closed,
    KeptForGangs: lambda context: context.state.index.gangs.reservations,
    TaintToleration: lambda context: context.nodes.tainted,
    # An empty list of terms is a rule too: it matches no node.
    NodeAffinity: lambda context: any(
        pod.spec.node_selector or pod.spec.node_terms is not None for pod in context.batch
    ),
    NodePorts: lambda context: _stated(context, "ports"),
    VolumeRestrictions: lambda context: _stated(context, "claims"),
    NodeVolumeLimits: lambda context: _stated(context, "claims"),
    VolumeBinding: lambda context: _stated(context, "claims"),
    VolumeZone: lambda context: _stated(context, "claims"),
    PodTopologySpread: lambda context: _stated(context, "spreads"),
    InterPodAffinity: lambda context: (
        context.state.index.anti_affinities.owners or _stated(context, "affinity")
    ),
    PlacementGroups: lambda context: _stated(context, "groups"),
    node_affinity.NodeAffinity: lambda context: _stated(context, "preferred_node_terms"),
    spread.PodTopologySpread: lambda context: (
        context.state.index.services or _stated(context, "spreads", "controller")
    ),
    pod_affinity.InterPodAffinity: lambda context: (
        context.state.index.preferences.owners or context.state.index.affinities.owners
    ),
}


def narrowed(profile: Profile, context: PlacementContext) -> Profile:
    """A profile that decides just as this one does, for the classes in the context's batch only."""

    def is_relevant(rule: object) -> bool:
        may_have_a_say = _MAY_HAVE_A_SAY.get(type(rule))
        return may_have_a_say is None or bool(may_have_a_say(context))

    return replace(
        profile,
        filters=tuple(filter(is_relevant, profile.filters)),
        scorers=tuple((scorer, weight) for scorer, weight in profile.scorers if is_relevant(scorer)),
        by_scheduler_name={name: narrowed(each, context) for name, each in profile.by_scheduler_name.items()},
    )
