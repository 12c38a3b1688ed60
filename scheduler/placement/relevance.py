"""Leaves out the rules that have no say on any pod of a batch, so that no class need ask them."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from scheduler.framework.context import Scene
from scheduler.placement.filters.groups import PlacementGroups
from scheduler.placement.filters.node_affinity import NodeAffinity, PinnedNodes
from scheduler.placement.filters.pod_affinity import InterPodAffinity
from scheduler.placement.filters.ports import NodePorts
from scheduler.placement.filters.spread import PodTopologySpread
from scheduler.placement.filters.taints import TaintToleration
from scheduler.placement.filters.unschedulable import NodeUnschedulable
from scheduler.placement.filters.volumes import VolumeBinding, VolumeRestrictions, VolumeZone
from scheduler.placement.profiles import Profile
from scheduler.placement.scores import node_affinity, pod_affinity, spread


def _stated(scene: Scene, *fields: str) -> bool:
    return any(any(map(attrgetter(f"spec.{field}"), scene.batch)) for field in fields)


# Each must be true whenever the rule could give a check or a score. A rule that is not here is always asked.
_MAY_HAVE_A_SAY: dict[type, Callable[[Scene], object]] = {
    PinnedNodes: lambda scene: _stated(scene, "node_terms"),
    NodeUnschedulable: lambda scene: scene.nodes.any_cordoned,
    TaintToleration: lambda scene: scene.nodes.any_taints,
    # An empty list of terms is a rule too: it matches no node.
    NodeAffinity: lambda scene: any(
        pod.spec.node_selector or pod.spec.node_terms is not None for pod in scene.batch
    ),
    NodePorts: lambda scene: _stated(scene, "ports"),
    VolumeRestrictions: lambda scene: _stated(scene, "claims"),
    VolumeBinding: lambda scene: _stated(scene, "claims"),
    VolumeZone: lambda scene: _stated(scene, "claims"),
    PodTopologySpread: lambda scene: _stated(scene, "spreads"),
    InterPodAffinity: lambda scene: scene.state.index.anti_affinities.owners or _stated(scene, "affinity"),
    PlacementGroups: lambda scene: _stated(scene, "groups"),
    node_affinity.NodeAffinity: lambda scene: _stated(scene, "preferred_node_terms"),
    spread.PodTopologySpread: lambda scene: (
        scene.state.index.services or _stated(scene, "spreads", "controller")
    ),
    pod_affinity.InterPodAffinity: lambda scene: (
        scene.state.index.preferences.owners or scene.state.index.affinities.owners
    ),
}


def narrowed(profile: Profile, scene: Scene) -> Profile:
    """A profile that decides just as this one does, for the classes in the scene's batch only."""

    def is_relevant(rule: object) -> bool:
        may_have_a_say = _MAY_HAVE_A_SAY.get(type(rule))
        return may_have_a_say is None or bool(may_have_a_say(scene))

    return replace(
        profile,
        filters=tuple(filter(is_relevant, profile.filters)),
        scorers=tuple((scorer, weight) for scorer, weight in profile.scorers if is_relevant(scorer)),
        by_scheduler_name={name: narrowed(each, scene) for name, each in profile.by_scheduler_name.items()},
    )
