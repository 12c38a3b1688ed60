"""The operator's choices, which no request can change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from models.batches import RecordedConfig
from models.workloads import OperatorKind
from scheduler.framework.extenders.calls import Extender
from scheduler.framework.profile import Profile
from scheduler.placement.profiles import BUILT_IN, consolidating, missing_profile
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation


@dataclass(frozen=True)
class Config:
    profiles: Mapping[str, Profile] = field(default_factory=lambda: dict(BUILT_IN))
    scheduler_names: frozenset[str] = frozenset()  # the profiles that a pod can choose by its schedulerName
    extenders: tuple[Extender, ...] = ()
    # A batch's extender_replies. When they are given, they answer every call and no extender is asked.
    recorded_replies: Sequence[Mapping[str, Any]] | None = None
    recorded: RecordedConfig | None = None  # None unless it was read from a file
    # The args of installed plugins, by digest. They may be secret, so the record holds only that.
    plugin_args: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    workload_kinds: tuple[OperatorKind, ...] = ()  # for whoever reads manifests

    def profile(self, name: str) -> Profile:
        """The profile of a cluster, together with those that its pods may choose instead."""
        own = self.profiles.get(name) or missing_profile(name)
        chosen = {each: self.profiles[each] for each in self.scheduler_names}
        return replace(own, by_scheduler_name=chosen) if chosen else own

    def profile_of(self, state: ClusterState, name: str | None = None) -> Profile:
        """The cluster's profile, or the one of this name, as it places pods there now."""
        profile = self.profile(name or state.settings.profile)
        return consolidating(profile) if state.index.packed and consolidation(state) == "Act" else profile

    def replaying(self, replies: Sequence[Mapping[str, Any]] | None) -> "Config":
        return replace(self, recorded_replies=replies or ())
