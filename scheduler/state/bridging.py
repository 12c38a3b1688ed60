"""The settings that hold while a real cluster is joined to this one."""

from msgspec.structs import replace

from models.records import SETTINGS_NAME, Bridge, Cluster
from scheduler.state import ClusterState


def is_bridged(state: ClusterState) -> bool:
    return bool(state.all(Bridge))


def is_observed(state: ClusterState) -> bool:
    return any(each.observe for each in state.all(Bridge).values())


def runs_tasks(state: ClusterState) -> bool:
    return is_bridged(state) and not is_observed(state)


def consolidation(state: ClusterState) -> str:
    """The setting in force. No move is begun for a bridge that would not carry it out."""
    asked, bridge = state.settings.consolidation, state.all(Bridge).get(SETTINGS_NAME)
    return "Advise" if asked == "Act" and bridge and (bridge.observe or not bridge.evicts) else asked


def preemption(state: ClusterState) -> str:
    """The setting in force. No victim is chosen for a bridge that would not delete it."""
    bridge = state.all(Bridge).get(SETTINGS_NAME)
    return "Never" if bridge and (bridge.observe or not bridge.preempts) else state.settings.preemption


def as_bridged(state: ClusterState, settings: Cluster) -> Cluster:
    if (bridge := state.all(Bridge).get(SETTINGS_NAME)) is None:
        return settings
    return replace(
        settings, readiness="Reported", expand_workloads=False, scheduler_names=bridge.scheduler_names
    )
