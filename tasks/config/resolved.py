"""What a batch's profiles came to. It is recorded, since a later release may resolve a name otherwise."""

from typing import Literal

from models.explanations import ResolvedProfile
from scheduler.config import Config
from scheduler.state import ClusterState


def resolved_profiles(config: Config, state: ClusterState) -> list[ResolvedProfile]:
    """The state is as the batch left it: a change of settings comes before all placing and buying."""
    return [
        _resolved(config, state, state.settings.profile, "Cluster"),
        *(_resolved(config, state, name, "schedulerName") for name in sorted(config.scheduler_names)),
    ]


def _resolved(
    config: Config, state: ClusterState, name: str, chosen_by: Literal["Cluster", "schedulerName"]
) -> ResolvedProfile:
    profile = config.profile_of(state, name)
    return ResolvedProfile(
        name=name,
        chosen_by=chosen_by,
        filters=list(dict.fromkeys(each.name for each in profile.filters)),
        scorers={scorer.name: weight for scorer, weight in profile.scorers},
    )
