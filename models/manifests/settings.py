"""The Cluster kind: one cluster's settings."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from models import records
from models.manifests.fields import Duration, FieldError, Flag, Int32, Key, Money, Text
from models.manifests.metadata import Manifest, Metadata
from models.manifests.shapes import Own, names
from models.spelling import hint

_DEFAULTS = records.Cluster(records.SETTINGS_NAME)
_LONGEST_WINDOW = timedelta(days=1)
_PREDICATES = ("capacity", "image", "resource", "nodeselector", "labelselector")
_SCORERS = ("resbalance",)
_ARGUMENTS = {"resbalance": "strategy", "labelselector": "keys"}


def _one_of(*plugins: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in plugins:
            raise ValueError(f"{name!r} is not a plugin of this sort; {hint(name, plugins)}")
        return name

    return AfterValidator(check)


class Scorer(Own):
    name: Annotated[Text, _one_of(*_SCORERS)]
    weight: Int32 = 0


class Plugins(Own):
    predicate: tuple[Annotated[Text, _one_of(*_PREDICATES)], ...] = ()
    score: tuple[Scorer, ...] = ()


class PluginArguments(Own):
    strategy: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    keys: tuple[Key, ...] = ()


class PluginSettings(Own):
    name: Annotated[Text, _one_of(*_PREDICATES, *_SCORERS)]
    args: PluginArguments | None = None

    @model_validator(mode="after")
    def _arguments_are_its_own(self) -> Self:
        for argument in sorted(self.args.model_fields_set if self.args else ()):
            if argument != _ARGUMENTS.get(self.name):
                raise FieldError(f"args.{argument}", f"is not an argument of {self.name}")
        return self


class PoolProfile(Own):
    unread = names("name")
    plugins: Plugins | None = None
    plugin_conf: tuple[PluginSettings, ...] = ()

    def _arguments(self, plugin: str) -> PluginArguments | None:
        return next((each.args for each in self.plugin_conf if each.name == plugin), None)

    def profile(self) -> records.PoolProfile:
        built_in, plugins = _DEFAULTS.pool_profile, self.plugins
        balance, selector = self._arguments("resbalance"), self._arguments("labelselector")
        return records.PoolProfile(
            predicates=plugins.predicate if plugins else built_in.predicates,
            scorers=tuple((each.name, each.weight) for each in plugins.score)
            if plugins
            else built_in.scorers,
            strategy=balance.strategy if balance else built_in.strategy,
            label_keys=selector.keys if selector else (),
        )


class PackWindow(Own):
    idle: Duration = _DEFAULTS.pack_idle
    max: Duration = _DEFAULTS.pack_max

    @model_validator(mode="after")
    def _ends(self) -> Self:
        for field, length in (("idle", self.idle), ("max", self.max)):
            if length > _LONGEST_WINDOW:
                raise FieldError(field, "must be at most 24h")
        return self


class ConsolidationWindow(PackWindow):
    idle: Duration = _DEFAULTS.consolidation_idle
    max: Duration = _DEFAULTS.consolidation_max


class ClusterSpec(Own):
    profile: Text = _DEFAULTS.profile
    packer: Literal["cost", "classic"] = _DEFAULTS.packer
    allocator: Literal["spread", "packed"] = _DEFAULTS.allocator
    readiness: Literal["Assumed", "Reported"] = _DEFAULTS.readiness
    pack_window: PackWindow | None = None
    node_fee: Money = _DEFAULTS.node_fee
    max_hourly_cost: Money | None = None
    max_spot_share: Annotated[Money, Field(gt=0, le=1)] = _DEFAULTS.max_spot_share
    expand_workloads: Flag = _DEFAULTS.expand_workloads
    hpa_replicas: Literal["Min", "Max"] = _DEFAULTS.hpa_replicas
    rollout_surge: Flag = _DEFAULTS.rollout_surge
    scheduler_names: tuple[Text, ...] = ()
    pool_profile: PoolProfile | None = None
    pack_effort: Annotated[Money, Field(ge=0.1, le=20)] = _DEFAULTS.pack_effort
    launch_timeout: Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=7))] = (
        _DEFAULTS.launch_timeout
    )
    consolidation: Literal["Never", "Advise", "Act"] = _DEFAULTS.consolidation
    consolidation_window: ConsolidationWindow | None = None
    preemption: Literal["Never", "LastResort", "First"] = _DEFAULTS.preemption
    eviction_cost: Money = _DEFAULTS.eviction_cost
    preference_cost: Money = _DEFAULTS.preference_cost


class ClusterMetadata(Metadata):
    strays = "refuse"
    name: Any = None  # not read: the settings are for the cluster that they are sent to


class Cluster(Manifest):
    strays = "refuse"
    metadata: ClusterMetadata | None = None  # type: ignore[assignment]
    spec: ClusterSpec | None = None

    def record(self) -> records.Cluster:
        if (spec := self.spec) is None:
            return _DEFAULTS
        window = spec.consolidation_window or ConsolidationWindow()
        return records.Cluster(
            name=records.SETTINGS_NAME,
            profile=spec.profile,
            packer=spec.packer,
            allocator=spec.allocator,
            readiness=spec.readiness,
            pack_idle=spec.pack_window.idle if spec.pack_window else _DEFAULTS.pack_idle,
            pack_max=spec.pack_window.max if spec.pack_window else _DEFAULTS.pack_max,
            pack_effort=spec.pack_effort,
            launch_timeout=spec.launch_timeout,
            consolidation=spec.consolidation,
            consolidation_idle=window.idle,
            consolidation_max=window.max,
            preemption=spec.preemption,
            eviction_cost=spec.eviction_cost,
            preference_cost=spec.preference_cost,
            node_fee=spec.node_fee,
            max_hourly_cost=spec.max_hourly_cost,
            max_spot_share=spec.max_spot_share,
            expand_workloads=spec.expand_workloads,
            hpa_replicas=spec.hpa_replicas,
            rollout_surge=spec.rollout_surge,
            scheduler_names=spec.scheduler_names,
            pool_profile=spec.pool_profile.profile() if spec.pool_profile else _DEFAULTS.pool_profile,
        )
