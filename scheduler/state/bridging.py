"""The settings that hold while a real cluster is joined to this one."""

from msgspec.structs import replace

from models.records import SETTINGS_NAME, Bridge, Cluster
from scheduler.state import ClusterState


def is_bridged(state: ClusterState) -> bool:
    return bool(state.all(Bridge))


def as_bridged(state: ClusterState, settings: Cluster) -> Cluster:
    if (bridge := state.all(Bridge).get(SETTINGS_NAME)) is None:
        return settings
    return replace(
        settings, readiness="Reported", expand_workloads=False, scheduler_names=bridge.scheduler_names
    )
