"""Drops old history, and keeps the present whole and replayable."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from ledger.db.database import UNAVAILABLE, Database, cause_of
from ledger.integrity.checksums import read_checksums
from ledger.integrity.recorded import long_read
from ledger.retention import pruning
from ledger.retention.pruning import Cut, Dropper
from ledger.retention.spec_pruning import UnusedSpecs
from ledger.store.history import oldest_revision, read_head
from ledger.store.timeline import last_revision_before
from models.replays import Pruned, PrunedCluster


class NotYet(Exception):
    """The cluster has not come to that revision."""


class Unsound(Exception):
    """What must be kept cannot be told, or is not as it was written."""


def prune(
    database: Database, clusters: Sequence[str], before: int | datetime, *, dry_run: bool = False
) -> Pruned:
    """Drop the batches before a revision or a time. Raises NotYet and Unsound."""
    pruned = Pruned(dry_run=dry_run, clusters=[], specs=0, notes=[])
    cuts = {}
    for name in clusters:
        cut = _plan(database, name, before, pruned["notes"])
        cuts[cut.cluster_id] = cut
        if cut.revision and not dry_run:
            pruning.raise_oldest(database, cut)
        drop = Dropper(database, cut, dry_run=dry_run)
        pruned["clusters"].append(
            PrunedCluster(
                cluster=name,
                oldest_revision=cut.revision,
                events=drop.events(),
                state_rows=drop.state_rows(),
                requests=drop.requests(),
                batches=drop.batches(),
            )
        )
    if any(cut.revision or cut.failed_before for cut in cuts.values()):
        pruned["specs"] = _prune_specs(database, cuts, pruned["notes"], dry_run)
    return pruned


def _plan(database: Database, name: str, before: int | datetime, notes: list[str]) -> Cut:
    with long_read(database) as connection:
        if (head := read_head(connection, name)) is None:
            raise LookupError(name)
        if isinstance(before, datetime):
            time, asked = before, last_revision_before(connection, head.cluster_id, before)
        elif before > head.version.revision + 1:
            raise NotYet(f"cluster {name} is only at revision {head.version.revision}")
        else:
            time, asked = None, max(0, before - 1)
        oldest = oldest_revision(connection, head.cluster_id)
        try:
            revision = max(oldest, pruning.spare_snapshots(connection, head, asked))
            cut = pruning.plan_cut(connection, head.cluster_id, revision, time)
        except msgspec.MsgspecError as error:
            raise Unsound(
                f"{name} is not pruned: a record cannot be read ({error}). Run podstow verify."
            ) from None
        if revision == oldest:
            # Sealing again would vouch for whatever has been altered since.
            cut.checksums = read_checksums(connection, head.cluster_id)
    if revision < asked:
        notes.append(f"{name} is kept from revision {revision}, which a proposal was solved on.")
    return cut


def _prune_specs(database: Database, cuts: dict[int, Cut], notes: list[str], dry_run: bool) -> int:
    unused = None
    try:
        unused = UnusedSpecs(database, cuts)
        if dry_run:
            return len(unused.digests)
        unused.drop()
    except (*UNAVAILABLE, msgspec.MsgspecError) as error:
        notes.append(f"Unused pod specs may be left for the next run: {cause_of(error)}")
    return unused.dropped if unused else 0
