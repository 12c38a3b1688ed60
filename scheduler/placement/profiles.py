"""The built-in profiles."""

from dataclasses import dataclass, replace

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, Filter, Veto
from scheduler.framework.profile import Profile
from scheduler.framework.refusal import Refusal
from scheduler.placement.filters.gangs import KeptForGangs
from scheduler.placement.filters.groups import PlacementGroups
from scheduler.placement.filters.node_affinity import NodeAffinity, PinnedNodes
from scheduler.placement.filters.pod_affinity import InterPodAffinity
from scheduler.placement.filters.ports import NodePorts
from scheduler.placement.filters.resources import NodeResourcesFit
from scheduler.placement.filters.spread import PodTopologySpread
from scheduler.placement.filters.taints import TaintToleration
from scheduler.placement.filters.unschedulable import NodeUnschedulable
from scheduler.placement.filters.volume_limits import NodeVolumeLimits
from scheduler.placement.filters.volumes import VolumeBinding, VolumeRestrictions, VolumeZone
from scheduler.placement.scores import (
    binpack,
    emptying,
    images,
    node_affinity,
    pod_affinity,
    resources,
    spread,
    taints,
)
from scheduler.placement.scores.classic import nodes as classic_nodes
from scheduler.placement.scores.classic.resources import BalancedResourceAllocation, LeastRequested
from scheduler.placement.scores.classic.spreading import SelectorSpread
from scheduler.state.classes import PodClass

# In kube-scheduler's order, since a node reports only the first that it fails.
FILTERS: tuple[Filter, ...] = (
    PinnedNodes(),
    NodeUnschedulable(),
    TaintToleration(),
    NodeAffinity(),
    NodePorts(),
    NodeResourcesFit(),
    VolumeRestrictions(),
    NodeVolumeLimits(),
    VolumeBinding(),
    VolumeZone(),
    PodTopologySpread(),
    InterPodAffinity(),
    PlacementGroups(),
    KeptForGangs(),
)


DEFAULT = Profile(
    (
        (taints.TaintToleration(), 3),
        (node_affinity.NodeAffinity(), 2),
        (spread.PodTopologySpread(), 2),
        (pod_affinity.InterPodAffinity(), 2),
        (resources.NodeResourcesFit(), 1),
        (resources.NodeResourcesBalancedAllocation(), 1),
        (images.ImageLocality(), 1),
    ),
    FILTERS,
)

CLASSIC = Profile(
    (
        (LeastRequested(), 1),
        (BalancedResourceAllocation(), 1),
        (SelectorSpread(), 1),
        (classic_nodes.NodeAffinity(), 1),
    ),
    FILTERS,
    rotates_ties=True,
)

# BinPack gives up to 1,000, so what a pod itself prefers weighs ten times what it does by default.
BINPACK = Profile(
    (
        (taints.TaintToleration(), 30),
        (node_affinity.NodeAffinity(), 20),
        (spread.PodTopologySpread(defaults=()), 20),
        (pod_affinity.InterPodAffinity(), 20),
        (binpack.BinPack(), 1),
    ),
    FILTERS,
    order=binpack.hardest_first,
)

BUILT_IN = {"default": DEFAULT, "binpack": BINPACK, "classic": CLASSIC}

_SCORERS_OF_ROOM = (
    resources.NodeResourcesFit,
    resources.NodeResourcesBalancedAllocation,
    images.ImageLocality,
    LeastRequested,
    BalancedResourceAllocation,
    binpack.BinPack,
)


def consolidating(profile: Profile) -> Profile:
    """EasyToEmpty stands in for the scorers of room, and only breaks the ties of what pods ask for."""
    # As under binpack, the spread that no one asked for would scatter each workload over every node.
    kept = (
        (replace(scorer, defaults=()) if scorer == spread.PodTopologySpread() else scorer, weight)
        for scorer, weight in profile.scorers
        if not isinstance(scorer, _SCORERS_OF_ROOM)
    )
    return replace(
        profile,
        scorers=(
            *((scorer, weight * emptying.RANGE) for scorer, weight in kept),
            (emptying.EasyToEmpty(), 1),
        ),
        by_scheduler_name={name: consolidating(each) for name, each in profile.by_scheduler_name.items()},
    )


@dataclass(frozen=True)
class _Missing:
    profile: str
    name = "Profile"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        raise Veto(f"the workers' configuration has no profile named {self.profile!r}")

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return []


def missing_profile(name: str) -> Profile:
    """For a cluster whose profile the operator has withdrawn: pods wait, and do not go by other rules."""
    return Profile((), (_Missing(name),))
