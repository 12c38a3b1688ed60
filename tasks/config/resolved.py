"""What a batch's profiles came to. It is recorded, since a later release may resolve a name otherwise."""

from typing import Literal

from models.explanations import ResolvedProfile
from scheduler.config import Config


def resolved_profiles(config: Config, of_cluster: str) -> list[ResolvedProfile]:
    """`of_cluster` is as the batch left it: a change of settings comes before all placing and buying."""
    return [
        _resolved(config, of_cluster, "Cluster"),
        *(_resolved(config, name, "schedulerName") for name in sorted(config.scheduler_names)),
    ]


def _resolved(config: Config, name: str, chosen_by: Literal["Cluster", "schedulerName"]) -> ResolvedProfile:
    profile = config.profile(name)
    return ResolvedProfile(
        name=name,
        chosen_by=chosen_by,
        filters=list(dict.fromkeys(each.name for each in profile.filters)),
        scorers={scorer.name: weight for scorer, weight in profile.scorers},
    )
