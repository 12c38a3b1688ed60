"""The plugins that a configuration can name, each made from its args."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import msgspec

from models import configuration as shapes
from models.manifests.documents import encode_json
from models.manifests.shapes import Invalid, Notes, S, names, validate
from models.spelling import hint, shorten
from scheduler.framework.interface import Filter, Scorer
from scheduler.framework.plugins import PluginFilter, PluginScorer, Renamed
from scheduler.placement import added_affinity
from scheduler.placement.filters import node_affinity as affinity_filter
from scheduler.placement.filters import pod_affinity as pod_affinity_filter
from scheduler.placement.filters import ports, unschedulable, volumes
from scheduler.placement.filters import resources as resources_filter
from scheduler.placement.filters import spread as spread_filter
from scheduler.placement.filters import taints as taints_filter
from scheduler.placement.filters.spread_defaults import DefaultSpread
from scheduler.placement.filters.volume_limits import NodeVolumeLimits
from scheduler.placement.scores import binpack, images, node_affinity, pod_affinity, resources, spread, taints
from scheduler.placement.scores.classic import nodes as classic_nodes
from scheduler.placement.scores.classic.resources import BalancedResourceAllocation, LeastRequested
from scheduler.placement.scores.classic.spreading import SelectorSpread, ServiceAntiAffinity

ENTRY_POINTS = "podstow.plugins"


class Plugin(NamedTuple):
    filters: tuple[Filter, ...] = ()
    scorer: Scorer | None = None
    anywhere: bool = False  # upstream lists it at points where we have no work for it

    def extends(self, point: str) -> bool:
        if point in ("filter", "preFilter"):
            return self.anywhere or bool(self.filters)
        if point in ("score", "preScore"):
            return self.anywhere or self.scorer is not None
        return self.anywhere or point == "multiPoint"


@contextmanager
def within(field: str) -> Iterator[None]:
    """Put the faults that are raised inside under this field."""
    try:
        yield
    except Invalid as error:
        raise Invalid(*((f"{field}.{inner}".rstrip("."), text) for inner, text in error.faults)) from None


def strictly(shape: type[S], raw: object) -> S:
    """What would be a warning in a manifest is an error here. Raises Invalid."""
    notes = Notes()
    value = validate(shape, raw, notes)
    if notes.warnings:
        raise Invalid(*(warning.partition(" ")[::2] for warning in notes.warnings))
    return value


def _fit(args: shapes.FitArgs) -> Plugin:
    strategy = args.scoring_strategy or shapes.ScoringStrategy()
    ratio = strategy.requested_to_capacity_ratio
    weights = tuple((each.name, each.weight or 1) for each in strategy.resources)
    scorer = resources.NodeResourcesFit(
        strategy.type,
        weights or resources.NodeResourcesFit().weights,
        tuple((point.utilization, point.score) for point in ratio.shape) if ratio else (),
    )
    ignored = frozenset(args.ignored_resources), frozenset(args.ignored_resource_groups)
    return Plugin((resources_filter.NodeResourcesFit(*ignored),), scorer)


def _balance(args: shapes.BalanceArgs) -> Plugin:
    listed = tuple(each.name for each in args.resources)
    scorer = resources.NodeResourcesBalancedAllocation
    return Plugin(scorer=scorer(listed) if listed else scorer())


def _pod_affinity(args: shapes.PodAffinityArgs) -> Plugin:
    scorer = pod_affinity.InterPodAffinity(
        args.hard_pod_affinity_weight, args.ignore_preferred_terms_of_existing_pods
    )
    return Plugin((pod_affinity_filter.InterPodAffinity(),), scorer)


def _spread(args: shapes.SpreadArgs) -> Plugin:
    defaults = tuple(each.spread() for each in args.default_constraints)
    hard = tuple(each for each in defaults if each.hard)
    return Plugin(
        (DefaultSpread(hard) if hard else spread_filter.PodTopologySpread(),),
        spread.PodTopologySpread(defaults if args.defaulting_type == "List" else None),
    )


def _node_affinity(args: shapes.NodeAffinityArgs) -> Plugin:
    added = args.added_affinity
    required = [added_affinity.Required(added.required.terms())] if added and added.required else []
    preferred = tuple(each.preference.term(each.weight) for each in added.preferred) if added else ()
    return Plugin(
        (*required, affinity_filter.NodeAffinity()),
        added_affinity.Preferred(preferred) if preferred else node_affinity.NodeAffinity(),
    )


_Maker = tuple[type[shapes.Args], Callable[[Any], Plugin]]


def _plain(*filters: Filter, scorer: Scorer | None = None) -> _Maker:
    return shapes.Args, lambda _: Plugin(filters, scorer)


CLASSIC_SCORERS: dict[str, _Maker] = {
    "LeastRequested": _plain(scorer=LeastRequested()),
    "BalancedResourceAllocation": _plain(scorer=BalancedResourceAllocation()),
    "SelectorSpread": _plain(scorer=SelectorSpread()),
    "ClassicNodeAffinity": _plain(scorer=Renamed("ClassicNodeAffinity", classic_nodes.NodeAffinity())),
    "ClassicImageLocality": _plain(scorer=Renamed("ClassicImageLocality", classic_nodes.ImageLocality())),
    "ServiceAntiAffinity": (shapes.LabelArgs, lambda args: Plugin(scorer=ServiceAntiAffinity(args.label))),
    "NodeLabel": (
        shapes.NodeLabelArgs,
        lambda args: Plugin(scorer=classic_nodes.NodeLabel(args.label, args.presence)),
    ),
}
# Their work is either always done, or never done and named in a request's warnings.
_IDLE = names(
    "PrioritySort SchedulingGates NodeName PlacementGroups DefaultBinder DefaultPreemption DynamicResources "
    "EBSLimits GCEPDLimits AzureDiskLimits CinderLimits"
)
_BUILT_IN: dict[str, _Maker] = {
    "NodeUnschedulable": _plain(unschedulable.NodeUnschedulable()),
    "TaintToleration": _plain(taints_filter.TaintToleration(), scorer=taints.TaintToleration()),
    "NodeAffinity": (shapes.NodeAffinityArgs, _node_affinity),
    "NodePorts": _plain(ports.NodePorts()),
    "NodeResourcesFit": (shapes.FitArgs, _fit),
    "VolumeBinding": (shapes.UnusedArgs, lambda _: Plugin((volumes.VolumeBinding(),), anywhere=True)),
    "VolumeRestrictions": _plain(volumes.VolumeRestrictions()),
    "NodeVolumeLimits": _plain(NodeVolumeLimits()),
    "VolumeZone": _plain(volumes.VolumeZone()),
    "PodTopologySpread": (shapes.SpreadArgs, _spread),
    "InterPodAffinity": (shapes.PodAffinityArgs, _pod_affinity),
    "NodeResourcesBalancedAllocation": (shapes.BalanceArgs, _balance),
    "ImageLocality": _plain(scorer=images.ImageLocality()),
    "BinPack": _plain(scorer=binpack.BinPack()),
    **CLASSIC_SCORERS,
    **dict.fromkeys(_IDLE, (shapes.UnusedArgs, lambda _: Plugin(anywhere=True))),
}


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def check_name(name: str) -> None:
    if name not in _BUILT_IN and name not in (installed := entry_points(group=ENTRY_POINTS).names):
        raise Invalid(("", f"{shorten(name)!r} is not a plugin; {hint(name, {*_BUILT_IN, *installed})}"))


def make_plugin(name: str, args: dict[str, Any]) -> Plugin:
    """For a name that has been checked. Raises Invalid."""
    if name not in _BUILT_IN:
        return _installed(name, args)
    shape, make = _BUILT_IN[name]
    return make(strictly(shape, args))


def _installed(name: str, args: dict[str, Any]) -> Plugin:
    entry, *rivals = entry_points(group=ENTRY_POINTS, name=name)
    if rivals:
        sources = ", ".join(sorted(each.value for each in (entry, *rivals)))
        raise Invalid(("", f"several packages have a plugin named {name}: {sources}"))
    try:
        # The round trip turns the reader's Decimals into floats.
        made = entry.load()(**msgspec.json.decode(encode_json(args)))
    except Exception as error:
        raise Invalid(("", f"{entry.value} did not start: {type(error).__name__}: {error}")) from None
    plugin = Plugin(
        (PluginFilter(name, made),) if hasattr(made, "filter") else (),
        PluginScorer(name, made) if hasattr(made, "score") else None,
    )
    if not plugin.filters and not plugin.scorer:
        raise Invalid(("", f"{entry.value} has neither a filter nor a score method"))
    return plugin
