"""Merges a profile's plugin lists with the defaults, in the way that kube-scheduler does."""

from models.configuration import PluginSet, Point, WrittenProfile
from models.manifests.shapes import Invalid
from scheduler.framework.profile import Profile
from scheduler.placement.filters.gangs import KeptForGangs
from scheduler.placement.filters.groups import PlacementGroups
from scheduler.placement.filters.node_affinity import PinnedNodes
from scheduler.placement.filters.spread_defaults import DefaultSpread
from scheduler.placement.scores import binpack
from tasks.config.plugins import CLASSIC_SCORERS, Plugin, check_name, make_plugin, within

# kube-scheduler's multiPoint list, without the plugins that we have no use for. 0 stands for no weight.
_DEFAULTS = {
    "NodeUnschedulable": 0,
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodePorts": 0,
    "NodeResourcesFit": 1,
    "VolumeRestrictions": 0,
    "NodeVolumeLimits": 0,
    "VolumeBinding": 0,
    "VolumeZone": 0,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
}
_ALWAYS_ON = {
    "PlacementGroups": "groups hold in every profile",
    "SchedulingGates": "a gated pod always waits",
    "PrioritySort": "pods always go by priority",
}
_ALL = "*"


def build_profile(written: WrittenProfile) -> Profile:
    """Raises Invalid."""
    sets = {point: each for point, each in written.plugins.items() if each}
    for point, each in sets.items():
        with within(f"plugins.{point}"):
            _check_names(each)
    everywhere = _multi_point(sets.get("multiPoint", PluginSet()))
    plugins = _plugins(written, sets)

    def at(point: Point) -> dict[str, int]:
        return _at_point(sets.get(point, PluginSet()), everywhere)

    filtering = at("filter")
    if "NodeResourcesFit" not in filtering:
        point = "filter" if "NodeResourcesFit" in everywhere else "multiPoint"
        raise Invalid(
            (
                f"plugins.{point}.disabled",
                "the NodeResourcesFit filter cannot be disabled, since nodes would be overfilled; "
                "enable it again, or disable only its score",
            )
        )
    filters = (
        *([PinnedNodes()] if "NodeAffinity" in at("preFilter") else []),
        *(each for name in filtering for each in plugins[name].filters),
        PlacementGroups(),
        KeptForGangs(),
    )
    scorers = {name: (s, weight or 1) for name, weight in at("score").items() if (s := plugins[name].scorer)}
    return Profile(
        tuple(scorers.values()),
        filters,
        rotates_ties=bool(scorers) and scorers.keys() <= CLASSIC_SCORERS.keys(),
        order=binpack.hardest_first if "BinPack" in scorers else None,
        spreads_by_default=any(isinstance(each, DefaultSpread) for each in filters),
    )


def _check_names(plugins: PluginSet) -> None:
    seen = set()
    for index, each in enumerate(plugins.enabled):
        with within(f"enabled[{index}].name"):
            check_name(each.name)
            if each.name in seen:
                raise Invalid(("", f"{each.name} is enabled twice"))
        seen.add(each.name)
    for index, each in enumerate(plugins.disabled):
        with within(f"disabled[{index}].name"):
            if each.name in _ALWAYS_ON and each.name not in seen:
                raise Invalid(("", f"{each.name} cannot be disabled: {_ALWAYS_ON[each.name]}"))
            if each.name != _ALL:
                check_name(each.name)


def _plugins(written: WrittenProfile, sets: dict[Point, PluginSet]) -> dict[str, Plugin]:
    """Every plugin that is a default, is enabled or has args."""
    plugins: dict[str, Plugin] = {}
    for index, config in enumerate(written.plugin_config):
        with within(f"pluginConfig[{index}].name"):
            check_name(config.name)
            if config.name in plugins:
                raise Invalid(("", f"{config.name} is configured twice"))
        with within(f"pluginConfig[{index}].args"):
            plugins[config.name] = make_plugin(config.name, config.args)
    plugins |= {name: make_plugin(name, {}) for name in _DEFAULTS if name not in plugins}
    for point, listed in sets.items():
        for index, each in enumerate(listed.enabled):
            field = f"plugins.{point}.enabled[{index}]"
            if each.name not in plugins:
                try:
                    plugins[each.name] = make_plugin(each.name, {})
                except Invalid as error:
                    causes = "; ".join(" ".join(fault).strip() for fault in error.faults)
                    raise Invalid((field, f"{each.name}, with no args in pluginConfig: {causes}")) from None
            if not plugins[each.name].extends(point):
                raise Invalid((f"{field}.name", f"{each.name} is not a {point} plugin"))
    return plugins


def _kept(plugins: PluginSet, inherited: dict[str, int]) -> dict[str, int]:
    disabled = {each.name for each in plugins.disabled}
    return {} if _ALL in disabled else {name: w for name, w in inherited.items() if name not in disabled}


def _multi_point(plugins: PluginSet) -> dict[str, int]:
    """A default that is enabled again keeps its place and takes the new weight, even an unstated one."""
    return _kept(plugins, _DEFAULTS) | {each.name: each.weight for each in plugins.enabled}


def _at_point(plugins: PluginSet, everywhere: dict[str, int]) -> dict[str, int]:
    """Those that override a multiPoint plugin run first, then the rest of multiPoint, then the others."""
    inherited = _kept(plugins, everywhere)
    own = {each.name: each.weight for each in plugins.enabled}
    return {name: weight for name, weight in own.items() if name in inherited} | inherited | own
