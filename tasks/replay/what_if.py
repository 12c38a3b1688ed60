"""Decides one past batch under another profile or packer, beside what happened."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from dataclasses import replace as replace_config
from datetime import datetime

from msgspec.structs import replace

from ledger.db.database import Database
from ledger.integrity.recorded import long_read, read_batch
from ledger.store.history import load_snapshot
from models.batches import BEFORE_ANY_SEARCH, Batch, Proposal, Snapshot
from models.disruption import Eviction
from models.records import Node, Pod
from models.replays import Figures, Move, WhatIf
from models.spelling import hint, shorten
from scheduler import engine
from scheduler.config import Config
from scheduler.framework.extenders.calls import NotRecorded
from scheduler.framework.profile import Profile
from scheduler.state import ClusterState
from tasks.config.history import recorded_config
from tasks.replay.differences import cause
from tasks.replay.inputs import SPOILT, Inputs
from tasks.replay.replaying import NotKept, open_history, other_engine


class Spoilt(Exception):
    """The batch's record is not as it was written."""


@dataclass(frozen=True)
class _WithProfile(Config):
    """Uses one profile whatever the cluster's settings say, since the batch itself may change them."""

    chosen: str = ""

    def profile(self, name: str) -> Profile:
        return super().profile(self.chosen)


@dataclass(frozen=True)
class _Run:
    """A batch, if any, and then packing until no pod waits for it."""

    label: str
    start: Snapshot
    now: datetime
    batch: Batch | None = None
    packer: str | None = None

    def outcome(self, config: Config, notes: list[str]) -> ClusterState:
        state = ClusterState(self.start)
        try:
            if self.batch:
                engine.decide(state, self.batch, config)
                state.commit()
            while state.index.awaiting_packer:
                proposal = _propose(state, BEFORE_ANY_SEARCH, config, self.packer)
                engine.decide(state, Batch(self.now, (), proposal), config)
                state.commit()
        except NotRecorded:
            notes.append(f'"{self.label}" leaves the extenders out: it needs replies that were never given.')
            return self.outcome(replace_config(config, extenders=()), notes)
        return state


def _propose(state: ClusterState, now: datetime, config: Config, packer: str | None) -> Proposal:
    if packer:
        # Undone with the rest of what the packer tries.
        state.put("cluster.applied", replace(state.settings, packer=packer))
    return engine.propose(state, now, config)


def what_if(
    database: Database, cluster: str, revision: int, present: Config, profile: str | None, packer: str | None
) -> WhatIf:
    """Raises NotKept, ConfigLost and Spoilt."""
    with long_read(database) as connection, _readable(revision):
        head, oldest = open_history(connection, cluster, revision)
        recorded = read_batch(connection, head.cluster_id, revision)
        config = recorded_config(connection, recorded.configuration, present)
        batch = Inputs(connection, present).batch(recorded)
        before, after = (load_snapshot(connection, head, each) for each in (revision - 1, revision))
        seen = before
        if batch.proposal and oldest <= batch.proposal.revision < before.revision:
            seen = load_snapshot(connection, head, batch.proposal.revision)
    changed = _with_profile(config, present, profile) if profile else config
    notes = [f"The batch was {message}."] if (message := other_engine(recorded)) else []

    replies, now = recorded.extender_replies, recorded.time
    if (proposal := batch.proposal) and not (proposal.search and not proposal.search.found):
        batch = replace(batch, proposal=_propose(ClusterState(seen), proposal.made_at, changed, packer))
    happened, packed = ClusterState(after), None
    if happened.index.awaiting_packer:
        packed = _Run("Then packed", after, now).outcome(config, notes)
    imagined = _Run("What if", before, now, batch, packer).outcome(changed.replaying(replies), notes)
    settings = {"profile": happened.settings.profile, "packer": happened.settings.packer}
    return WhatIf(
        cluster=cluster,
        batch=revision,
        recorded_settings=settings,
        what_if_settings={"profile": profile or settings["profile"], "packer": packer or settings["packer"]},
        recorded=_figures(happened, revision),
        packed=_figures(packed, revision) if packed else None,
        what_if=_figures(imagined, revision),
        moves=_moves(_placements(packed or happened, revision), _placements(imagined, revision)),
        notes=notes,
    )


@contextmanager
def _readable(revision: int) -> Iterator[None]:
    try:
        yield
    except SPOILT as error:
        raise Spoilt(f"Batch {revision} cannot be read ({cause(error)}). Run podstow replay.") from None


def _with_profile(config: Config, present: Config, name: str) -> Config:
    """Today's file comes first, so that a changed profile can be tried on the past."""
    known = {**config.profiles, **(present.profiles if present.recorded else {})}
    if name not in known:
        raise NotKept(f"--profile: {shorten(name)!r} is not a profile; {hint(name, set(known))}")
    values = {each.name: getattr(config, each.name) for each in fields(Config)}
    return replace_config(
        _WithProfile(**values, chosen=name), profiles={**config.profiles, name: known[name]}
    )


def _new_types(state: ClusterState, revision: int) -> dict[str, str]:
    """The instance type of each node that was bought from this revision on."""
    nodes = state.all(Node).values()
    return {n.name: n.purchase.instance_type for n in nodes if n.purchase and n.purchase.revision >= revision}


def _figures(state: ClusterState, revision: int) -> Figures:
    nodes, pods = state.all(Node), [pod for pod in state.all(Pod).values() if not pod.phase]
    used = {pod.node for pod in pods if not state.specs[pod.spec].controller.startswith("DaemonSet/")}
    return Figures(
        nodes=len(nodes),
        nodes_used=len(used & nodes.keys()),
        pods_waiting=sum(pod.node is None for pod in pods),
        hourly_cost=round(math.fsum(node.purchase.price for node in nodes.values() if node.purchase), 9),
        bought=dict(sorted(Counter(_new_types(state, revision).values()).items())),
    )


def _placements(state: ClusterState, revision: int) -> dict[str, str]:
    """A pod that a move has yet to evict counts as on its target."""
    new = _new_types(state, revision)
    homes = {pod.name: pod.node for pod in state.all(Pod).values() if pod.node}
    homes |= {name: each.held_node for name, each in state.all(Eviction).items() if each.held_node}
    return {pod: f"{node} (new {new[node]})" if node in new else node for pod, node in homes.items()}


def _moves(recorded: dict[str, str], imagined: dict[str, str]) -> list[Move]:
    return [
        Move(pod=pod, recorded=recorded.get(pod), what_if=imagined.get(pod))
        for pod in sorted(recorded.keys() | imagined.keys())
        if recorded.get(pod) != imagined.get(pod)
    ]
